"""A network's linearisation at its initial weights, as a module."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ddtorch.data.batches import Batch
from ddtorch.linalg.columns import Columns
from ddtorch.nn.base import Options, training_arguments
from ddtorch.nn.linear import FeatureNet
from ddtorch.nn.losses import LossArgument
from ddtorch.nn.scoring import Metrics
from ddtorch.nn.shapes import as_targets, flat_rows
from ddtorch.optim.plan import Interval, Named

# From a network and its centred inputs to its Jacobian and its (rows, outputs) predictions.
Tangent = Callable[[nn.Module, Tensor, Tensor, Tensor], tuple[Columns, Tensor]]


class TangentNet(FeatureNet):
    """f(z) = f(z; θ₀) + J(z) · weight, where J is the network's Jacobian at θ₀.

    The weights are one column, θ − θ₀. J has a row for each sample and output.
    """

    centre: Tensor
    shift: Tensor
    spread: Tensor

    def __init__(
        self,
        network: nn.Module,
        tangent: Tangent,
        frame: dict[str, Tensor],
        *,
        partitions: int | Sequence[int] | None = None,
        loss: LossArgument = "squared",
        ridge: float = 0.0,
        optimizer: Named = "SGD",
        lr: float | None = None,
        optimizer_options: Options | None = None,
        schedule: Named | None = None,
        schedule_options: Options | None = None,
        schedule_interval: Interval | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        size = sum(value.numel() for value in network.parameters() if value.requires_grad)
        super().__init__(size, 1, partitions=partitions, **training_arguments(locals()))
        self.tangent, self.start = tangent, (network,)  # no submodule, so θ₀ is never trained
        for name, value in frame.items():
            self.register_buffer(name, value.cpu().clone())

    def _linearised(self, x: Tensor) -> tuple[Columns, Tensor]:
        centred = flat_rows(x, self.centre.shape[1]).to(self.centre.dtype) - self.centre
        return self.tangent(self.start[0].to(centred), centred, self.shift, self.spread)

    def forward(self, x: Tensor) -> Tensor:
        # Forward-mode derivatives do not exist under the inference mode of `Trainer.test`.
        tracks = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(tracks):
            jacobian, start = self._linearised(x.clone())
            return start + jacobian.times(self.weight.clone()[None, :, None]).view_as(start)

    def design(self, x: Tensor) -> Tensor:
        return self._linearised(x)[0].whole()[0]

    def problem(self, x: Tensor, y: Tensor) -> Batch:
        jacobian, start = self._linearised(x)
        return jacobian.whole()[0], (as_targets(y, start.shape[1]) - start).reshape(-1, 1)
