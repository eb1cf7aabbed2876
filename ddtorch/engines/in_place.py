"""SGD on linear models, whose step is two products that update the weights in place.

A call to a torch optimiser costs ten times as much as such a step on a small minibatch, and the
first one of a process imports torch's compiler.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ddtorch.data.batches import minibatch
from ddtorch.engines.stepping import Stepping, momentum_buffers
from ddtorch.lazy import torch

_CACHED = 2**19  # entries gathered at a time
_BETWEEN_CHECKPOINTS = 2**32  # multiplications
# Up to this many multiplications, NumPy's product is the quicker one, and starts no threads that
# would compete with torch's.
_SMALL_PRODUCT = 10**6


class _Group:
    """Neighbouring fits that step together, padded to the widest.

    Its weights and its velocity, the last step's move, are (trials, fits × outputs, features), on
    the unscaled columns.
    """

    def __init__(self, owner: InPlaceStepping, fits: slice) -> None:
        scales, self.fits = owner.stepped_scales[:, fits], fits
        self.width = int((scales[:, -1] > 0).sum())
        self.scales, self.momentum = scales[: self.width], owner.momentum
        self.owned = [values[:, : self.width, fits] for values in owner.stepped]
        self.units = self.scales, -owner.lr * self.scales  # of torch's parameter and buffer
        self.held = [
            self._by_row(a * unit) for a, unit in zip(self.owned, self.units, strict=False)
        ]
        size = self.held[0].numel() * owner.steps.batch
        self.in_numpy = size <= _SMALL_PRODUCT and not scales.is_cuda
        self.mask = None if self.scales.all() else self._by_row(self.scales[None].sign())
        self.penalties = None if owner.penalties is None else owner.penalties[:, :, fits]
        self.rows = owner.shuffles.rows

    def _by_row(self, values: torch.Tensor) -> torch.Tensor:
        """From (trials, ·, fits, 1 or outputs) to the weights' layout. One trial has no axis of
        its own, as that is faster."""
        spread = values.expand(-1, -1, *self.owned[0].shape[2:]).flatten(2).mT
        return spread.clone(memory_format=torch.contiguous_format).squeeze(0)

    def _array(self, values: torch.Tensor | None) -> Any:
        return values.numpy() if self.in_numpy and values is not None else values

    def set_steps(self, steps: torch.Tensor) -> None:
        """`steps`, (trials, 1, all fits, 1), multiply the summed gradient of half the loss."""
        own = steps[:, :, self.fits] * self.scales[:1] ** 2
        self.steps = self._by_row(own)
        self.decay = None if self.penalties is None else self._by_row(own * self.penalties)

    def _places(self, samples: torch.Tensor) -> torch.Tensor:
        """Where these (trials, count) samples lie among the flattened weights."""
        weights = self.held[0]
        firsts = torch.arange(0, weights.numel(), self.width, device=weights.device)
        return firsts.view(*weights.shape[:-1], 1) + samples[:, None].squeeze(0)

    def descend(
        self, inputs: torch.Tensor, targets: torch.Tensor, batch: int, samples: torch.Tensor | None
    ) -> None:
        """Take a step on each `batch` consecutive rows. With `samples`, which numbers the rows,
        they are rows of the Gram matrix, and each error moves its own sample's weight."""
        targets = targets.mT.repeat(1, self.owned[0].shape[2], 1).squeeze(0)
        places = None if samples is None else self._places(samples)
        tensors = inputs[..., : self.width].squeeze(0), targets, places
        rows, y, at = map(self._array, tensors)
        weights, moved, steps, decay, mask = map(
            self._array, (self.held[0], self.held[-1], self.steps, self.decay, self.mask)
        )
        columns, flat, momentum = rows.swapaxes(-1, -2), moved.reshape(-1), self.momentum
        for low in range(0, y.shape[-1], batch):
            high = low + batch
            errors = y[..., low:high] - weights @ columns[..., low:high]
            errors *= steps
            if momentum:
                moved *= momentum
            if decay is not None:
                moved -= weights * (decay * (errors.shape[-1] / self.rows))
            if at is None:
                moved += errors @ rows[..., low:high, :]
            else:
                flat[at[..., low:high]] += errors
            if mask is not None:
                moved *= mask
            if momentum:
                weights += moved

    def store(self) -> None:
        for owned, held, unit in zip(self.owned, self.held, self.units, strict=False):
            owned.copy_(torch.where(self.scales > 0, held.mT.reshape(owned.shape) / unit, 0))


class InPlaceStepping(Stepping):
    """Takes the steps of `torch.optim.SGD`, with or without momentum, on no schedule."""

    on_samples = False

    def __init__(self, momentum: float, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert self.steps.lr is not None
        self.lr, self.momentum = self.steps.lr, momentum
        # What the steps change: the parameter, and then torch's buffer if there is momentum.
        self.stepped = [self.parameter, *[torch.zeros_like(self.parameter)] * bool(momentum)]
        self.stepped_scales = self.scales

    def advance(self, until: int) -> int:
        work = self.shuffles.rows * (self.stepped[0].numel() + 2**14)
        until = min(until, self.position + 1 + _BETWEEN_CHECKPOINTS // work)
        with torch.inference_mode(), np.errstate(all="ignore"):  # a fit may diverge
            self._take(range(self.position, until))
        return until

    def _take(self, epochs: range) -> None:
        (trials, count, fits, outputs), steps = self.stepped[0].shape, self.steps
        # Stacking saves calls and fills the product's tiles; padding wastes arithmetic.
        size = max(1, 8 // outputs, 2**13 // (trials * count * outputs))
        stacks = [slice(low, low + size) for low in range(0, fits, size)]
        groups = [_Group(self, stack) for stack in stacks if not self.done[:, stack].all()]
        at_once = steps.batch * max(1, _CACHED // (trials * steps.batch * count))
        is_full = steps.batch == self.shuffles.rows
        matrix = steps.rows.gram if self.on_samples else steps.rows.matrix
        everyone = torch.arange(self.shuffles.rows, device=matrix.device).expand(trials, -1)
        for epoch in epochs:
            if self.any_decays or epoch == epochs[0]:
                rates = 2 * self.lr / steps.batch * steps.gains_at(epoch)
                for group in groups:
                    group.set_steps(rates)
            for rows in [None] if is_full else self.shuffles.order(epoch).split(at_once, 1):
                inputs, targets = minibatch(matrix, rows), minibatch(steps.y, rows)
                samples = everyone if rows is None else rows
                for group in groups:
                    group.descend(
                        inputs, targets, steps.batch, samples if self.on_samples else None
                    )
        for group in groups:
            group.store()

    def state(self) -> dict[str, Any]:
        return super().state() | {"momentum_buffer": self.stepped[1:]}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        for own, saved in zip(self.stepped[1:], momentum_buffers(state), strict=False):
            own.copy_(saved)


class SampleStepping(InPlaceStepping):
    """The same steps for wide fits that start at zero, whose weights stay Aᵀα.

    It steps on α, which has an entry for each sample. That takes one product with rows of A Aᵀ in
    place of two with rows of A, and `ntk`'s A is never formed.
    """

    on_samples = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        (trials, rows, outputs), fits = self.steps.y.shape, self.parameter.shape[2]
        self.stepped = [self.parameter.new_zeros(trials, rows, fits, outputs) for _ in self.stepped]
        self.stepped_scales = self.scales[:1].expand(rows, -1, -1)
        self.parameter_position = 0

    def _on_features(self, duals: torch.Tensor) -> torch.Tensor:
        columns = self.stage.columns
        return columns.transposed_times(duals, [columns.count] * duals.shape[2])

    def current(self) -> torch.Tensor:
        if self.parameter_position != self.position:
            self.parameter = self._on_features(self.stepped[0])
            self.parameter_position = self.position
        return super().current()

    def state(self) -> dict[str, Any]:
        """With the features' own values too, from which any other stepping can continue."""
        self.current()
        buffers = [self._on_features(duals) for duals in self.stepped[1:]]
        return super().state() | {"momentum_buffer": buffers, "duals": self.stepped}

    def restore(self, state: dict[str, Any]) -> None:
        Stepping.restore(self, state)
        for own, saved in zip(self.stepped, state["duals"], strict=True):
            own.copy_(saved)
