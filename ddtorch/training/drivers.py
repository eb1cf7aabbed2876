"""The two ways to take iterations: many in one optimiser call, or an epoch of single steps."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ddtorch.draws import Draws

_ORDER_ENTRIES = 4096  # several short epochs share one random stream


class Leaps:
    """For `LeapingGD` and `CoCoA`. `most` bounds one call, so that checkpoints get a turn."""

    def __init__(
        self, make: Callable[[Any], torch.optim.Optimizer], most: int | None = None
    ) -> None:
        self.make, self.most = make, most

    def configure(self, module: Any) -> torch.optim.Optimizer:
        return self.make(module)

    def advance(self, module: Any, until: int) -> int:
        count = min(until - module.position, self.most or until)
        module.optimizers().step(count=count)
        return int(module.position + count)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The optimiser holds all the state."""


class Epochs:
    """Any torch optimiser and schedule. The module's `gradients(rows, share)` sets `.grad` to
    the gradient of `share` times the summed loss on the (T, b) rows, and returns that loss."""

    def __init__(
        self,
        make_optimizer: Callable[[list[Tensor]], torch.optim.Optimizer],
        make_scheduler: Callable[[torch.optim.Optimizer], Any],
        draws: Draws,
        rows: int,
        batch_size: int,
        visit: int = 0,
    ) -> None:
        self.make_optimizer, self.make_scheduler = make_optimizer, make_scheduler
        self.draws, self.rows, self.batch_size, self.visit = draws, rows, batch_size, visit
        self._orders: tuple[int, Tensor] | None = None

    def configure(self, module: Any) -> torch.optim.Optimizer:
        optimizer = self.make_optimizer([p for p in module.parameters() if p.requires_grad])
        self.scheduler = self.make_scheduler(optimizer)
        return optimizer

    def order(self, epoch: int) -> Tensor:
        """(T, n): a function of (seed, trial, epoch) alone, so a resumed run repeats it."""
        together = max(1, _ORDER_ENTRIES // self.rows)
        part, within = divmod(epoch, together)
        if self._orders is None or self._orders[0] != part:
            ordered = np.tile(np.arange(self.rows), (together, 1))
            name = f"order {self.visit}"
            self._orders = (
                part,
                self.draws.each(name, lambda rng: rng.permuted(ordered, axis=1), part),
            )
        return self._orders[1][:, within]

    def advance(self, module: Any, until: int) -> int:
        batches: Any = [None]
        if self.batch_size < self.rows:
            batches = self.order(module.position).split(self.batch_size, 1)
        # Lightning's wrapper counts a step but costs more than a small one; it gets the last.
        wrapped = module.position + 1 == until
        for rows in batches:
            optimizer = module.optimizers() if wrapped and rows is batches[-1] else module.optimizer
            # A short last batch keeps the full batch's weight per sample.
            optimizer.step(partial(module.gradients, rows, 1 / min(self.batch_size, self.rows)))
        if isinstance(self.scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            self.scheduler.step(float(module.gradients(None, 1 / self.rows)))
        elif self.scheduler:
            self.scheduler.step()
        return int(module.position + 1)

    def state_dict(self) -> dict[str, Any]:
        return dict(self.scheduler.state_dict()) if self.scheduler else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.scheduler:
            self.scheduler.load_state_dict(state)


def minibatch(values: Tensor, rows: Tensor | None) -> Tensor:
    """Each trial's own (T, b) rows of contiguous (T, n, ·) values; all of them for None."""
    if rows is None:
        return values
    trials, count, _ = values.shape
    if trials > 1:
        rows = rows + torch.arange(0, trials * count, count, device=rows.device)[:, None]
    return values.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, (trials, -1))
