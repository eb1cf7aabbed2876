"""The `lanes` engine: a sweep's convolutional nets step side by side on a GPU.

One narrow net cannot fill a GPU. So each net gets a stream of its own, they all take the same
batch, and one CUDA graph launches the step of them all.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from ddtorch.engines import graphs
from ddtorch.engines.nets import Nets, TrainedNets
from ddtorch.engines.networks.loop import Loop, LoopEngine
from ddtorch.experiment import Point
from ddtorch.lazy import torch
from ddtorch.models.convolutional import ConvNet

_MOST_NETS = 16  # more gain nothing, and all their activations are held at once


class _SideBySide(Loop):
    def __init__(self, nets: Nets) -> None:
        super().__init__(nets)
        self.lanes = graphs.Lanes(len(self.nets), nets.work.draws.device)
        self.outputs = nets.work.lead.source.outputs
        buffers = [buffer for net in self.nets for buffer in net.module.network.buffers()]
        self.replayer = graphs.Replayer([net.optimization.optimizer for net in self.nets], buffers)

    def _step_all(self, x: torch.Tensor, targets: torch.Tensor) -> None:
        self.lanes.run([partial(net.step, x, targets) for net in self.nets])

    def step(self, x: torch.Tensor, y: torch.Tensor) -> None:
        from ddtorch.nn.shapes import as_targets

        self.replayer.take(self._step_all, x, as_targets(y, self.outputs))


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
class LanesEngine(LoopEngine):
    name: ClassVar[str] = "lanes"
    loop: ClassVar[type[Loop]] = _SideBySide
    shares_widths: ClassVar[bool] = True
    steps_held: ClassVar[int] = 3  # two graphs, and the plain step that checks them

    def supports(self, point: Point) -> bool:
        is_convolutional = super().supports(point) and isinstance(point.model, ConvNet)
        return is_convolutional and graphs.has_graphs(point.device)

    def points_per_job(self, point: Point) -> int | None:
        return _MOST_NETS

    def train(self, nets: Nets) -> TrainedNets:
        with _tuned_convolutions():
            return super().train(nets)
