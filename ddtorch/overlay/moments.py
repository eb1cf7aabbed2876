"""The risk on real data of features with no known kernel, from their moments on a pool."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ddtorch import theory
from ddtorch.lazy import torch
from ddtorch.linalg.columns import add_outer
from ddtorch.linalg.system import EPS
from ddtorch.models import FeatureModel
from ddtorch.overlay.rows import CENTRED, Overlay
from ddtorch.theory.covariance import learnt_shares, risk_of_shares
from ddtorch.theory.numbers import ratio

_ROWS_AT_ONCE = 2048
_MOST_MISCOUNTED = 0.2  # share of the risk


class _Moments(NamedTuple):
    """Each trial's pool, where v holds a sample's features and then its targets."""

    second: torch.Tensor  # the lower triangle of E[v vᵀ], centred if there is an intercept
    mean: torch.Tensor  # E[v]
    tried: torch.Tensor  # the first samples' features, centred likewise
    training_means: dict[int, torch.Tensor]  # of the features on the first n training rows


def _moments(overlay: Overlay) -> _Moments:
    work, lead = overlay.work, overlay.work.lead
    assert isinstance(lead.model, FeatureModel) and lead.pool
    problem = lead.source.with_samples(lead.pool).sample(work.draws)
    drawn, inputs = lead.model.drawn(work.problem(), lead.width).whole(), problem.inputs.whole()
    size = lead.width + problem.targets.shape[2]
    second, first = (
        inputs.new_zeros(len(inputs), size, size),
        inputs.new_zeros(len(inputs), size, 1),
    )
    for rows, targets in zip(
        inputs.split(_ROWS_AT_ONCE, 1), problem.targets.split(_ROWS_AT_ONCE, 1), strict=True
    ):
        joined = torch.cat([lead.model.features(rows, drawn), targets], 2).mT
        add_outer(second, joined)
        first += joined.sum(2, keepdim=True) / lead.pool
    centre, training_means = lead.intercept * first, {}
    tried = lead.model.features(inputs[:, :_ROWS_AT_ONCE], drawn) - centre[:, : lead.width].mT
    for n in () if lead.intercept else {point.n for point in work.points}:
        blocks = work.problem().inputs.whole()[:, :n].split(_ROWS_AT_ONCE, 1)
        sums = [lead.model.features(rows, drawn).sum(1, keepdim=True) for rows in blocks]
        training_means[n] = torch.stack(sums).sum(0) / n
    return _Moments(second / lead.pool - centre * centre.mT, first.mT, tried, training_means)


def _miscounted(
    n: int, learnt: np.ndarray, drawn: np.ndarray, expected: np.ndarray, unfitted: np.ndarray
) -> np.ndarray:
    """For each trial, the risk that the formula miscounts by taking the training rows to be
    independent, which they are not if the inputs were centred on them.

    Their mean acts as one more sample, whose target has the power n · `unfitted`. The squares of
    its whitened features are `drawn`, where independent rows would give `expected`.
    """
    spare, load = n - learnt.sum(1), (learnt**2).sum(1) / n
    actual, assumed = (
        ratio((squares * learnt**2).sum(1), (spare + (squares * learnt).sum(1)) ** 2)
        for squares in (drawn, expected)
    )
    return ratio(n * unfitted * np.abs(actual - assumed), 1 - load)


def attach(overlay: Overlay) -> None:
    work, model = overlay.work, overlay.work.lead.model
    index = [j for j in overlay.ridge_solutions if not model.pools_kernel(work.points[j])]
    if not index or work.lead.ensemble > 1:  # the moments describe one draw of the features
        return
    moments, mean, tried, training_means = _moments(overlay)
    widest, pool = work.lead.width, work.lead.pool or 0
    target_power = moments.diagonal(dim1=1, dim2=2)[:, widest:].sum(1).cpu().numpy()
    for width in sorted({work.points[j].width for j in index}):
        values, vectors = torch.linalg.eigh(moments[:, :width, :width])
        kept = values > EPS * width * values[:, -1:]
        whitening = vectors / torch.where(kept, values, torch.inf).sqrt()[:, None]
        teacher = moments[:, widest:, :width] @ whitening
        own_mean = mean[..., :width] @ whitening
        squares = (tried[..., :width] @ whitening).square_().div_(pool).cpu().numpy()
        eigenvalues, powers, real = (
            x.cpu().numpy() for x in (values * kept, teacher.square().sum(1), kept)
        )
        # Each fitted mode absorbs 1/N of the noise; give that back.
        noise = np.maximum(target_power - powers.sum(1), 0) * pool / (pool - real.sum(1))
        powers = powers - real * noise[:, None] / pool
        for position in (j for j in index if work.points[j].width == width):
            point, penalty = work.points[position], overlay.penalties[position]
            n, spare = point.n - point.intercept, ((0, 0), (0, point.fake_features))
            law = np.pad(eigenvalues, spare, constant_values=1), np.pad(powers, spare), noise
            if isinstance(penalty, float):
                ridge = np.array(penalty / point.scale**2)
            else:
                ridge = np.array(
                    [theory.tuned_ridge(n, *trial) for trial in zip(*law, strict=True)]
                )
            shares = learnt_shares(n, law[0], ridge)
            learnt = shares[:, :width]  # fake features are Gaussian
            spread = theory.leverage_spread(squares, learnt[..., None])
            holds = theory.is_even(spread, ratio((learnt**2).sum(1, keepdims=True), n))
            # An intercept is one more fitted column, which multiplies the risk by 1 + 1/n.
            risk = risk_of_shares(n, shares, *law[1:]).risk * (1 + point.intercept / point.n)
            if not point.intercept:
                fitted = (own_mean * work.draws.tensor(learnt)[:, None]) @ teacher.mT
                drawn, expected, unfitted = (
                    each.square()[:, 0].cpu().numpy()
                    for each in (
                        training_means[n][..., :width] @ whitening,
                        own_mean,
                        mean[..., widest:] - fitted,
                    )
                )
                lost = _miscounted(n, learnt, n * drawn, 1 + n * expected, unfitted.sum(1))
                is_dependent = (lost > _MOST_MISCOUNTED * risk) & holds[:, 0]
                overlay.withhold([position], is_dependent[:, None], CENTRED)
                risk = np.where(is_dependent, np.nan, risk)
            overlay.put_risk([position], risk[:, None], holds)
