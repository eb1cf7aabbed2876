"""The `steps` engine: linear models under any torch optimiser, one step at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from ddtorch.data.batches import Shuffles
from ddtorch.engines.curve import checks, marks
from ddtorch.engines.graphs import has_graphs
from ddtorch.engines.in_place import InPlaceStepping
from ddtorch.engines.memory import LinearSizes
from ddtorch.engines.stages import (
    Learnt,
    PlainTraining,
    StagedEngine,
    Visit,
    is_least_squares,
    without_blow_ups,
)
from ddtorch.engines.stepping import Steps, TorchStepping
from ddtorch.experiment import Point
from ddtorch.optim.step_sizes import DECAY_POWER
from ddtorch.solvers.descent import Descent

_CHECK_GROWTH = 1.25


def descent_of(point: Point) -> Descent:
    assert isinstance(point.solver, Descent)
    return point.solver


@dataclass(frozen=True)
class StepsEngine(StagedEngine):
    """A job's widths, penalties and trials share each step's matrix products."""

    name: ClassVar[str] = "steps"
    keeps_history: ClassVar[bool] = True

    def supports(self, point: Point) -> bool:
        return point.solver.algorithm == "descent" and is_least_squares(point)

    def stacks(self, point: Point) -> bool:
        return descent_of(point).is_elementwise

    def holds_features(self, point: Point) -> bool:
        return True

    def stage_memory(self, sizes: LinearSizes) -> int:
        return sizes.stepping()

    def trials_per_job(self, points: Sequence[Point]) -> int:
        return super().trials_per_job(points) if self.stacks(points[-1]) else 1

    def learn(self, visit: Visit) -> Learnt:
        work, stage, solver = visit.work, visit.stage, descent_of(visit.lead)
        steps = Steps.of(stage, solver)
        shuffles = Shuffles(work.draws, steps.y.shape[1], stage.visit)
        curve = work.curve(visit.index, marks(steps.epochs, solver.logs))
        training = (
            InPlaceStepping(stage, steps, shuffles, curve)
            if solver.is_plain(visit.lead) and not has_graphs(work.draws.device)
            else TorchStepping(solver.choice(visit.lead, steps.lr), stage, steps, shuffles, curve)
        )
        checkpoint = work.checkpoint(list(visit.index), stage.visit)
        training.run(checks(steps.epochs, _CHECK_GROWTH), checkpoint)
        columns = {"step_size": training.lr * steps.gains / steps.rows_per_sample}
        weights = without_blow_ups(stage, training.weights())
        return Learnt(weights, training.done, columns, curve, bool(solver.epochs))

    def plainly(self, visit: Visit) -> PlainTraining:
        solver = descent_of(visit.lead)
        steps = Steps.of(visit.stage, solver)
        lr = steps.lr and steps.lr * float(steps.gains) / steps.rows_per_sample
        choice = solver.choice(visit.lead, lr)
        if steps.decays.any():
            decay = {"total_iters": steps.epochs, "power": DECAY_POWER}
            choice = replace(choice, schedule="PolynomialLR", schedule_options=decay)
        return PlainTraining(
            vars(choice),
            steps.epochs,
            checks(steps.epochs, _CHECK_GROWTH),
            marks(steps.epochs, solver.logs),
            steps.converged,
            -(-steps.batch // steps.rows_per_sample),
            stopped=bool(solver.epochs),
        )
