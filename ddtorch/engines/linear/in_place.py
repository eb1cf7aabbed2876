"""SGD on least squares on a CPU, whose step is two products that update the weights in place.

A call to a torch optimiser costs ten times as much as such a step on a small minibatch, and the
first one of a process imports torch's compiler.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ddtorch.engines.linear.stepping import HeavyBall, Stepping
from ddtorch.lazy import torch

_CACHED = 2**15  # entries gathered at a time
_BETWEEN_CHECKPOINTS = 2**32  # multiplications
# Up to this many multiplications, NumPy's product is the quicker one, and starts no threads that
# would compete with torch's.
_SMALL_PRODUCT = 10**6


def _tensor(values: Any) -> torch.Tensor:
    return torch.as_tensor(values, device="cpu")


class _Group:
    """Neighbouring fits that step together, padded to the widest.

    Its weights and its velocity, the last step's move, are (trials, fits × outputs, features), on
    the unscaled columns. They are NumPy's arrays if a step is small, and else torch's.
    """

    def __init__(self, owner: InPlaceStepping, fits: slice, rates: torch.Tensor) -> None:
        scales, self.fits = owner.stepped_scales[:, fits], fits
        self.width = int((scales[:, -1] > 0).sum())
        self.scales, self.momentum = scales[: self.width], owner.momentum
        self.owned = [values[:, : self.width, fits] for values in owner.stepped]
        self.rates, self.samples = rates[:, :, fits], owner.plan.batch
        self.batch, self.rows = owner.batch_rows, owner.shuffles.rows
        is_small = self.owned[0].numel() * self.batch <= _SMALL_PRODUCT
        self.array: Callable[[Any], Any] = np.asarray if is_small else _tensor
        self.held = [self._by_row(a * u) for a, u in zip(self.owned, self.units, strict=False)]
        self.mask = None if self.scales.all() else self._by_row(self.scales[None].sign())
        self.penalties = None if owner.penalties is None else owner.penalties[:, :, fits]
        # Where each row of the weights starts, once they are flattened.
        firsts = np.arange(0, self.owned[0].numel(), self.width)
        self.firsts = firsts.reshape(*self.held[0].shape[:-1], 1) if owner.on_samples else None

    @property
    def units(self) -> tuple[torch.Tensor, torch.Tensor]:
        """What turns torch's parameter into the weights, and its buffer into the velocity."""
        return self.scales, -self.rates * self.scales

    def _by_row(self, values: torch.Tensor) -> Any:
        """From (trials, ·, fits, 1 or outputs) to the weights' layout. One trial has no axis of
        its own, as that is faster."""
        spread = values.expand(-1, -1, *self.owned[0].shape[2:]).flatten(2).mT
        return self.array(spread.clone(memory_format=torch.contiguous_format).squeeze(0))

    def set_rates(self, rates: torch.Tensor) -> None:
        """Take these (trials, 1, all fits, 1) step sizes from now on."""
        rates = rates[:, :, self.fits]
        if self.momentum:  # torch applies the present step size to the earlier gradients too
            self.held[1] *= self._by_row(rates / self.rates)
        self.rates, own = rates, 2 / self.samples * rates * self.scales[:1] ** 2
        self.steps = self._by_row(own)
        self.decay = None if self.penalties is None else self._by_row(own * self.penalties)

    def start_epoch(self, targets: np.ndarray, order: np.ndarray) -> None:
        """With the (trials, rows, outputs) targets in the epoch's (trials, rows) order."""
        self.targets = self.array(np.tile(targets.swapaxes(-1, -2), (self.owned[0].shape[2], 1)))
        if self.firsts is not None:
            self.places = self.array(self.firsts + order[..., None, :])

    def descend(self, inputs: np.ndarray, first: int) -> None:
        """Take a step on each minibatch of these rows, which are the epoch's from `first` on.

        If they are rows of the Gram matrix, each error moves its own sample's weight.
        """
        inputs, weights, moved = self.array(inputs[..., : self.width]), self.held[0], self.held[-1]
        for low in range(0, inputs.shape[-2], self.batch):
            rows = inputs[..., low : low + self.batch, :]
            taken = slice(first + low, first + low + self.batch)
            errors = self.targets[..., taken] - weights @ rows.swapaxes(-1, -2)
            errors *= self.steps
            if self.momentum:
                moved *= self.momentum
            if self.decay is not None:
                moved -= weights * (self.decay * (errors.shape[-1] / self.rows))
            if self.firsts is None:
                moved += errors @ rows
            else:
                moved.reshape(-1)[self.places[..., taken]] += errors
            if self.mask is not None:
                moved *= self.mask
            if self.momentum:
                weights += moved

    def store(self) -> None:
        for owned, held, unit in zip(self.owned, self.held, self.units, strict=False):
            values = _tensor(held).mT.reshape(owned.shape)
            owned.copy_(torch.where(self.scales > 0, values / unit, 0))


class InPlaceStepping(HeavyBall):
    """The same steps as its base takes, tuned for the squared loss on a CPU."""

    on_samples = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.stepped_scales = self.stage.scales

    def _rates_at(self, epoch: int) -> torch.Tensor:
        """A step of exactly zero would erase the velocity, which a later step may need."""
        return self.rates.at(epoch).clamp(min=1e-200)[:, None, :, None]

    def advance(self, until: int) -> int:
        work = self.shuffles.rows * (self.stepped[0].numel() + 2**14)
        until = min(until, self.position + 1 + _BETWEEN_CHECKPOINTS // work)
        with torch.inference_mode(), np.errstate(all="ignore"):  # a fit may diverge
            self._take(range(self.position, until))
        return until

    def _take(self, epochs: range) -> None:
        (trials, count, fits, outputs), stage = self.stepped[0].shape, self.stage
        # Stacking saves calls and fills the product's tiles; padding wastes arithmetic.
        size = max(1, 8 // outputs, 2**13 // (trials * count * outputs))
        stacks = [slice(low, low + size) for low in range(0, fits, size)]
        first = self._rates_at(epochs[0])
        groups = [_Group(self, stack, first) for stack in stacks if not self.done[:, stack].all()]
        at_once = self.batch_rows * max(1, _CACHED // (trials * self.batch_rows * count))
        is_full = self.batch_rows == self.shuffles.rows
        stepped_on = stage.grams.at(stage.lead.params) if self.on_samples else stage.matrix
        matrix, y = stepped_on.squeeze(0).numpy(), stage.targets.squeeze(0).numpy()
        rows = self.shuffles.rows
        # The trials' rows are gathered as if they stood one below another.
        offsets = np.arange(0, trials * rows, rows)[:, None] if trials > 1 else 0
        all_rows, all_targets = (a.reshape(trials * rows, -1) for a in (matrix, y))
        for epoch in epochs:
            if epoch == epochs[0] or not self.rates.are_constant:
                rates = self._rates_at(epoch)
                for group in groups:
                    group.set_rates(rates)
            order = np.arange(rows) if is_full else self.shuffles.order(epoch).squeeze(0).numpy()
            chosen = order + offsets
            targets = all_targets.take(chosen, 0)
            for group in groups:
                group.start_epoch(targets, order)
            for low in range(0, rows, at_once):
                inputs = matrix if is_full else all_rows.take(chosen[..., low : low + at_once], 0)
                for group in groups:
                    group.descend(inputs, low)
        for group in groups:
            group.store()


class SampleStepping(InPlaceStepping):
    """The same steps for wide fits that start at zero, whose weights stay Aᵀα.

    It steps on α, which has an entry for each sample. That takes one product with rows of A Aᵀ in
    place of two with rows of A, and `ntk`'s A is never formed.
    """

    on_samples = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        (trials, rows, outputs), fits = self.stage.targets.shape, self.parameter.shape[2]
        self.stepped = [self.parameter.new_zeros(trials, rows, fits, outputs) for _ in self.stepped]
        self.stepped_scales = self.stage.scales[:1].expand(rows, -1, -1)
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
        duals = self.saved(self.stepped)
        velocity = [self._on_features(each) for each in duals[1:]]
        return Stepping.state(self) | {"velocity": velocity, "duals": duals}

    def restore(self, state: dict[str, Any]) -> None:
        Stepping.restore(self, state)
        self.load(state["duals"])
