"""The `steps` engine: linear models under any torch optimiser, one step at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from ddtorch.data.batches import Shuffles
from ddtorch.engines.base import descent_of
from ddtorch.engines.checkpoints import Checkpoint
from ddtorch.engines.curve import checks, marks
from ddtorch.engines.graphs import has_graphs
from ddtorch.engines.in_place import InPlaceStepping, SampleStepping
from ddtorch.engines.memory import LinearSizes
from ddtorch.engines.stages import (
    Learnt,
    PlainTraining,
    StagedEngine,
    Visit,
    is_least_squares,
    without_blow_ups,
)
from ddtorch.engines.stepping import Stepping, Steps, TorchStepping
from ddtorch.experiment import Point

_CHECK_GROWTH = 1.25


def _stepping(visit: Visit, steps: Steps, checkpoint: Checkpoint) -> Callable[..., Stepping]:
    """The quickest way to take this stage's steps, which all ways take alike."""
    stage, point, solver = visit.stage, visit.lead, descent_of(visit.lead)
    device = visit.work.draws.device
    if not solver.is_heavy_ball(point) or device != "cpu" or has_graphs(device):
        return partial(TorchStepping, solver.choice(point, steps.lr))
    _, rows, outputs = steps.y.shape
    # A Gram matrix costs an epoch for every 40 rows, unless it is there or in closed form.
    is_cheap = solver.lr is None or stage.columns.held is None
    is_repaid = is_cheap or 40 * steps.epochs * outputs * len(stage.points) > rows
    on_samples = steps.rows.is_wide and is_repaid and not stage.start.any()
    if on_samples and (saved := checkpoint.load()):
        on_samples = "duals" in saved["state"]
    return partial(SampleStepping if on_samples else InPlaceStepping, solver.momentum or 0.0)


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
        checkpoint = work.checkpoint(list(visit.index), stage.visit)
        training = _stepping(visit, steps, checkpoint)(stage, steps, shuffles, curve)
        training.run(checks(steps.epochs, _CHECK_GROWTH), checkpoint)
        columns = {"step_size": training.lr * steps.gains / steps.rows_per_sample}
        weights = without_blow_ups(stage, training.weights())
        return Learnt(weights, training.done, columns, curve, bool(solver.epochs))

    def plainly(self, visit: Visit) -> PlainTraining:
        solver = descent_of(visit.lead)
        steps = Steps.of(visit.stage, solver)
        lr = steps.lr and steps.lr * float(steps.gains) / steps.rows_per_sample
        decay = {"decay_epochs": steps.epochs if steps.decays.any() else None}
        return PlainTraining(
            vars(solver.choice(visit.lead, lr)) | decay,
            steps.epochs,
            checks(steps.epochs, _CHECK_GROWTH),
            marks(steps.epochs, solver.logs),
            steps.converged,
            -(-steps.batch // steps.rows_per_sample),
            stopped=bool(solver.epochs),
        )
