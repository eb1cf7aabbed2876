"""The `lightning` engine trains one module at a time under a stock Trainer, and scores what its
`forward` gives. The fast engines are tested against it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from ddtorch.engines import cocoa, descent
from ddtorch.engines.base import Engine, Sharing, checked, trainer_limit
from ddtorch.engines.best import by_fit
from ddtorch.engines.curve import Curve, marks
from ddtorch.engines.memory import LinearSizes
from ddtorch.engines.modules import OneNet, batches, forward_errors
from ddtorch.engines.nets import Nets, NetworkEngine, TrainedNets
from ddtorch.engines.references import (
    Reference,
    check_exact_classifier,
    is_exact_classifier,
    stage_of,
)
from ddtorch.engines.stages import LinearStage, LossStage
from ddtorch.engines.tasks import Learnt, StagedEngine
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.lazy import torch
from ddtorch.linalg.path import fit_one
from ddtorch.linalg.system import System
from ddtorch.models import LinearModel
from ddtorch.optim.plan import TOLERANCE, Plan
from ddtorch.scores.predictions import Scores
from ddtorch.settings import require
from ddtorch.solvers import CoCoA
from ddtorch.solvers.descent import Descent

if TYPE_CHECKING:
    from ddtorch.data.module import DataModule
    from ddtorch.nn import FeatureNet, Net

_MOST_SINGLE_STEPS = 10_000  # of plain gradient descent; more are taken in leaps
_MOST_LEAPS = 1000  # each doubles the steps, so this covers any float64 condition number


@dataclass(frozen=True)
class LightningEngine(Engine):
    """Trains one point and one trial at a time."""

    name: ClassVar[str] = "lightning"
    keeps_history: ClassVar[bool] = True

    def check(self, point: Point) -> None:
        from ddtorch.engines.lightning.trainer import check_trainer

        check_trainer(point)

    def batches_trials(self, point: Point) -> bool:
        return False

    def build(self, work: Workspace, task: int) -> tuple[Net, DataModule]:
        """The untrained module of the job's one point and trial, and its data for this task."""
        raise NotImplementedError


def _plan(work: Workspace, stage: LinearStage) -> Plan:
    """For any solver. Those that take no single steps name an optimiser of `ddtorch.optim`."""
    point, solver, samples = stage.lead, stage.lead.solver, stage.samples
    if isinstance(solver, CoCoA):
        rounds = trainer_limit(point, "max_epochs") or solver.rounds
        options = cocoa.optimizer_options(work, stage)
        return Plan(optimizer_options=options, epochs=rounds, batch=samples)
    if is_exact_classifier(point):
        return Plan("Newton", epochs=1, batch=samples)
    options = {"samples": samples}
    leaps = Plan("LeapingGD", None, options, epochs=_MOST_LEAPS, batch=samples, tolerance=TOLERANCE)
    if not isinstance(solver, Descent):
        return leaps
    ((plan,),) = descent.plans_of(stage)
    is_stepped = point.needs_batches or 0 < (solver.epochs or 0) <= _MOST_SINGLE_STEPS
    if not solver.leaps(point) or (is_stepped and not point.identity["solver.leap"]):
        return plan
    options = {"samples": samples, "steps": solver.epochs}
    return replace(leaps, lr=plan.lr, optimizer_options=options, tolerance=plan.tolerance)


def _ending(stage: LinearStage, plan: Plan) -> tuple[list[int], descent.Converged]:
    """The epochs after which the fit is tested, and the test of whether it has converged."""
    point, solver, epochs = stage.lead, stage.lead.solver, plan.epochs or 1
    if isinstance(solver, CoCoA):
        return cocoa.convergence_checks(stage, epochs), cocoa.converged(stage)
    if plan.optimizer == "Newton":
        return [epochs], lambda weights: checked(stage, LossStage).solved
    # Plain gradient descent takes all the steps that it is told to, as its leaps do.
    takes_all = (
        isinstance(solver, Descent) and solver.leaps(point) and descent.has_set_length(point)
    )
    is_tested = plan.optimizer != "LeapingGD" and not takes_all
    checks = descent.convergence_checks(plan) if is_tested else [epochs]
    return checks, descent.within(stage, plan.tolerance)


def _curve(work: Workspace, stage: LinearStage, plan: Plan) -> Curve:
    point, solver, epochs = stage.lead, stage.lead.solver, plan.epochs or 1
    logs = getattr(solver, "logs", 0)
    if logs and plan.optimizer == "LeapingGD":
        return work.curve(stage.index, range(1, epochs + 1))
    if logs and isinstance(solver, Descent) and solver.leaps(point) and not point.needs_batches:
        return work.curve(stage.index, descent.leap_counts(epochs), counts_entries=True)
    return work.curve(stage.index, marks(epochs, logs))


@dataclass(frozen=True)
class LinearLightning(LightningEngine, StagedEngine):
    """For the models that are linear in their weights."""

    def supports(self, point: Point) -> bool:
        algorithm = point.solver.algorithm
        if not isinstance(point.model, LinearModel):
            return False
        if algorithm == "exact" and point.is_least_squares:
            return point.solver.penalty(point) is not None
        is_cocoa = algorithm == "cocoa" and point.is_least_squares
        return algorithm == "descent" or is_cocoa or is_exact_classifier(point)

    def check(self, point: Point) -> None:
        require(
            point.solver.process_count == 1,
            "solver.processes runs without a Trainer. Remove it, or trainer.* and engine.",
        )
        require(
            point.solver.algorithm != "exact" or not point.needs_batches,
            f"solver={point.solver.label()} takes no steps for these trainer keys to act on. "
            "Use solver=gd or solver=sgd.",
        )
        if is_exact_classifier(point):
            check_exact_classifier(point)
        super().check(point)

    def sharing(self, point: Point) -> Sharing:
        return ((),)

    def memory(self, points: Sequence[Point], trials: int) -> int:
        """The module makes its own features, and its optimiser its own factors."""
        lead, solver = points[-1], points[-1].solver

        def learning(sizes: LinearSizes) -> int:
            if isinstance(solver, CoCoA):
                return 2 * sizes.matrix + sizes.blocks(solver.sizes(lead), merged_rounds=0)
            steps = isinstance(solver, Descent) and not solver.leaps(lead)
            return 2 * sizes.matrix + (sizes.stepping() if steps else sizes.spectrum())

        return LinearSizes(points, trials).staged(learning, whole=True)

    @staticmethod
    def _objects(stage: LinearStage, plan: Plan) -> tuple[FeatureNet, DataModule]:
        from ddtorch.data.module import DataModule

        point, problem, arguments = stage.lead, stage.design.problem, plan.arguments
        if isinstance(point.solver, CoCoA):
            arguments["partitions"] = point.solver.sizes(point)
        ridge = float(stage.ridge) * point.scale**2
        module = stage.model.module(problem, point, ridge=ridge, **arguments)
        stage.give(module, stage.start)
        return module, DataModule(*batches(problem, point, plan.batch, stage.visit))

    def build(self, work: Workspace, task: int) -> tuple[Net, DataModule]:
        design = work.design(task)
        stage = stage_of(work, [0], design, Reference.of(design, work.points), task)
        return self._objects(stage, _plan(work, stage))

    @staticmethod
    def _scores(stage: LinearStage, module: FeatureNet, data: DataModule) -> Scores:
        errors = forward_errors(module, data.train, data.test, data.validation)
        scores = stage.scores(stage.weights_of(module))
        return {name: errors.get(name, values).to(values) for name, values in scores.items()}

    def score(self, work: Workspace, stage: LinearStage, weights: torch.Tensor) -> Scores:
        plain = Plan(batch=stage.samples)
        return self._scores(stage, *self._objects(replace(stage, start=weights), plain))

    def learn(self, work: Workspace, stage: LinearStage) -> Learnt:
        from ddtorch.engines.lightning.observer import Observer
        from ddtorch.engines.lightning.trainer import fit

        plan, is_cocoa = _plan(work, stage), isinstance(stage.lead.solver, CoCoA)
        (module, data), (checks, converged) = self._objects(stage, plan), _ending(stage, plan)

        def measure(epochs: int) -> Scores:
            scores = stage.for_curve(self._scores(stage, module, data), stage.weights_of(module))
            return scores | cocoa.traffic(stage, [epochs]) if is_cocoa else scores

        def finished() -> bool:
            weights = stage.weights_of(module)
            return bool(converged(weights)) or not weights.isfinite().all()

        curve = _curve(work, stage, plan)
        observer = Observer(
            curve, measure, checks, finished, lambda: by_fit(stage.weights_of(module))
        )
        label = f"visit={stage.visit}" * (stage.lead.tasks > 1)
        ending = fit(work, module, data, checks[-1], observer, work.checkpoint(stage.visit), label)
        weights = stage.without_blow_ups(stage.weights_of(module))
        has_converged = converged(weights)
        if curve.best:
            weights = curve.best.linear_weights(weights)
            stage.give(module, weights)
        scores = self._scores(stage, module, data) if weights.isfinite().all() else None
        columns = cocoa.columns(stage) if is_cocoa else _descent_columns(stage, ending.step_size)
        if ending.was_cut_short:  # they describe the planned number of steps
            columns = {key: value for key, value in columns.items() if "matched" not in key}
        stopped = ending.was_cut_short or descent.has_set_length(stage.lead)
        return Learnt(weights, has_converged, columns, curve, stopped, scores)


def _descent_columns(stage: LinearStage, step_size: float) -> dict[str, Any]:
    point, solver = stage.lead, stage.lead.solver
    if not isinstance(solver, Descent):
        return {}
    columns = {"step_size": step_size}
    steps = trainer_limit(point, "max_epochs") or solver.epochs
    if not (steps and solver.leaps(point)):
        return columns

    def solve(ridge: torch.Tensor) -> torch.Tensor:
        return fit_one(System(stage.columns, stage.design.y), ridge)[0][:, :, None]

    lr = stage.start.new_tensor([step_size * point.scale**2])
    return columns | descent.matched_ridge(stage, lr, steps, solve)


@dataclass(frozen=True)
class NetworkLightning(LightningEngine, NetworkEngine):
    """For networks."""

    def build(self, work: Workspace, task: int) -> tuple[Net, DataModule]:
        from ddtorch.data.module import DataModule

        nets = Nets(work, [work.lead.width], [0])
        chain: list[int] = []
        for width in nets.model.trained_before:
            trained = self.train(Nets(work, [width], [], [*chain], nets.smaller))
            nets, chain = replace(nets, smaller=trained.weights), [*chain, width]
        net = OneNet(nets, work.lead.width)
        return net.module, DataModule(net.train, net.test, net.validation)

    def train(self, nets: Nets) -> TrainedNets:
        from ddtorch.data.module import DataModule
        from ddtorch.engines.lightning.observer import Observer
        from ddtorch.engines.lightning.trainer import fit

        net = OneNet(nets, nets.widths[0])
        data, curve = DataModule(net.train, net.test, net.validation), nets.curve()
        observer = Observer(
            curve, lambda epochs: net.measure(), nets.checks, net.is_lost, lambda: [net.weights()]
        )
        label = f"width={nets.widths[0]}" * bool(nets.model.trained_before)
        ending = fit(nets.work, net.module, data, nets.epochs, observer, nets.checkpoint(), label)
        net.module.to(nets.work.draws.device)  # a Trainer leaves it on the CPU
        if curve.best:
            net.load(curve.best.weights[0])
        trained = net.measure(), ending.step_size, observer.curve, net.weights(), net.initial
        return TrainedNets(*trained, stopped=ending.was_cut_short)
