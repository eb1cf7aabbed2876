"""Plain SGD on linear models, whose step is two products that update the weights in place.

A call to a torch optimiser costs ten times as much as such a step on a small minibatch.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ddtorch.training.drivers import Epochs, minibatch

_CACHED = 2**19  # entries gathered at a time
_BETWEEN_CHECKPOINTS = 2**32  # multiplications


class _Group:
    """Neighbouring fits that step together, padded to the widest: weights are (T, W · k, p)."""

    def __init__(self, module: Any, fits: slice) -> None:
        scales, self.fits = module.scales[:, fits], fits
        self.width = int((scales[:, -1] > 0).sum())
        self.scales = scales[: self.width]
        self.parameter = module.blocks[0][:, : self.width, fits]
        self.weights = self._by_row(self.parameter * self.scales)
        self.mask = None if self.scales.all() else self._by_row(self.scales[None].sign())
        self.penalties = None if module.penalties is None else module.penalties[:, :, fits]
        self.rows = module.matrix.shape[1]

    def _by_row(self, values: Tensor) -> Tensor:
        """(T, ·, W, 1 or k) to (T, W · k, ·). One trial has no axis, as that is faster."""
        spread = values.expand(-1, -1, *self.parameter.shape[2:])
        return spread.flatten(2).mT.contiguous().squeeze(0)

    def set_steps(self, steps: Tensor) -> None:
        """`steps` (T, 1, all W, 1) multiply the summed gradient of half the squared errors."""
        own = steps[:, :, self.fits] * self.scales[:1] ** 2
        self.steps = self._by_row(own)
        self.decay = None if self.penalties is None else self._by_row(own * self.penalties)

    def descend(self, inputs: Tensor, targets: Tensor, batch: int) -> None:
        """Take a step on each `batch` consecutive rows."""
        weights, inputs = self.weights, inputs[..., : self.width].squeeze(0)
        targets = targets.mT.repeat(1, self.parameter.shape[2], 1).squeeze(0)
        add: Any = torch.addmm if weights.ndim == 2 else torch.baddbmm
        for rows, columns, y in zip(
            inputs.split(batch, -2),
            inputs.mT.split(batch, -1),
            targets.split(batch, -1),
            strict=True,
        ):
            errors = add(y, weights, columns, alpha=-1).mul_(self.steps)
            if self.decay is not None:
                weights.addcmul_(weights, self.decay, value=-y.shape[-1] / self.rows)
            add(weights, errors, rows, out=weights)
            if self.mask is not None:
                weights.mul_(self.mask)

    def store(self) -> None:
        weights = self.weights.mT.reshape(self.parameter.shape)
        self.parameter.copy_(torch.where(self.scales > 0, weights / self.scales, 0))


class PlainEpochs(Epochs):
    """Takes the steps of `torch.optim.SGD`, with no momentum or schedule, for a
    `SteppedLinearModule`."""

    @torch.inference_mode()
    def advance(self, module: Any, until: int) -> int:
        trials, count, fits, outputs = module.blocks[0].shape
        batch = min(self.rows, self.batch_size)
        # Stacking saves calls and fills the product's tiles; padding wastes arithmetic.
        size = max(1, 16 // outputs, 2**13 // (trials * count * outputs))
        stacks = [slice(low, low + size) for low in range(0, fits, size)]
        groups = [_Group(module, stack) for stack in stacks if not module.done[:, stack].all()]
        work = self.rows * (trials * count * fits * outputs + 2**14)
        until = min(until, module.position + 1 + _BETWEEN_CHECKPOINTS // work)
        rate = 2 * module.optimizer.param_groups[0]["lr"] / batch
        at_once, gains = batch * max(1, _CACHED // (trials * batch * count)), None
        for epoch in range(module.position, until):
            previous, gains = gains, module.gains(epoch)
            if gains is not previous:
                for group in groups:
                    group.set_steps(rate * gains)
            for rows in self.order(epoch).split(at_once, 1) if batch < self.rows else [None]:
                inputs, targets = minibatch(module.matrix, rows), minibatch(module.y, rows)
                for group in groups:
                    group.descend(inputs, targets, batch)
        for group in groups:
            group.store()
        return until
