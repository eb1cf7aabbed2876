"""The `leap` engine: plain gradient descent on least squares, in closed form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from ddtorch.engines.base import Sharing, checked
from ddtorch.engines.best import by_fit
from ddtorch.engines.descent import leap_counts, matched_ridge, within
from ddtorch.engines.linear.training import SCORED_TOGETHER, one_by_one
from ddtorch.engines.memory import LinearSizes
from ddtorch.engines.stages import LinearStage
from ddtorch.engines.tasks import Learnt, StagedEngine
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.lazy import torch
from ddtorch.linalg.grams import Grams, squares_are_safe, top_eigenvalue
from ddtorch.linalg.rounds import eigenvector_cost, product_cost, products_needed
from ddtorch.linalg.spectrum import Spectrum
from ddtorch.linalg.trajectory import ShortTrajectory, Trajectory
from ddtorch.optim.plan import TOLERANCE
from ddtorch.optim.step_sizes import full_batch_steps
from ddtorch.solvers.descent import Descent

_ALWAYS_DECOMPOSED = 200  # a Gram matrix up to this order


def _grams(work: Workspace, stage: LinearStage) -> Grams:
    """Of the job's widest design, so that each width adds only its own columns."""
    design = stage.design
    grams: Grams = work.scratch.setdefault(("grams", stage.task), Grams(design.train, design.y))
    return grams


def _steps(stage: LinearStage, eigenvalue: torch.Tensor) -> torch.Tensor:
    """Each trial's step size on the unscaled features."""
    if lr := checked(stage.lead.solver, Descent).lr:
        return torch.full_like(eigenvalue, lr * stage.lead.scale**2)
    return full_batch_steps(eigenvalue, stage.ridge[:, 0], stage.samples)


def _trajectory(work: Workspace, stage: LinearStage) -> Trajectory:
    """Of gradient descent from the stage's start. Points of one width share the decomposition."""
    key, y = ("spectrum", stage.task), stage.design.y
    if work.scratch.get(key, (0,))[0] != stage.lead.params:
        work.scratch.pop(key, None)  # or two would be held at once
        work.scratch[key] = stage.lead.params, Spectrum.of(stage.columns, y, _grams(work, stage))
    spectrum = work.scratch[key][1]
    lr = _steps(stage, spectrum.values[:, 0] ** 2)
    return Trajectory(stage.start, spectrum, y, stage.ridge[:, 0], stage.samples, lr)


def _short_trajectory(work: Workspace, stage: LinearStage, steps: int) -> ShortTrajectory | None:
    """None unless the points of this width are stopped too soon to repay a decomposition."""
    point, y = stage.lead, stage.design.y
    trials, rows, outputs = y.shape
    size, alike = min(rows, point.params), sum(each.params == point.params for each in work.points)
    affordable = eigenvector_cost(size) / (alike * product_cost(trials, size, outputs))
    is_candidate = point.tasks == 1 and size > _ALWAYS_DECOMPOSED
    if not (is_candidate and products_needed(steps, 0.01) < affordable):
        return None
    gram = _grams(work, stage).at(point.params)
    if not squares_are_safe(gram):
        return None
    eigenvalue = top_eigenvalue(gram)
    problem = y, stage.ridge[:, 0], stage.samples, _steps(stage, eigenvalue)
    path = ShortTrajectory(stage.columns, gram, eigenvalue, *problem)
    return path if path.top <= 2 and products_needed(steps, path.top) < affordable else None


@dataclass(frozen=True)
class LeapEngine(StagedEngine):
    """One decomposition of each point's features gives its weights after any number of steps.

    A fit that is stopped after few steps is cheaper without the decomposition, and takes none.
    """

    name: ClassVar[str] = "leap"
    keeps_history: ClassVar[bool] = True

    def supports(self, point: Point) -> bool:
        solver = point.solver
        return solver.algorithm == "descent" and isinstance(solver, Descent) and solver.leaps(point)

    def sharing(self, point: Point) -> Sharing:
        (keys,) = super().sharing(point)
        return ((*keys, "solver.epochs"),)

    def points_per_job(self, point: Point) -> int | None:
        return 64  # each job builds its features anew, which takes as long as several widths

    def memory(self, points: Sequence[Point], trials: int) -> int:
        return LinearSizes(points, trials).staged(
            lambda sizes: sizes.spectrum() + sizes.scoring(sizes.at_once(SCORED_TOGETHER))
        )

    def learn(self, work: Workspace, stage: LinearStage) -> Learnt:
        solver = checked(stage.lead.solver, Descent)
        path: Trajectory | ShortTrajectory
        if solver.epochs:
            total = solver.epochs
            path = _short_trajectory(work, stage, total) or _trajectory(work, stage)
        else:
            path = _trajectory(work, stage)
            total = path.steps_to_converge
        curve = work.curve(stage.index, leap_counts(total) if solver.logs else (), True)
        counts, last = sorted(curve.logs) or [total], None
        # The curve's points, after 1, 3, 7, … steps, share a few wide products.
        for chunk in stage.design.system(predicts=True).chunks(len(counts), stage.lead.params):
            some = counts[chunk]
            snapshots = path.after(some)
            scores = one_by_one(stage.measure(snapshots), len(some)) if curve.logs else ()
            for count, last, own in zip(some, scores, snapshots.split(1, 2), strict=False):
                curve.add(count, last)
                curve.offer(partial(by_fit, own))
        weights = stage.without_blow_ups(snapshots[:, :, -1:])
        columns: dict[str, Any] = {"step_size": path.lr[:, None] / stage.lead.scale**2}
        if solver.epochs:
            columns |= matched_ridge(stage, path.lr, total, path.ridge_solution)
        # Against a known law, the final scores have more columns than the curve, and cost little.
        is_final = last and stage.design.truth is None and bool(weights.isfinite().all())
        known = {k: v.to(weights) for k, v in last.items()} if last and is_final else None
        converged = within(stage, solver.tolerance or TOLERANCE)(weights)
        return Learnt(weights, converged, columns, curve, bool(solver.epochs), known)
