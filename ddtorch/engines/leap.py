"""The `leap` engine: plain gradient descent on least squares, in closed form."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ddtorch.engines.base import Sharing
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
from ddtorch.linalg.spectrum import Spectrum
from ddtorch.linalg.system import System
from ddtorch.linalg.trajectory import Trajectory
from ddtorch.solvers import Stage
from ddtorch.solvers.descent import Descent

_TOLERANCE = 1e-6
_USUAL_LEAPS = 20  # points on a training curve
_MOST_SINGLE_STEPS = 10_000  # a Trainer is given more than this as leaps


def trajectory(visit: Visit, lr: float | None = None) -> Trajectory:
    """Of gradient descent from the stage's start. `lr` is a step on the scaled features."""
    stage, y = visit.stage, visit.stage.design.y
    if "spectrum" not in visit.kept:
        visit.kept["spectrum"] = Spectrum.of(stage.columns, y)
    step = None if lr is None else y.new_full((len(y),), lr * visit.lead.scale**2)
    samples = stage.design.problem.inputs.rows
    return Trajectory(stage.start, visit.kept["spectrum"], y, stage.ridge[:, 0], samples, step)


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
    """One decomposition of each point's features gives its weights after any number of steps."""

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

    @staticmethod
    def _columns(visit: Visit, solver: Descent, path: Trajectory) -> dict[str, Any]:
        stage, scale = visit.stage, visit.lead.scale
        columns = {"step_size": path.lr[:, None] / scale**2}
        if solver.epochs and visit.lead.tasks == 1:
            # Stopping after t steps damps the same directions as this much more ridge.
            matched = stage.ridge + visit.lead.n / (2 * path.lr[:, None] * float(solver.epochs))
            weights = path.spectrum.fit(System(stage.columns, stage.design.y), matched).weights
            assert weights is not None
            columns["matched_ridge"] = matched * scale**2
            columns["matched_ridge_mse"] = stage.measure(weights)["test_mse"]
        return columns

    def learn(self, visit: Visit) -> Learnt:
        stage, solver = visit.stage, visit.lead.solver
        assert isinstance(solver, Descent)
        path = trajectory(visit, solver.lr)
        total = solver.epochs or path.steps_to_converge
        counts = [min(2**leaps - 1, total) for leaps in range(1, total.bit_length() + 1)]
        curve = visit.work.curve(visit.index, counts if solver.logs else ())
        # The curve's points, after 1, 3, 7, … steps, share a few wide products.
        system = stage.design.system(predicts=True)
        for chunk in system.chunks(len(curve.logs), visit.lead.params):
            some = counts[chunk]
            scores = one_by_one(stage.measure(path.after(some)), len(some))
            for count, own in zip(some, scores, strict=True):
                curve.add(len(curve.entries) + 1, own, count)
        weights = without_blow_ups(stage, path.after([total]))
        converged, columns = _within(stage, solver.tolerance), self._columns(visit, solver, path)
        return Learnt(weights, converged(weights), columns, curve, bool(solver.epochs))

    def plainly(self, visit: Visit) -> PlainTraining:
        solver = visit.lead.solver
        assert isinstance(solver, Descent)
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
