"""Asking a pool whether a fit's features are near enough to Gaussian for a formula.

The pool is the user's, or else a small one drawn from the data's known law. It is the first
trial's, so that a point's trials share one answer, and no measurement enters it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ddtorch import theory
from ddtorch.data import Data, Gaussian, Problem
from ddtorch.engines.workspace import Workspace
from ddtorch.lazy import torch
from ddtorch.models import FeatureModel
from ddtorch.models.kernel import KernelModel
from ddtorch.theory.universality import Fit, feature_spreads

LAW_POOL = 400  # samples; small, since this theory comes unasked
_MOST_SAMPLES = 2000  # on which finitely many features are tried
_FEATURES = 384  # drawn at once, and split into as many draws of a width as they make
_WIDTHS = np.array([6, 12, 24, 48, 96, 192])
_WIDE = 4  # features for each mode learnt, from which on they act as their kernel
_KEPT_POOLS = 256
POOLS: dict[str, Any] = {}  # each is a few hundred numbers, and took an eigh
Kept = TypeVar("Kept")


def _kept(
    work: Workspace, data: Data, trial: int, what: object, make: Callable[[Problem], Kept]
) -> Kept:
    """`make` of a trial's sample of `data`, computed once."""
    lead = work.lead
    key = repr((lead.model.identity, data.identity, lead.seed, trial, lead.intercept, what))
    if key not in POOLS:
        if len(POOLS) == _KEPT_POOLS:
            del POOLS[next(iter(POOLS))]
        POOLS[key] = make(data.sample(replace(work.draws, trials=(trial,))))
    found: Kept = POOLS[key]
    return found


def kernel_pool(work: Workspace, model: KernelModel, size: int, trial: int) -> theory.Shrinkage:
    def shrinkage(problem: Problem) -> theory.Shrinkage:
        inputs, limit = problem.inputs.whole(), model.limit(problem)
        gram, targets = limit.between(inputs, inputs)[0], (problem.targets - limit.shift)[0]
        return theory.pool_shrinkage(gram.cpu(), targets.cpu(), work.lead.intercept)

    return _kept(work, work.lead.source.with_samples(size), trial, "kernel", shrinkage)


def _finite_spread(
    work: Workspace,
    data: Data,
    features: Callable[[Problem], torch.Tensor],
    fit: Fit,
    p: np.ndarray,
) -> np.ndarray:
    """The spread of p of these independent features. A few widths stand for those near them, at
    the same share of modes learnt."""
    widths = _WIDTHS[: max(1, _WIDTHS.searchsorted(data.samples() / 2, "right"))]

    def tried(problem: Problem) -> list[tuple[np.ndarray, np.ndarray]]:
        matrix = features(problem)[0].cpu().numpy()
        draws = (np.stack(np.split(matrix, _FEATURES // width, 1)[:8]) for width in widths)
        return [feature_spreads(each, work.lead.intercept) for each in draws]

    p = np.clip(_WIDE * fit.learnt, 1, p)
    spreads = [np.interp(fit.learnt / p, *line) for line in _kept(work, data, 0, "finite", tried)]
    nearness = [np.interp(np.log(p), np.log(widths), own) for own in np.eye(len(widths))]
    return np.asarray(np.multiply(nearness, spreads).sum(0))


def random_feature_spread(
    work: Workspace, model: KernelModel, size: int, fit: Fit, p: np.ndarray
) -> np.ndarray:
    """The larger of the kernel's spread, and that of finitely many features. Only the latter
    shows units that are rarely on."""
    spread = np.zeros_like(fit.learnt)
    if model.has_kernel:
        pool = kernel_pool(work, model, size, 0)
        seen = fit.learnt if work.lead.pool else np.minimum(fit.learnt, size / 2)
        spread = np.interp(seen, pool.d1[::-1], pool.spread[::-1])
    is_narrow = (p < _WIDE * fit.learnt) | (not model.has_kernel)
    if not (isinstance(model, FeatureModel) and is_narrow.any()):
        return spread

    def features(problem: Problem) -> torch.Tensor:
        return model.features(problem.inputs.whole(), model.drawn(problem, _FEATURES).whole())

    data = work.lead.source.with_samples(min(size, _MOST_SAMPLES))
    return np.maximum(spread, is_narrow * _finite_spread(work, data, features, fit, p))


def nonlinear_input_spread(work: Workspace, fit: Fit, p: int) -> np.ndarray:
    """For `data.covariance=nonlinear`, whose inputs are random features of the latent ones."""
    law = work.lead.source
    assert isinstance(law, Gaussian)
    data = Gaussian(
        n=LAW_POOL,
        dim=_FEATURES,
        covariance="nonlinear",
        latent=law.latent,
        activation=law.activation,
    )
    return _finite_spread(work, data, lambda problem: problem.inputs.whole(), fit, np.array(p))


def holds_by_law(spread: np.ndarray, fit: Fit, dim: int, n: Any, p: Any) -> np.ndarray:
    """So small a pool misses the rare samples of few dimensions, and all the later modes of a
    large fit. `near_gaussian` judges those."""
    is_near = theory.near_gaussian(dim, n, p, fit.learnt)
    return np.asarray(theory.is_even(spread, fit.load) & is_near)
