"""Random features and kernels: on standard normal inputs, or on any data from a labelled pool."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ddtorch import theory
from ddtorch.engines.workspace import Workspace
from ddtorch.models.kernel import FiniteKernelModel, KernelModel, Sample, pool_size
from ddtorch.overlay.kernel import limit_ridge
from ddtorch.overlay.rows import Overlay
from ddtorch.theory.random_features import Penalty

_KEPT_POOLS = 64
POOLS: dict[str, theory.Shrinkage] = {}  # each is a few hundred numbers, and took an eigh


def _pool(work: Workspace, model: KernelModel, size: int, trial: int) -> theory.Shrinkage:
    lead, data = work.lead, work.lead.source.with_samples(size)
    key = repr((model.identity, data.identity, lead.seed, trial, lead.intercept))
    if key not in POOLS:
        problem = data.sample(replace(work.draws, trials=(trial,)))
        inputs, limit = problem.inputs.whole(), model.limit(problem)
        gram, targets = limit.between(inputs, inputs)[0], (problem.targets - limit.shift)[0]
        if len(POOLS) == _KEPT_POOLS:
            del POOLS[next(iter(POOLS))]
        POOLS[key] = theory.pool_shrinkage(gram.cpu(), targets.cpu(), lead.intercept)
    return POOLS[key]


def dimension(work: Workspace, n: np.ndarray | int, p: np.ndarray | int) -> np.ndarray:
    """For `theory.near_gaussian`. Idle units can make the risk ten times the Gaussian one, unless
    there are plenty of others. A dimension of 1 leaves only the fits that a penalty tames."""
    problem, model = work.problem(), work.lead.model
    if not isinstance(model, KernelModel):
        return np.array(problem.inputs.count)
    return np.where(model.has_idle_units(problem) & (p < 3 * n), 1, model.tail_dimension(problem))


def _from_pool(
    work: Workspace, model: KernelModel, n: np.ndarray, p: np.ndarray, ridge: Penalty, k: np.ndarray
) -> np.ndarray:
    lead, data = work.lead, work.lead.source
    # The first trial's pool speaks for all, unless each has its own teacher or preprocessing.
    trials = work.trials if data.is_synthetic or data.fitted_to_sample else (0,)
    sizes = np.array([pool_size(lead.pool or 0, learnt) for learnt in np.minimum(n, p)])
    risks = np.empty((len(trials), len(n)))
    for size in np.unique(sizes):
        for row, trial in enumerate(trials):
            pool = _pool(work, model, int(size), trial)
            risk = theory.pool_risk(n, p, pool, ridge, k, dimension(work, n, p))
            risks[row] = np.where(sizes == size, risk, risks[row])
    return np.where(np.minimum(n, p) < sizes, risks, np.nan)


def _from_law(
    work: Workspace, model: KernelModel, n: np.ndarray, p: np.ndarray, ridge: Penalty, k: np.ndarray
) -> np.ndarray:
    problem = work.problem()
    truth, modes = problem.truth, model.modes(problem, work.lead.intercept)
    assert truth is not None
    signals = truth.included_power[:, -1].cpu().numpy()
    # The signal's power is usually the same in every trial, up to rounding.
    _, first, places = np.unique(signals.astype(np.float32), True, True)
    risks = [
        theory.random_feature_risk(
            *(n, p, modes.eigenvalues, signal * modes.shares, truth.noise_var + truth.tail),
            *(ridge, k, modes.multiplicities, dimension(work, n, p)),
        )
        for signal in signals[first]
    ]
    return np.array(risks)[places]


def _risks(
    overlay: Overlay, index: Sequence[int], samples: Sequence[Sample], ridges: Sequence[float] | str
) -> np.ndarray:
    """(trials or 1, points), for the points at `index` seen as these samples of the kernel."""
    work, model = overlay.work, overlay.work.lead.model
    assert isinstance(model, KernelModel)
    n, ensemble = np.array([(work.points[j].n, work.points[j].ensemble) for j in index]).T
    counts, gains = np.array(samples).T
    ridge: Penalty = "optimal" if isinstance(ridges, str) else ridges / gains
    estimate = _from_pool if work.lead.pool else _from_law
    return estimate(work, model, n, counts + work.lead.intercept, ridge, ensemble)


def attach(overlay: Overlay) -> None:
    work, lead, model = overlay.work, overlay.work.lead, overlay.work.lead.model
    if not isinstance(model, KernelModel):
        return
    if not (model.has_kernel if lead.pool else model.has_formula(work.points[0])):
        return
    samples = {j: own for j in overlay.ridge_solutions if (own := model.sample(work.points[j]))}
    tuned = [j for j in samples if isinstance(overlay.penalties[j], str)]
    fixed = [j for j in samples if j not in tuned]
    # A penalty tuned by leave-one-out tends to the optimal one.
    for index, ridges in ((fixed, [limit_ridge(overlay, j) for j in fixed]), (tuned, "optimal")):
        if index and overlay.reached[:, index].any():
            overlay.put_risk(index, _risks(overlay, index, [samples[j] for j in index], ridges))
    if isinstance(model, FiniteKernelModel) and model.kernel_limit:
        index, whole = (
            list(range(len(work.points))),
            Sample(np.inf, model.limit(work.problem()).gain),
        )
        risks = _risks(
            overlay, index, [whole] * len(index), [limit_ridge(overlay, j) for j in index]
        )
        overlay.put(index, always=True, theory_kernel_mse=risks)
