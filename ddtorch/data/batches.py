"""Minibatches of tensors in memory, in an order that a resumed run repeats."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ddtorch.data.augment import Augmentation
from ddtorch.draws import Draws
from ddtorch.errors import InputError
from ddtorch.lazy import torch

Batch = tuple["torch.Tensor", "torch.Tensor"]
_ORDER_ENTRIES = 4096  # several short epochs share one random stream


def as_batch(batch: Any) -> Batch:
    """Refuse all but a pair of tensors with the same number of rows."""
    is_pair = isinstance(batch, tuple | list) and len(batch) == 2
    if not (is_pair and all(torch.is_tensor(part) and part.ndim for part in batch)):
        parts = batch if isinstance(batch, tuple | list) else [batch]
        kinds = ", ".join(type(part).__name__ for part in parts[:5])
        # A Trainer reads a list of batches as so many loaders, and zips their rows.
        hint = " Wrap a list of batches in DataLoader(batches, batch_size=None)."
        raise InputError(
            f"A batch must be (x, y), two tensors of rows. This one holds: {kinds}."
            + hint * isinstance(parts[0] if parts else None, tuple | list)
        )
    x, y = batch
    if len(x) != len(y):
        raise InputError(f"A batch has {len(x)} rows in x but {len(y)} in y.")
    return x, y


def inputs_of(batch: Any) -> torch.Tensor:
    """The x of a batch to predict on, which need not have targets."""
    x = batch[0] if isinstance(batch, tuple | list) and batch else batch
    if not isinstance(x, torch.Tensor):
        raise InputError(
            f"A batch to predict on must be x or (x, y). This one holds: {type(x).__name__}."
        )
    return x


class Shuffles:
    """The order of the rows in each epoch: a function of the seed, the trial and the epoch alone.

    `visit` tells apart the stages of a task sequence. If a sample has several rows (`rows_each`),
    they stay together.
    """

    def __init__(self, draws: Draws, samples: int, visit: int = 0, rows_each: int = 1) -> None:
        self.draws, self.samples, self.visit = draws, samples, visit
        self.rows, self.rows_each = samples * rows_each, rows_each
        self._drawn: tuple[int, torch.Tensor] | None = None

    def order(self, epoch: int) -> torch.Tensor:
        """(trials, rows): a permutation for each trial."""
        together = max(1, _ORDER_ENTRIES // self.samples)
        part, within = divmod(epoch, together)
        if self._drawn is None or self._drawn[0] != part:
            ordered = np.tile(np.arange(self.samples), (together, 1))
            name = f"order {self.visit}"
            orders = self.draws.each(name, lambda rng: rng.permuted(ordered, axis=1), part)
            if self.rows_each > 1:
                own = torch.arange(self.rows_each, device=orders.device)
                orders = (orders[..., None] * self.rows_each + own).flatten(2)
            self._drawn = part, orders
        return self._drawn[1][:, within]

    def batches(self, epoch: int, size: int) -> list[torch.Tensor] | list[None]:
        """Each minibatch's (trials, size) rows. A full batch is None, as it needs no shuffle."""
        return list(self.order(epoch).split(size, 1)) if size < self.rows else [None]


def minibatch(values: torch.Tensor, rows: torch.Tensor | None) -> torch.Tensor:
    """Each trial's own (trials, size) rows of contiguous (trials, samples, ·) values."""
    if rows is None:
        return values
    trials, count, _ = values.shape
    if trials > 1:
        rows = rows + torch.arange(0, trials * count, count, device=rows.device)[:, None]
    return values.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, (trials, -1))


@dataclass(frozen=True)
class Held:
    """Inputs and targets in memory. Called with some row numbers, it gives that batch."""

    x: torch.Tensor
    y: torch.Tensor

    def __call__(self, rows: torch.Tensor | slice) -> Batch:
        return self.x[rows], self.y[rows]


@dataclass(frozen=True)
class HeldPixels(Held):
    """Images that are kept as they were stored, in bytes. Only a batch is turned into floats."""

    brightest: int
    dtype: torch.dtype

    def __call__(self, rows: torch.Tensor | slice) -> Batch:
        return self.x[rows].to(self.dtype) / self.brightest, self.y[rows]


class Batches:
    """Stands in for a DataLoader, whose collation of single rows costs more than a small step.

    `take` makes the (x, y) of some of the `rows` row numbers. With `shuffles`, each pass follows
    the order of the epoch last given to `set_epoch`, which a Trainer calls, and so does the
    `augmentation`. `share` is a process's rank and the number of processes, each of which gets its
    part of every batch.
    """

    batch_sampler = None  # Lightning reads it beside `sampler`
    fresh: Callable[[int], Held] | None = None  # gives each epoch a `take` of its own

    def __init__(
        self,
        take: Callable[[torch.Tensor | slice], Batch],
        rows: int,
        size: int,
        shuffles: Shuffles | None = None,
        augmentation: Augmentation | None = None,
        share: tuple[int, int] = (0, 1),
    ) -> None:
        self.take, self.rows, self.size, self.shuffles = take, rows, size, shuffles
        self.augmentation, self.share, self.epoch = augmentation, share, 0

    @property
    def sampler(self) -> Batches:
        """Where Lightning looks for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return -(-self.rows // self.size)

    def __iter__(self) -> Iterator[Batch]:
        rank, ranks = self.share
        order = self.shuffles.order(self.epoch)[0] if self.shuffles and len(self) > 1 else None
        augmentation, moves = self.augmentation, None
        if augmentation and self.shuffles:
            moves = augmentation.moves(self.shuffles.draws, self.rows, self.epoch)[0]
        take = self.fresh(self.epoch) if self.fresh else self.take
        for low in range(0, self.rows, self.size):
            own = slice(low + rank, min(low + self.size, self.rows), ranks)
            rows = own if order is None else order[own]
            x, y = take(rows)
            yield (
                (augmentation.apply(x, moves[rows]) if augmentation and moves is not None else x),
                y,
            )
