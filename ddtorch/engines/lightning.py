"""The `lightning` engine: each point's module under a plain Trainer. It defines the numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from ddtorch.engines.base import Engine, Sharing
from ddtorch.engines.memory import LinearSizes
from ddtorch.engines.modules import OneNet, batches
from ddtorch.engines.networks import Nets, NetworkEngine, TrainedNets, network_of
from ddtorch.engines.stages import Learnt, PlainTraining, StagedEngine, Visit, without_blow_ups
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.lazy import torch
from ddtorch.models import LinearModel
from ddtorch.settings import require

if TYPE_CHECKING:
    from ddtorch.data.module import DataModule
    from ddtorch.nn import FeatureNet, Net


@dataclass(frozen=True)
class LightningEngine(Engine):
    """Trains one point and one trial at a time."""

    name: ClassVar[str] = "lightning"
    keeps_history: ClassVar[bool] = True

    def check(self, point: Point) -> None:
        from ddtorch.engines.trainer import check_trainer

        check_trainer(point)

    def trials_per_job(self, points: Sequence[Point]) -> int:
        return 1

    def build(self, work: Workspace, task: int) -> tuple[Net, DataModule]:
        """The untrained module of the job's one point and trial, and its data for this task."""
        raise NotImplementedError


@dataclass(frozen=True)
class LinearLightning(LightningEngine, StagedEngine):
    """Does plainly what the engine `fast` would do."""

    fast: StagedEngine

    def supports(self, point: Point) -> bool:
        solver = point.solver
        is_ridge = solver.algorithm != "exact" or solver.penalty(point) is not None
        return self.fast.supports(point) and is_ridge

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
        super().check(point)

    def sharing(self, point: Point) -> Sharing:
        return ((),)

    def needs_reference(self, point: Point) -> bool:
        return self.fast.needs_reference(point)

    def holds_features(self, point: Point) -> bool:
        return True

    def stage_memory(self, sizes: LinearSizes) -> int:
        """The module makes its own features, and its optimiser its own factors."""
        return 2 * sizes.matrix + self.fast.stage_memory(sizes)

    @staticmethod
    def _objects(visit: Visit, plan: PlainTraining) -> tuple[FeatureNet, DataModule]:
        from ddtorch.data.module import DataModule

        stage, point, problem = visit.stage, visit.lead, visit.stage.design.problem
        assert isinstance(point.model, LinearModel)
        ridge = float(stage.ridge) * point.scale**2
        module = point.model.module(problem, point, ridge=ridge, **plan.arguments)
        module.set_weight(stage.start[0, :, 0] / point.scale)
        return module, DataModule(*batches(problem, point, plan.batch, stage.visit))

    def build(self, work: Workspace, task: int) -> tuple[Net, DataModule]:
        stage = self.stage(work, [0], work.design(task), self.references(work)[task])
        visit = Visit(work, [0], stage)
        return self._objects(visit, self.fast.plainly(visit))

    def learn(self, visit: Visit) -> Learnt:
        from ddtorch.engines.observer import Observer
        from ddtorch.engines.trainer import fit

        work, stage, plan = visit.work, visit.stage, self.fast.plainly(visit)
        module, data = self._objects(visit, plan)

        def weights() -> torch.Tensor:
            return (module.weight.detach().to(stage.start) * visit.lead.scale)[None, :, None]

        observer = Observer(
            work.curve(visit.index, plan.logs),
            lambda: stage.measure(weights()),
            plan.checks,
            lambda: bool(plan.converged(weights())) or not weights().isfinite().all(),
            plan.time,
        )
        ending = fit(work, module, data, plan.epochs, observer, work.checkpoint(stage.visit))
        last = without_blow_ups(stage, weights())
        columns = {**plan.columns}
        if visit.lead.solver.algorithm == "descent":
            columns["step_size"] = ending.step_size
        if ending.epochs != plan.epochs:  # they describe the planned number of steps
            columns = {k: v for k, v in columns.items() if not k.startswith("matched_")}
        stopped = plan.stopped or ending.epochs < plan.epochs
        return Learnt(last, plan.converged(last), columns, observer.curve, stopped)


@dataclass(frozen=True)
class NetworkLightning(LightningEngine, NetworkEngine):
    def build(self, work: Workspace, task: int) -> tuple[Net, DataModule]:
        from ddtorch.data.module import DataModule

        nets = Nets(work, [work.lead.width], [0])
        chain: list[int] = []
        for width in network_of(work.lead).trained_before:
            trained = self.train(Nets(work, [width], [], [*chain], nets.smaller))
            nets, chain = replace(nets, smaller=trained.weights), [*chain, width]
        net = OneNet(nets)
        return net.module, DataModule(net.train, net.test)

    def train(self, nets: Nets) -> TrainedNets:
        from ddtorch.data.module import DataModule
        from ddtorch.engines.observer import Observer
        from ddtorch.engines.trainer import fit

        net = OneNet(nets)
        data = DataModule(net.train, net.test)
        observer = Observer(nets.curve(), net.measure, nets.checks, net.is_lost)
        ending = fit(nets.work, net.module, data, nets.epochs, observer, nets.checkpoint())
        net.module.to(nets.work.draws.device)  # a Trainer leaves it on the CPU
        trained = net.measure(), ending.step_size, observer.curve, net.weights(), net.initial
        return TrainedNets(*trained, stopped=ending.epochs < nets.epochs)
