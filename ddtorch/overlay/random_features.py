"""Random features and kernels: on standard normal inputs, or on any data from a labelled pool."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ddtorch import theory
from ddtorch.engines.workspace import Workspace
from ddtorch.models.kernel import FiniteKernelModel, KernelModel, Sample, pool_size
from ddtorch.overlay import tails
from ddtorch.overlay.kernel import limit_ridge
from ddtorch.overlay.rows import Overlay
from ddtorch.theory.random_features import Penalty, fit_at, solve_pool, solve_spectrum

Verdicts = tuple[np.ndarray, np.ndarray]  # the risks, and whether each holds


def _from_pool(
    work: Workspace, model: KernelModel, n: np.ndarray, p: np.ndarray, ridge: Penalty, k: np.ndarray
) -> Verdicts:
    lead, data = work.lead, work.lead.source
    # The first trial's pool speaks for all, unless each has its own teacher or preprocessing.
    trials = work.trials if data.is_synthetic or data.fitted_to_sample else (0,)
    sizes = np.array([pool_size(lead.pool or 0, learnt) for learnt in np.minimum(n, p)])
    risks, holds = np.empty((len(trials), len(n))), np.empty(len(n), bool)
    for size in map(int, np.unique(sizes)):
        pools = {trial: tails.kernel_pool(work, model, size, trial) for trial in {0, *trials}}
        fits = {t: fit_at(n, p, solve_pool(n, p, pool, ridge), k) for t, pool in pools.items()}
        spread, own = tails.random_feature_spread(work, model, size, fits[0], p), sizes == size
        risks[:, own] = [fits[trial].risk[own] for trial in trials]
        holds[own] = theory.is_even(spread, fits[0].load)[own]
    return np.where(np.minimum(n, p) < sizes, risks, np.nan), holds


def _from_law(
    work: Workspace, model: KernelModel, n: np.ndarray, p: np.ndarray, ridge: Penalty, k: np.ndarray
) -> Verdicts:
    problem = work.problem()
    truth, modes = problem.truth, model.modes(problem, work.lead.intercept)
    assert truth is not None
    signals = truth.included_power[:, -1].cpu().numpy()
    # The signal's power is usually the same in every trial, up to rounding.
    _, first, places = np.unique(signals.astype(np.float32), True, True)
    risks, holds = [], []
    for signal in signals[first]:
        law = modes.eigenvalues, signal * modes.shares, truth.noise_var + truth.tail
        fit = fit_at(n, p, solve_spectrum(n, p, *law, ridge, modes.multiplicities), k)
        spread = tails.random_feature_spread(work, model, tails.LAW_POOL, fit, p)
        risks.append(fit.risk)
        holds.append(tails.holds_by_law(spread, fit, problem.inputs.count, n, p))
    return np.array(risks)[places], np.array(holds)[places]


def _risks(
    overlay: Overlay, index: Sequence[int], samples: Sequence[Sample], ridges: Sequence[float] | str
) -> Verdicts:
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
            overlay.put_risk(index, *_risks(overlay, index, [samples[j] for j in index], ridges))
    if isinstance(model, FiniteKernelModel) and model.kernel_limit:
        index, whole = (
            list(range(len(work.points))),
            Sample(np.inf, model.limit(work.problem()).gain),
        )
        risks, holds = _risks(
            overlay, index, [whole] * len(index), [limit_ridge(overlay, j) for j in index]
        )
        overlay.put(index, always=True, theory_kernel_mse=np.where(holds, risks, np.nan))
