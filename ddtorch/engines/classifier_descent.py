"""Linear models under cross-entropy, trained by single steps: stacked, or under a Trainer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from ddtorch.data.batches import Shuffles, minibatch
from ddtorch.engines.base import Sharing
from ddtorch.engines.classifiers import ClassifierEngine, ClassStage
from ddtorch.engines.curve import checks, marks
from ddtorch.engines.lightning import LightningEngine
from ddtorch.engines.linear_training import LinearTraining
from ddtorch.engines.modules import batches
from ddtorch.engines.stages import without_blow_ups
from ddtorch.engines.training import Epochs
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.lazy import torch
from ddtorch.linalg.columns import prefixes
from ddtorch.linalg.system import apply
from ddtorch.models import LinearModel
from ddtorch.optim.step_sizes import DECAY_POWER, classifier_step, largest_eigenvalue
from ddtorch.scores.losses import CROSS_ENTROPY
from ddtorch.scores.rows import Outcome
from ddtorch.settings import Options
from ddtorch.solvers import GD, SGD, Exact, Solver
from ddtorch.solvers.descent import Descent

if TYPE_CHECKING:
    from ddtorch.data.module import DataModule
    from ddtorch.nn import FeatureNet

_CHECK_GROWTH = 1.25
_TO_THE_END = {"line_search_fn": "strong_wolfe", "tolerance_grad": 0, "tolerance_change": 0}


def _descent_of(point: Point) -> Descent:
    if isinstance(point.solver, Descent):
        return point.solver
    return GD(optimizer="LBFGS", optimizer_options=Options(_TO_THE_END), epochs=50, logs=0)


class _Plan:
    """How a job's fits step. One optimiser at the step size `lr` serves them all, and each gets
    its own step through its entry in the (trials, fits) `gains`, a factor on its gradient."""

    def __init__(self, work: Workspace) -> None:
        lead, self.stage = work.lead, ClassStage.of(work)
        self.solver = solver = _descent_of(lead)
        self.epochs, self.batch = solver.most_epochs(lead), solver.batch(lead, lead.n)
        self.checks = checks(self.epochs, _CHECK_GROWTH)
        self.curve = work.curve(range(len(work.points)), marks(self.epochs, solver.logs))
        automatic = solver.lr is None and solver.optimizer == "SGD"
        self.lr, self.gains = 1.0 if automatic else solver.lr, torch.ones_like(self.stage.ridge)
        factor = CROSS_ENTROPY.penalty_factor(lead.source.outputs)
        for column, point in enumerate(work.points if automatic else ()):
            own = point.scale * self.stage.matrix[..., 1 : 1 + point.params]
            largest, longest = largest_eigenvalue(own), own.square().sum(2).amax(1)
            self.gains[:, column] = classifier_step(
                largest, longest, factor * float(point.ridge), lead.n, self.batch, lead.intercept
            )
        # Minibatch gradients stay noisy at a minimiser. Without one, they die away by themselves.
        noisy = self.stage.solved & ~self.stage.separates & (self.batch < lead.n)
        self.decays = noisy & automatic & (solver.schedule is None)
        self.tolerance = solver.tolerance or torch.where(noisy, 1e-3, 1e-6)

    def converged(self, weights: torch.Tensor) -> torch.Tensor:
        return self.stage.distance(weights) <= self.tolerance

    def outcome(self, work: Workspace, weights: torch.Tensor, step: Any, stopped: bool) -> Outcome:
        weights = without_blow_ups(self.stage, weights)
        return self.stage.outcome(
            work,
            weights,
            {**self.stage.measure(weights), "step_size": step},
            converged=self.converged(weights),
            stopped=stopped or bool(getattr(work.lead.solver, "epochs", None)),
            tables={"history": self.curve.tables()},
        )


class _Stepping(LinearTraining):
    """`parameter` holds the modules' own weights, and `scales` turns them into the stage's."""

    def __init__(self, work: Workspace, plan: _Plan) -> None:
        stage, lead = plan.stage, work.lead
        super().__init__(stage, plan.converged, plan.curve)
        self.plan, self.matrix, self.y = plan, stage.matrix, stage.design.y.contiguous()
        inside = prefixes(1 + lead.params, [1 + point.params for point in work.points], self.y)
        self.scales = inside * self.y.new_tensor([point.scale for point in work.points])[:, None]
        self.scales[0] = 1
        factor = CROSS_ENTROPY.penalty_factor(self.y.shape[2])
        self.penalties = factor * stage.ridge[:, None, :, None] * inside
        self.penalties[:, 0] = 0
        self.parameter = torch.zeros_like(stage.start)
        self.factor = torch.zeros_like(stage.start)
        choice, shuffles = plan.solver.choice(lead, plan.lr), Shuffles(work.draws, lead.n)
        self.epochs = Epochs.of(choice, [self.parameter], shuffles, plan.batch)

    def current(self) -> torch.Tensor:
        return self.parameter * self.scales

    def advance(self, until: int) -> int:
        plan = self.plan
        left = (1 - self.position / plan.epochs) ** DECAY_POWER
        gains = torch.where(plan.decays, plan.gains * left, plan.gains)
        self.factor.copy_(gains[:, None, :, None] * self.scales / plan.batch)
        self.epochs.take(self.position, self._gradients, replayable=True)
        return self.position + 1

    def _gradients(self, rows: torch.Tensor | None) -> torch.Tensor | None:
        weights, batch = self.current(), minibatch(self.matrix, rows)
        logits, targets = apply(batch, weights), minibatch(self.y, rows)[:, :, None]
        pull = self.penalties * (batch.shape[1] / self.matrix.shape[1]) * weights
        slope = apply(batch.mT, CROSS_ENTROPY.slopes(logits, targets, 3)).add_(pull, alpha=2)
        self.parameter.grad = slope.mul_(self.factor).contiguous()
        if self.plan.solver.is_elementwise:  # such an optimiser never reads the objective
            return None
        total = CROSS_ENTROPY.terms(logits, targets).sum() + (pull * weights).sum()
        return total / self.plan.batch

    def state(self) -> dict[str, Any]:
        return {**super().state(), "weights": self.parameter, **self.epochs.state()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.parameter.copy_(state["weights"])
        self.epochs.restore(state)


@dataclass(frozen=True)
class ClassifierStepsEngine(ClassifierEngine):
    """A job's widths, penalties and trials share each step's matrix products."""

    name: ClassVar[str] = "steps"
    solvers: ClassVar[tuple[type[Solver], ...]] = (GD, SGD)
    keeps_history: ClassVar[bool] = True

    def points_per_job(self, point: Point) -> int | None:
        return 16 if _descent_of(point).is_elementwise else 1

    def trials_per_job(self, points: Sequence[Point]) -> int:
        return super().trials_per_job(points) if _descent_of(points[-1]).is_elementwise else 1

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        plan = _Plan(work)
        training = _Stepping(work, plan)
        training.run(plan.checks, work.checkpoint())
        yield plan.outcome(work, training.weights(), training.epochs.first_step * plan.gains, False)


@dataclass(frozen=True)
class ClassifierLightning(LightningEngine, ClassifierEngine):
    """Does plainly what `ClassifierStepsEngine` would do, and takes L-BFGS steps for `exact`."""

    solvers: ClassVar[tuple[type[Solver], ...]] = (GD, SGD, Exact)

    def sharing(self, point: Point) -> Sharing:
        return ((),)

    @staticmethod
    def _objects(work: Workspace, plan: _Plan) -> tuple[FeatureNet, DataModule]:
        from ddtorch.data.module import DataModule

        point, problem = work.lead, work.problem()
        assert isinstance(point.model, LinearModel)
        choice = plan.solver.choice(point, plan.lr and plan.lr * float(plan.gains))
        arguments = vars(choice) | {"decay_epochs": plan.epochs if plan.decays.any() else None}
        module = point.model.module(problem, point, ridge=point.ridge, **arguments)
        return module, DataModule(*batches(problem, point, plan.batch))

    def build(self, work: Workspace, task: int) -> tuple[FeatureNet, DataModule]:
        return self._objects(work, _Plan(work))

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        from ddtorch.engines.observer import Observer
        from ddtorch.engines.trainer import fit

        plan = _Plan(work)
        module, data = self._objects(work, plan)

        def weights() -> torch.Tensor:
            stacked = torch.cat([module.offset[None], module.weight * work.lead.scale])
            return stacked.detach().to(plan.stage.start)[None, :, None]

        observer = Observer(
            plan.curve,
            lambda: plan.stage.measure(weights()),
            plan.checks,
            lambda: bool(plan.converged(weights())) or not weights().isfinite().all(),
        )
        ending = fit(work, module, data, plan.epochs, observer, work.checkpoint())
        yield plan.outcome(work, weights(), ending.step_size, ending.epochs < plan.epochs)
