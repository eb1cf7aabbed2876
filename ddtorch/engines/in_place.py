"""Plain SGD on linear models, whose step is two products that update the weights in place.

A call to a torch optimiser costs ten times as much as such a step on a small minibatch.
"""

from __future__ import annotations

from typing import Any

from ddtorch.data.batches import minibatch
from ddtorch.engines.stepping import Stepping
from ddtorch.lazy import torch

_CACHED = 2**19  # entries gathered at a time
_BETWEEN_CHECKPOINTS = 2**32  # multiplications


class _Group:
    """Neighbouring fits that step together, padded to the widest.

    Its weights are (trials, fits × outputs, features), on the unscaled columns.
    """

    def __init__(self, owner: Stepping, fits: slice) -> None:
        scales, self.fits = owner.scales[:, fits], fits
        self.width = int((scales[:, -1] > 0).sum())
        self.scales = scales[: self.width]
        self.parameter = owner.parameter[:, : self.width, fits]
        self.weights = self._by_row(self.parameter * self.scales)
        self.mask = None if self.scales.all() else self._by_row(self.scales[None].sign())
        self.penalties = None if owner.penalties is None else owner.penalties[:, :, fits]
        self.rows = owner.steps.matrix.shape[1]

    def _by_row(self, values: torch.Tensor) -> torch.Tensor:
        """From (trials, ·, fits, 1 or outputs) to the weights' layout. One trial has no axis of
        its own, as that is faster."""
        spread = values.expand(-1, -1, *self.parameter.shape[2:]).flatten(2).mT
        # `contiguous` would leave a single row with the strides (1, 1), which cuBLAS refuses.
        return spread.clone(memory_format=torch.contiguous_format).squeeze(0)

    def set_steps(self, steps: torch.Tensor) -> None:
        """`steps`, (trials, 1, all fits, 1), multiply the summed gradient of half the loss."""
        own = steps[:, :, self.fits] * self.scales[:1] ** 2
        self.steps = self._by_row(own)
        self.decay = None if self.penalties is None else self._by_row(own * self.penalties)

    def descend(self, inputs: torch.Tensor, targets: torch.Tensor, batch: int) -> None:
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


class InPlaceStepping(Stepping):
    """Takes the steps of `torch.optim.SGD` with no momentum or schedule."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert self.steps.lr is not None
        self.lr = self.steps.lr

    def advance(self, until: int) -> int:
        trials, count, fits, outputs = self.parameter.shape
        work = self.shuffles.rows * (trials * count * fits * outputs + 2**14)
        until = min(until, self.position + 1 + _BETWEEN_CHECKPOINTS // work)
        with torch.inference_mode():
            self._take(range(self.position, until))
        return until

    def _take(self, epochs: range) -> None:
        (trials, count, fits, outputs), steps = self.parameter.shape, self.steps
        # Stacking saves calls and fills the product's tiles; padding wastes arithmetic.
        size = max(1, 16 // outputs, 2**13 // (trials * count * outputs))
        stacks = [slice(low, low + size) for low in range(0, fits, size)]
        groups = [_Group(self, stack) for stack in stacks if not self.done[:, stack].all()]
        at_once = steps.batch * max(1, _CACHED // (trials * steps.batch * count))
        is_full = steps.batch == self.shuffles.rows
        for epoch in epochs:
            if self.any_decays or epoch == epochs[0]:
                rates = 2 * self.lr / steps.batch * steps.gains_at(epoch)
                for group in groups:
                    group.set_steps(rates)
            for rows in [None] if is_full else self.shuffles.order(epoch).split(at_once, 1):
                inputs, targets = minibatch(steps.matrix, rows), minibatch(steps.y, rows)
                for group in groups:
                    group.descend(inputs, targets, steps.batch)
        for group in groups:
            group.store()
