"""The `loop` engine: one network's module in a plain torch loop, with no Trainer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from ddtorch.engines.modules import Dropout, OneNet, generators_kept
from ddtorch.engines.networks import Nets, NetworkEngine, TrainedNets
from ddtorch.engines.training import Epochs, Training
from ddtorch.lazy import torch


class _Loop(Training):
    def __init__(self, nets: Nets) -> None:
        super().__init__(nets.curve())
        self.net, self.dropout = OneNet(nets), Dropout(nets.work.draws)
        self.module, train = self.net.module.to(nets.work.draws.device), self.net.train
        self.device = next(self.module.parameters()).device
        assert train.shuffles
        self.epochs = Epochs(*self.module.make_optimizer(train), train.shuffles, nets.batch)

    def _gradients(self, rows: torch.Tensor | None) -> torch.Tensor:
        x, y = self.net.train.take(slice(None) if rows is None else rows[0])
        self.module.full_batch = self.epochs.batch  # a plateau's full pass has raised it
        self.module.zero_grad()
        with torch.enable_grad():
            objective = self.module.objective(self.module(x), y)
            objective.backward()
        return objective.detach() * (self.module.full_batch / self.epochs.batch)

    def advance(self, until: int) -> int:
        self.dropout.start_epoch(self.position, self.device)
        self.epochs.take(self.position, self._gradients)
        return self.position + 1

    def note(self) -> None:
        self.curve.add(self.position, self.net.measure())

    def finished(self) -> bool:
        return self.net.is_lost()

    def state(self) -> dict[str, Any]:
        return {"network": dict(self.module.network.state_dict()), **self.epochs.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.module.network.load_state_dict(state["network"])
        self.epochs.restore(state)


@dataclass(frozen=True)
class LoopEngine(NetworkEngine):
    """For the user's own networks, and for optimisers that mix parameters, such as LBFGS."""

    name: ClassVar[str] = "loop"

    def train(self, nets: Nets) -> TrainedNets:
        with generators_kept(nets.work.draws.device):
            loop = _Loop(nets)
            loop.run(nets.checks, nets.checkpoint())
        net, curve = loop.net, loop.curve
        scores = curve.entries[-1].scores if curve.entries else net.measure()
        return TrainedNets(scores, loop.epochs.first_step, curve, net.weights(), net.initial)
