"""The `loop` engine: networks' own modules in a plain torch loop, with no Trainer."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from ddtorch.engines.modules import Dropout, OneNet, generators_kept
from ddtorch.engines.nets import Nets, NetworkEngine, TrainedNets
from ddtorch.engines.training import Optimization, Training
from ddtorch.experiment import Point
from ddtorch.lazy import torch
from ddtorch.models.convolutional import ConvNet
from ddtorch.scores.predictions import Scores


class SteppedNet(OneNet):
    """A network on the job's device, with its optimiser and schedule."""

    def __init__(self, nets: Nets, width: int) -> None:
        super().__init__(nets, width)
        module = self.module.to(nets.work.draws.device)
        module.samples, module.full_batch = self.train.rows, self.plan.batch
        made = self.plan.make(module.trained_parameters(), module.output_scale, fused=True)
        self.optimization = Optimization(*made)

    def _gradients(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        self.optimization.optimizer.zero_grad()
        with torch.enable_grad():
            objective = self.module.objective(self.module(x), y)
            objective.backward()
        return objective.detach()

    def step(self, x: torch.Tensor, y: torch.Tensor) -> None:
        self.optimization.optimizer.step(partial(self._gradients, x, y))  # type: ignore[arg-type]

    def state(self) -> dict[str, Any]:
        return {"network": dict(self.module.network.state_dict()), **self.optimization.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.module.network.load_state_dict(state["network"])
        self.optimization.restore(state)


class Loop(Training):
    """Some nets take each batch in turn. Each has its own optimiser and schedule, so it follows
    the path that it would follow alone."""

    def __init__(self, nets: Nets) -> None:
        super().__init__(nets.curve())
        self.nets = [SteppedNet(nets, width) for width in nets.widths]
        self.batches, self.dropout = self.nets[0].train, Dropout(nets.work.draws)

    def step(self, x: torch.Tensor, y: torch.Tensor) -> None:
        for net in self.nets:
            net.step(x, y)

    def advance(self, until: int) -> int:
        self.dropout.start_epoch(self.position, self.nets[0].module.device)
        self.batches.set_epoch(self.position)
        for x, y in self.batches:
            self.step(x, y)
            for net in self.nets:
                net.optimization.end_step()
        for net in self.nets:
            net.optimization.end_epoch(partial(net.module.whole_objective, self.batches))
        return self.position + 1

    def measure(self) -> Scores:
        each = [net.measure() for net in self.nets]
        return {name: torch.cat([scores[name] for scores in each], 1) for name in each[0]}

    def note(self) -> None:
        self.curve.add(self.position, self.measure())
        self.curve.offer(lambda: [net.weights() for net in self.nets])

    def finished(self) -> bool:
        return all(net.is_lost() for net in self.nets)

    def state(self) -> dict[str, Any]:
        return {"nets": [net.state() for net in self.nets]}

    def restore(self, state: dict[str, Any]) -> None:
        for net, saved in zip(self.nets, state["nets"], strict=True):
            net.restore(saved)


@dataclass(frozen=True)
class LoopEngine(NetworkEngine):
    """For convolutional nets on a CPU, the user's own networks, augmented data, and any loss or
    optimiser that `stack` does not know."""

    name: ClassVar[str] = "loop"
    loop: ClassVar[type[Loop]] = Loop

    def trains_together(self, point: Point) -> bool:
        """It is given several widths only to finish what `lanes` began on a GPU."""
        return isinstance(point.model, ConvNet)

    def train(self, nets: Nets) -> TrainedNets:
        with generators_kept(nets.work.draws.device):
            loop = self.loop(nets)
            loop.run(nets.checks, nets.checkpoint())
        scores, widest = loop.curve.at(loop.position), loop.nets[-1]
        if best := loop.curve.best:
            for net, weights in zip(loop.nets, best.weights, strict=True):
                net.load(weights)
        if best or not scores:
            scores = loop.measure()
        first = [[net.optimization.first_step for net in loop.nets]]
        steps = torch.tensor(first, dtype=torch.float64, device="cpu")
        return TrainedNets(scores, steps, loop.curve, widest.weights(), widest.initial)
