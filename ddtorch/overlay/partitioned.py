"""CoCoA and task sequences on data with a known linear law."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ddtorch import theory
from ddtorch.data.truth import Truth
from ddtorch.experiment import Point
from ddtorch.linalg.partition import checked_damping
from ddtorch.overlay.rows import Overlay
from ddtorch.scores.rows import table_of
from ddtorch.solvers import CoCoA


def _single_round_blocks(point: Point, solver: CoCoA) -> tuple[int, ...] | None:
    """The block sizes, if the run ends where one undisturbed round per task would."""
    sizes = solver.sizes(point)
    phi, sigma = checked_damping(len(sizes), solver.aggregation, solver.sigma)
    most = max(point.source.samples(task) for task in range(point.tasks))
    one_round = solver.rounds == 1 or min(sizes) >= most or len(sizes) == 1
    safe = abs(sigma - phi * len(sizes)) < 1e-12
    return sizes if one_round and safe and solver.is_faultless and point.ridge == 0 else None


def _exact(
    overlay: Overlay, position: int, sizes: Sequence[int], truths: list[Truth], *, always: bool
) -> None:
    work, point = overlay.work, overlay.work.points[position]
    order, outputs = work.task_order, point.source.outputs
    whole = np.stack(
        [truths[task].coefficients.mT.cpu().numpy() for task in order], 2
    )  # (trials, outputs, tasks, inputs)
    included = np.pad(whole[..., : point.width], [(0, 0)] * 3 + [(point.fake_features, 0)])
    noise = np.array([truths[task].noise_var + truths[task].tail for task in order]) / outputs
    noise = noise + (whole[..., point.width :] ** 2).sum(-1)
    counts = [point.source.samples(task) for task in order]
    # The risk on each task after each visit: (trials, visits, tasks).
    risks = theory.continual_risk(counts, sizes, included, noise).sum(1)
    overlay.put(
        [position], always=always, theory_mse=risks[:, -1].mean(1)[:, None], theory_kind="exact"
    )
    if point.tasks > 1 and (always or overlay.reached[:, position].all()):
        visits = np.arange(point.tasks)[:, None]
        where = {"point": position, "visit": visits, "task": order, "trials": len(risks)}
        overlay.rows.add_table("tasks", table_of(**where, theory_mse=risks.mean(0)))


def _bound(overlay: Overlay, position: int, sizes: Sequence[int], truth: Truth) -> np.ndarray:
    """The bound is stated for a model with every input. Against the best predictor on those
    that it has, the rest is independent noise."""
    point = overlay.work.points[position]
    width, fakes = point.width, point.fake_features
    covariance, best = np.eye(point.params), truth.best_predictor(width)[..., 0].cpu().numpy()
    if truth.root is not None:
        root = truth.root[:width, :width]
        covariance[fakes:, fakes:] = (root @ root.T).cpu().numpy()
    noise = truth.noise_var + truth.missing_power[:, width].cpu().numpy()
    padded = np.pad(best, ((0, 0), (fakes, 0)))
    return theory.cocoa_bound(point.n, sizes, padded, covariance, noise, point.confidence)[:, None]


def attach(overlay: Overlay) -> None:
    work = overlay.work
    truths = [truth for task in range(work.lead.tasks) if (truth := work.problem(task).truth)]
    if not truths[0].gaussian or work.lead.passes > 1:  # a revisited task brings no fresh samples
        return
    isotropic = truths[0].root is None
    for position, point in enumerate(work.points):
        if not isinstance(point.solver, CoCoA) or point.solver.algorithm != "cocoa":
            if point.tasks > 1 and isotropic and overlay.penalties[position] == 0:
                _exact(overlay, position, [point.params], truths, always=False)
        elif sizes := _single_round_blocks(point, point.solver):
            if isotropic:
                _exact(overlay, position, sizes, truths, always=True)
            elif point.tasks == 1 and point.source.outputs == 1 and len(sizes) > 1:
                bound = _bound(overlay, position, sizes, truths[0])
                overlay.put(
                    [position], always=True, theory_mse=bound, theory_kind="bound", bound_mse=bound
                )
