"""The `leap` engine: plain gradient descent on least squares, in closed form."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ddtorch.engines.base import Sharing, descent_of
from ddtorch.engines.curve import checks, marks
from ddtorch.engines.linear_training import one_by_one
from ddtorch.engines.memory import LinearSizes
from ddtorch.engines.stages import (
    Converged,
    Learnt,
    PlainTraining,
    StagedEngine,
    Visit,
    without_blow_ups,
)
from ddtorch.experiment import Point
from ddtorch.linalg.grams import Grams, squares_are_safe
from ddtorch.linalg.rounds import eigenvector_cost, product_cost, products_needed
from ddtorch.linalg.spectrum import Spectrum
from ddtorch.linalg.trajectory import ShortTrajectory, Trajectory
from ddtorch.solvers import Stage
from ddtorch.solvers.descent import Descent

_TOLERANCE = 1e-6
_ALWAYS_DECOMPOSED = 200  # a Gram matrix up to this order
_USUAL_LEAPS = 20  # points on a training curve
_MOST_SINGLE_STEPS = 10_000  # a Trainer is given more than this as leaps


def _grams(visit: Visit) -> Grams:
    design = visit.stage.design
    grams: Grams = visit.shared.setdefault("grams", Grams(design.train, design.y))
    return grams


def _problem(visit: Visit, lr: float | None) -> tuple[Any, ...]:
    """The last arguments of either trajectory. `lr` is a step on the scaled features."""
    stage, y = visit.stage, visit.stage.design.y
    step = None if lr is None else y.new_full((len(y),), lr * visit.lead.scale**2)
    return y, stage.ridge[:, 0], stage.design.problem.inputs.rows, step


def trajectory(visit: Visit, lr: float | None = None) -> Trajectory:
    """Of gradient descent from the stage's start. Points of one width share the decomposition."""
    stage, shared, width = visit.stage, visit.shared, visit.lead.params
    if shared.get("width") != width:
        shared.pop("spectrum", None)  # or two would be held at once
        spectrum = Spectrum.of(stage.columns, stage.design.y, _grams(visit))
        shared.update(width=width, spectrum=spectrum)
    return Trajectory(stage.start, shared["spectrum"], *_problem(visit, lr))


def _short_trajectory(visit: Visit, solver: Descent) -> ShortTrajectory | None:
    """None unless the points of this width are stopped too soon to repay a decomposition."""
    stage, point = visit.stage, visit.lead
    trials, rows, outputs = stage.design.y.shape
    size, steps = min(rows, point.params), solver.epochs
    alike = sum(each.params == point.params for each in visit.work.points)
    affordable = eigenvector_cost(size) / (alike * product_cost(trials, size, outputs))
    is_candidate = point.tasks == 1 and size > _ALWAYS_DECOMPOSED
    if not (steps and is_candidate and products_needed(steps, 0.01) < affordable):
        return None
    gram = _grams(visit).at(point.params)
    if not squares_are_safe(gram):
        return None
    path = ShortTrajectory(stage.columns, gram, *_problem(visit, solver.lr))
    return path if path.top <= 2 and products_needed(steps, path.top) < affordable else None


def _within(stage: Stage, tolerance: float | None) -> Converged:
    return lambda weights: stage.distance(weights) <= (tolerance or _TOLERANCE)


def by_leaps(
    visit: Visit, path: Trajectory, steps: int | None = None, tolerance: float | None = None
) -> PlainTraining:
    """Each epoch is a call to `LeapingGD`, until it has taken `steps` or has converged."""
    total, samples = steps or path.steps_to_converge, visit.stage.design.problem.inputs.rows
    arguments = {
        "optimizer": "LeapingGD",
        "lr": float(path.lr) / visit.lead.scale**2,
        "optimizer_options": {"steps": total, "samples": samples},
    }
    epochs, converged = total.bit_length(), _within(visit.stage, tolerance)
    logs = range(1, epochs + 1)
    return PlainTraining(
        arguments, epochs, [epochs], logs, converged, time=lambda leaps: min(2**leaps - 1, total)
    )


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

    def stage_memory(self, sizes: LinearSizes) -> int:
        return sizes.spectrum() + sizes.scoring(sizes.at_once(_USUAL_LEAPS))

    def points_per_job(self, point: Point) -> int | None:
        return 64  # each job builds its features anew, which takes as long as several widths

    @staticmethod
    def _columns(
        visit: Visit, solver: Descent, path: Trajectory | ShortTrajectory
    ) -> dict[str, Any]:
        stage, scale = visit.stage, visit.lead.scale
        columns = {"step_size": path.lr[:, None] / scale**2}
        if solver.epochs and visit.lead.tasks == 1:
            # Stopping after t steps damps the same directions as this much more ridge.
            matched = stage.ridge + visit.lead.n / (2 * path.lr[:, None] * float(solver.epochs))
            weights = path.ridge_solution(matched[:, 0])
            columns["matched_ridge"] = matched * scale**2
            columns["matched_ridge_mse"] = stage.measure(weights)["test_mse"]
        return columns

    def learn(self, visit: Visit) -> Learnt:
        stage, solver = visit.stage, descent_of(visit.lead)
        path: Trajectory | ShortTrajectory | None = _short_trajectory(visit, solver)
        if path and solver.epochs:
            total = solver.epochs
        else:
            path = trajectory(visit, solver.lr)
            total = solver.epochs or path.steps_to_converge
        counts = [min(2**leaps - 1, total) for leaps in range(1, total.bit_length() + 1)]
        curve = visit.work.curve(visit.index, counts if solver.logs else ())
        counts, last = counts if curve.logs else [total], None
        # The curve's points, after 1, 3, 7, … steps, share a few wide products.
        for chunk in stage.design.system(predicts=True).chunks(len(counts), visit.lead.params):
            some = counts[chunk]
            snapshots = path.after(some)
            scores = one_by_one(stage.measure(snapshots), len(some)) if curve.logs else ()
            for count, last in zip(some, scores, strict=False):
                curve.add(len(curve.entries) + 1, last, count)
        weights = without_blow_ups(stage, snapshots[:, :, -1:])
        converged, columns = _within(stage, solver.tolerance), self._columns(visit, solver, path)
        # Against a known law, the final scores have more columns than the curve, and cost little.
        is_final = last and stage.design.truth is None and bool(weights.isfinite().all())
        known = {k: v.to(weights) for k, v in last.items()} if last and is_final else None
        return Learnt(weights, converged(weights), columns, curve, bool(solver.epochs), known)

    def plainly(self, visit: Visit) -> PlainTraining:
        solver = descent_of(visit.lead)
        path = trajectory(visit, solver.lr)
        plan = by_leaps(visit, path, solver.epochs, solver.tolerance)
        is_short = solver.epochs and solver.epochs <= _MOST_SINGLE_STEPS
        if (is_short or visit.lead.needs_batches) and not getattr(solver, "leap", None):
            epochs = solver.most_epochs(visit.lead)
            tests = [epochs] if solver.epochs else checks(epochs, 1.25)
            arguments, logs = {"lr": plan.arguments["lr"]}, marks(epochs, solver.logs)
            plan = PlainTraining(arguments, epochs, tests, logs, plan.converged)
        logs = [*plan.logs] if solver.logs else []
        columns = self._columns(visit, solver, path)
        return replace(plan, logs=logs, columns=columns, stopped=bool(solver.epochs))
