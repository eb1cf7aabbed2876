"""A Trainer's training batches, for a module that has to see them outside its training steps."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch
from lightning import Trainer
from torch.utils.data import DataLoader, DistributedSampler

from ddtorch.data.batches import Batch, as_batch
from ddtorch.settings import require

_ENOUGH_BATCHES = 1000  # of a stream that may never end


def gathered(trainer: Trainer, batch: Batch) -> Batch:
    """The rows of all the Trainer's processes, in the order of their ranks."""
    if trainer.world_size == 1:
        return batch
    shares: list[Any] = [None] * trainer.world_size
    torch.distributed.all_gather_object(shares, [part.cpu() for part in batch])
    first, second = (torch.cat(parts).to(batch[0].device) for parts in zip(*shares, strict=True))
    return first, second


class TrainingData:
    """Iterating gives each `(x, y)` as a training step would get it: on the device, in the
    Trainer's precision, and after the DataModule's hooks. Under DDP that is this process's share,
    and `reduced` combines what the processes find."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer

    @property
    def loader(self) -> Any:
        self.trainer.fit_loop.setup_data()  # as Lightning's own `estimated_stepping_batches` does
        return self.trainer.train_dataloader

    @property
    def length(self) -> dict[str, int | None]:
        """The Trainer's limits, as a plan's `epochs` and `steps`."""
        limits = {"epochs": self.trainer.max_epochs or 0, "steps": self.trainer.max_steps}
        return {name: limit if limit > 0 else None for name, limit in limits.items()}

    def __iter__(self) -> Iterator[Batch]:
        trainer, loader, module = self.trainer, self.loader, self.trainer.lightning_module
        require(
            not isinstance(loader, Iterator),
            "This module reads its training batches before it trains, and a generator can be "
            "read only once. Give a DataLoader.",
        )
        for batch in islice(() if loader is None else loader, self._most_batches()):
            batch = module._on_before_batch_transfer(trainer.precision_plugin.convert_input(batch))
            yield as_batch(trainer.strategy.batch_to_device(batch))

    def _most_batches(self) -> int | None:
        """A stream that only the Trainer's limits end must not be read to its end."""
        try:
            len(self.loader)
        except (TypeError, NotImplementedError):
            limit, steps = self.trainer.limit_train_batches, self.trainer.max_steps
            if steps > 0 or isinstance(limit, int):
                return max(_ENOUGH_BATCHES, limit if isinstance(limit, int) else 0)
        return None

    @contextmanager
    def reading_ahead(self) -> Iterator[None]:
        """Read before training, and leave the first epoch and the random state as they were."""
        device = self.trainer.strategy.root_device
        with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
            # Persistent workers have one iterator, which the first epoch is already holding.
            fetcher = self.trainer.fit_loop._data_fetcher
            if fetcher is not None and getattr(self.loader, "persistent_workers", False):
                iter(fetcher)

    def reduced(self, value: Any, operation: str = "sum") -> Any:
        """The "sum", "mean" or "max" of a number or tensor over the Trainer's processes."""
        if self.trainer.world_size == 1:
            return value
        strategy, dtype = self.trainer.strategy, None if torch.is_tensor(value) else torch.float64
        values = torch.as_tensor(value, dtype=dtype, device=strategy.root_device)
        return strategy.reduce(values, reduce_op=operation)

    def sizes(self) -> tuple[int, int]:
        """The rows of an epoch and of a full batch, in all the processes together."""
        sizes = [len(y) for _, y in self]
        require(sizes, "There are no training batches.")
        return int(self.reduced(sum(sizes))), int(self.reduced(max(sizes)))

    def first_rows(self, count: int) -> Batch:
        """Up to this many rows, from the first batches whose rows have one shape."""
        batches: list[Batch] = []
        for x, y in self:
            if batches and x.shape[1:] != batches[0][0].shape[1:]:
                break
            batches.append((x, y))
            if sum(len(y) for _, y in batches) >= count:
                break
        x, y = (torch.cat(parts)[:count] for parts in zip(*batches, strict=True))
        return x, y

    def whole(self, batch: Batch) -> Batch:
        """All the training rows, for an optimiser that needs them in every batch.

        Under DDP, every process gets them all, and so takes the same step.
        """
        loader = self.loader
        is_loader = isinstance(loader, DataLoader) and loader.batch_sampler is not None
        is_dealt = is_loader and isinstance(loader.sampler, DistributedSampler)
        if is_dealt or hasattr(loader, "share"):
            batch = gathered(self.trainer, batch)
        rows = len(loader.dataset) if is_loader and hasattr(loader.dataset, "__len__") else None
        if rows and loader.batch_size and not is_dealt and hasattr(loader.sampler, "__len__"):
            rows = len(loader.sampler)  # it may pick a subset
        if is_dealt:  # the sampler deals rows out in turn, and repeats a few so all get as many
            order = torch.arange(len(batch[0])).view(self.trainer.world_size, -1).T.flatten()
            batch = batch[0][order[:rows]], batch[1][order[:rows]]
        batches = self.trainer.num_training_batches
        is_all = len(batch[0]) == rows if rows else batches == 1 or self._repeats(batch)
        require(
            is_all,
            "CoCoA, LeapingGD and Newton need all the rows in each batch. "
            "Set batch_size=len(dataset).",
        )
        return batch

    def _repeats(self, batch: Batch) -> bool:
        """Whether a loader of ready-made batches gives this one in place of its first."""
        if self.trainer.fit_loop.epoch_loop.batch_progress.current.ready <= 1:
            return True
        if isinstance(self.loader, Iterator) or math.isinf(self.trainer.num_training_batches):
            return not isinstance(self.loader, DataLoader) or self.loader.batch_sampler is None
        return all(map(torch.equal, gathered(self.trainer, next(iter(self))), batch))
