"""The `loop` engine: one network's module in a plain torch loop, with no Trainer."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from ddtorch.engines.modules import Dropout, OneNet, generators_kept
from ddtorch.engines.networks import Nets, NetworkEngine, TrainedNets
from ddtorch.engines.training import Epochs, Training
from ddtorch.lazy import torch


class SteppedNet(OneNet):
    """A network on the job's device, with its optimiser and schedule."""

    def __init__(self, nets: Nets) -> None:
        super().__init__(nets)
        self.module.to(nets.work.draws.device)
        assert self.train.shuffles
        made = self.module.make_optimizer(self.train)
        self.epochs = Epochs(*made, self.train.shuffles, nets.batch)

    def _gradients(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        self.epochs.optimizer.zero_grad()
        with torch.enable_grad():
            objective = self.module.objective(self.module(x), y)
            objective.backward()
        return objective.detach()

    def step(self, x: torch.Tensor, y: torch.Tensor) -> None:
        self.epochs.optimizer.step(partial(self._gradients, x, y))  # type: ignore[arg-type]

    def end_epoch(self, epoch: int) -> None:
        self.train.set_epoch(epoch)
        self.epochs.end(lambda: float(self.module.whole_objective(self.train)))

    def state(self) -> dict[str, Any]:
        return {"network": dict(self.module.network.state_dict()), **self.epochs.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.module.network.load_state_dict(state["network"])
        self.epochs.restore(state)


class _Loop(Training):
    def __init__(self, nets: Nets) -> None:
        super().__init__(nets.curve())
        self.net, self.dropout = SteppedNet(nets), Dropout(nets.work.draws)

    def advance(self, until: int) -> int:
        self.dropout.start_epoch(self.position, next(self.net.module.parameters()).device)
        self.net.train.set_epoch(self.position)
        for x, y in self.net.train:
            self.net.step(x, y)
        self.net.end_epoch(self.position)
        return self.position + 1

    def note(self) -> None:
        self.curve.add(self.position, self.net.measure())

    def finished(self) -> bool:
        return self.net.is_lost()

    def state(self) -> dict[str, Any]:
        return self.net.state()

    def restore(self, state: dict[str, Any]) -> None:
        self.net.restore(state)


@dataclass(frozen=True)
class LoopEngine(NetworkEngine):
    """For convolutional nets on a CPU, the user's own networks, augmented data, and optimisers
    that mix parameters, such as LBFGS."""

    name: ClassVar[str] = "loop"

    def train(self, nets: Nets) -> TrainedNets:
        with generators_kept(nets.work.draws.device):
            loop = _Loop(nets)
            loop.run(nets.checks, nets.checkpoint())
        net, curve = loop.net, loop.curve
        scores = curve.entries[-1].scores if curve.entries else net.measure()
        return TrainedNets(scores, net.epochs.first_step, curve, net.weights(), net.initial)
