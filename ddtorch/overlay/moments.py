"""The risk on real data of features with no known kernel, from their moments on a pool."""

from __future__ import annotations

import numpy as np

from ddtorch import theory
from ddtorch.lazy import torch
from ddtorch.linalg.columns import add_outer
from ddtorch.linalg.system import EPS
from ddtorch.models import FeatureModel
from ddtorch.overlay.random_features import dimension
from ddtorch.overlay.rows import Overlay

_ROWS_AT_ONCE = 2048


def _moments(overlay: Overlay) -> torch.Tensor:
    """The lower triangle of E[v vᵀ], where v holds the features and then the targets, for each
    trial."""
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
    return second / lead.pool - lead.intercept * first * first.mT


def attach(overlay: Overlay) -> None:
    work, model = overlay.work, overlay.work.lead.model
    index = [j for j in overlay.ridge_solutions if not model.pools_kernel(work.points[j])]
    if not index or work.lead.ensemble > 1:  # the moments describe one draw of the features
        return
    moments, widest, pool = _moments(overlay), work.lead.width, work.lead.pool or 0
    target_power = moments.diagonal(dim1=1, dim2=2)[:, widest:].sum(1).cpu().numpy()
    for width in sorted({work.points[j].width for j in index}):
        values, vectors = torch.linalg.eigh(moments[:, :width, :width])
        kept = values > EPS * width * values[:, -1:]
        explained = (moments[:, widest:, :width] @ vectors).square().sum(1) / values
        eigenvalues, powers, real = (
            x.cpu().numpy() for x in (values * kept, torch.where(kept, explained, 0), kept)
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
            # An intercept is one more fitted column, which multiplies the risk by 1 + 1/n.
            dim = None if model.uses_inputs_as_they_are else dimension(work, n, width)
            risk = theory.covariance_risk(n, *law, ridge, dim).risk
            overlay.put_risk([position], risk[:, None] * (1 + point.intercept / point.n))
