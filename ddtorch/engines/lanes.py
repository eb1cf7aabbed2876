"""The `lanes` engine: a sweep's convolutional nets step side by side on a GPU.

One narrow net cannot fill a GPU. So each net gets a stream of its own, they all take the same
batch, and one CUDA graph launches the step of them all.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from ddtorch.engines import graphs
from ddtorch.engines.loop import SteppedNet
from ddtorch.engines.networks import Nets, NetworkEngine, TrainedNets
from ddtorch.engines.training import Training
from ddtorch.experiment import Point
from ddtorch.lazy import torch
from ddtorch.models.convolutional import ConvNet
from ddtorch.scores.predictions import Scores

_MOST_NETS = 16  # more gain nothing, and all their activations are held at once


class _SideBySide(Training):
    """Each net has its own optimiser and schedule, so it follows the path that it would alone."""

    def __init__(self, nets: Nets) -> None:
        super().__init__(nets.curve())
        self.nets = [SteppedNet(replace(nets, widths=[width])) for width in nets.widths]
        self.lanes = graphs.Lanes(len(self.nets), nets.work.draws.device)
        self.outputs = nets.work.lead.source.outputs
        buffers = [buffer for net in self.nets for buffer in net.module.network.buffers()]
        self.step = graphs.graphed(self._step, [net.epochs.optimizer for net in self.nets], buffers)

    def _step(self, x: torch.Tensor, targets: torch.Tensor) -> None:
        self.lanes.run([partial(net.step, x, targets) for net in self.nets])

    def advance(self, until: int) -> int:
        from ddtorch.nn.shapes import as_targets

        batches = self.nets[0].train
        batches.set_epoch(self.position)
        for x, y in batches:
            self.step(x, as_targets(y, self.outputs))
        for net in self.nets:
            net.end_epoch(self.position)
        return self.position + 1

    def measure(self) -> Scores:
        each = [net.measure() for net in self.nets]
        return {name: torch.cat([scores[name] for scores in each], 1) for name in each[0]}

    def note(self) -> None:
        self.curve.add(self.position, self.measure())

    def finished(self) -> bool:
        return all(net.is_lost() for net in self.nets)

    def state(self) -> dict[str, Any]:
        return {"nets": [net.state() for net in self.nets]}

    def restore(self, state: dict[str, Any]) -> None:
        for net, saved in zip(self.nets, state["nets"], strict=True):
            net.restore(saved)


@contextmanager
def _tuned_convolutions() -> Iterator[None]:
    """Let cuDNN time its kernels for each shape, unless the user wants repeatable bits."""
    cudnn, before = torch.backends.cudnn, torch.backends.cudnn.benchmark
    is_repeatable = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    cudnn.benchmark = before or not is_repeatable
    try:
        yield
    finally:
        cudnn.benchmark = before


@dataclass(frozen=True)
class LanesEngine(NetworkEngine):
    name: ClassVar[str] = "lanes"
    stacks: ClassVar[bool] = True
    steps_held: ClassVar[int] = 3  # two graphs, and the plain step that checks them

    def supports(self, point: Point) -> bool:
        is_convolutional = super().supports(point) and isinstance(point.model, ConvNet)
        return is_convolutional and graphs.has_graphs(point.device)

    def points_per_job(self, point: Point) -> int | None:
        return _MOST_NETS

    def trials_per_job(self, points: Sequence[Point]) -> int:
        return 1

    def train(self, nets: Nets) -> TrainedNets:
        with _tuned_convolutions():
            training = _SideBySide(nets)
            training.run(nets.checks, nets.checkpoint())
        widest, curve = training.nets[-1], training.curve
        scores = curve.entries[-1].scores if curve.entries else training.measure()
        states = widest.weights(), widest.initial
        return TrainedNets(scores, widest.epochs.first_step, curve, *states)
