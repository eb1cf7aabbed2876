"""The `steps` engine: linear models under any loss, one step at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ddtorch.data.batches import Shuffles
from ddtorch.engines.base import asked_plan, checked
from ddtorch.engines.checkpoints import Checkpoint
from ddtorch.engines.curve import marks
from ddtorch.engines.descent import convergence_checks, plans_of
from ddtorch.engines.graphs import has_graphs
from ddtorch.engines.linear.in_place import InPlaceStepping, SampleStepping
from ddtorch.engines.linear.stepping import HeavyBall, Stepping, TorchStepping
from ddtorch.engines.memory import LinearSizes
from ddtorch.engines.stages import LinearStage
from ddtorch.engines.tasks import Learnt, StagedEngine
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.models import NTK, LinearModel
from ddtorch.solvers.descent import ELEMENTWISE, Descent

# These multiply the step by a factor that does not depend on it, unless `eta_min` is given.
_PROPORTIONAL = (
    *("StepLR", "MultiStepLR", "ExponentialLR", "PolynomialLR", "LinearLR", "ConstantLR"),
    *("CosineAnnealingLR", "CosineAnnealingWarmRestarts"),
)


def _is_heavy_ball(point: Point) -> bool:
    """Whether it is SGD with momentum at most, on no schedule or a proportional one."""
    plan = asked_plan(point, point.n)
    is_proportional = plan.schedule in _PROPORTIONAL and not plan.schedule_options.get("eta_min")
    is_by_epoch = plan.schedule is None or (is_proportional and plan.schedule_interval != "step")
    return plan.optimizer == "SGD" and {*plan.optimizer_options} <= {"momentum"} and is_by_epoch


def _stepping(work: Workspace, stage: LinearStage, checkpoint: Checkpoint) -> type[Stepping]:
    """The quickest way to take this stage's steps, which all ways take alike."""
    point, device = stage.lead, work.draws.device
    if not _is_heavy_ball(point):
        return TorchStepping
    if not point.is_least_squares or device != "cpu" or has_graphs(device):
        return HeavyBall
    # Stepping on A Aᵀ is faster, but building it takes about n/40 epochs. Use it only for longer
    # runs, unless the default step has needed it already or it has a closed form.
    plan, (_, rows, outputs) = asked_plan(point, stage.samples), stage.targets.shape
    is_cheap = plan.needs_step or stage.columns.held is None
    is_repaid = is_cheap or 40 * (plan.epochs or 0) * outputs * len(stage.points) > rows
    on_samples = stage.is_wide and is_repaid and not stage.start.any()
    if on_samples and (saved := checkpoint.load("state")):
        on_samples = "duals" in saved["state"]
    return SampleStepping if on_samples else InPlaceStepping


@dataclass(frozen=True)
class StepsEngine(StagedEngine):
    """A job's widths, penalties and trials share each step's matrix products."""

    name: ClassVar[str] = "steps"
    keeps_history: ClassVar[bool] = True

    def supports(self, point: Point) -> bool:
        """It lays the weights out in its own way, which some optimisers would notice."""
        model, solver = point.model, point.solver
        if not (isinstance(model, LinearModel) and isinstance(solver, Descent)):
            return False
        knows_outputs = point.is_least_squares or not isinstance(model, NTK)
        knows_optimizer = solver.optimizer in (*ELEMENTWISE, "LBFGS")
        return solver.algorithm == "descent" and knows_outputs and knows_optimizer

    def stacks(self, point: Point) -> bool:
        """Fits share a torch optimiser only if they share their step size too."""
        is_elementwise = checked(point.solver, Descent).is_elementwise
        is_alike = is_elementwise and not asked_plan(point, point.n).needs_step
        return is_alike or _is_heavy_ball(point)

    def batches_trials(self, point: Point) -> bool:
        return self.stacks(point)

    def memory(self, points: Sequence[Point], trials: int) -> int:
        lead, sizes = points[-1], LinearSizes(points, trials)
        is_wide = sizes.footprint.rows <= points[0].params == lead.params and not lead.intercept
        on_samples = is_wide and lead.tasks == 1 and lead.is_least_squares and _is_heavy_ball(lead)
        return sizes.staged(LinearSizes.stepping, stacks=self.stacks(lead), whole=not on_samples)

    def learn(self, work: Workspace, stage: LinearStage) -> Learnt:
        solver, plans = checked(stage.lead.solver, Descent), plans_of(stage)
        checks, rows_each = convergence_checks(plans[0][0]), stage.targets.shape[1] // stage.samples
        shuffles = Shuffles(work.draws, stage.samples, stage.visit, rows_each)
        curve = work.curve(stage.index, marks(checks[-1], solver.logs))
        checkpoint = work.checkpoint(list(stage.index), stage.visit)
        training = _stepping(work, stage, checkpoint)(stage, plans, shuffles, curve)
        training.run(checks, checkpoint)
        weights, columns = (
            stage.without_blow_ups(training.weights()),
            {"step_size": training.first_steps},
        )
        return Learnt(weights, training.done, columns, curve, bool(solver.epochs))
