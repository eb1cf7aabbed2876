"""Reading the rows of a torch Dataset or DataLoader, as a Trainer would be handed them."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from ddtorch.data.batches import Batch, as_batch
from ddtorch.errors import InputError
from ddtorch.lazy import torch
from ddtorch.settings import require

MAX_BYTES = 2**34  # of inputs held in memory
_PROBED_ROWS = 512  # that are read twice, to see whether a transform is random
_MOST_SHUFFLED = 10**7  # rows
_STAGES = ("training", "validating", "testing", "predicting", "sanity_checking")


@contextmanager
def seeded(seed: int = 0) -> Iterator[None]:
    """Seed the global generators that transforms and splits use, and then put them back."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _joined(batches: Iterable[Any]) -> Batch:
    xs, ys, size = [], [], 0
    for batch in batches:
        x, y = as_batch(batch)
        xs.append(x)
        ys.append(y)
        size += x.nbytes
        require(size <= MAX_BYTES, f"The data is above the limit of {MAX_BYTES >> 30} GB.")
    require(xs, "The data has no rows.")
    shapes = {tuple(x.shape[1:]) for x in xs}
    require(len(shapes) == 1, f"The inputs have several shapes: {sorted(shapes)[:3]}.")
    return torch.cat(xs), torch.cat(ys)


def _sampled(loader: Any) -> tuple[np.ndarray | range, np.ndarray | None]:
    """Each row that a DataLoader can give, once, and their chances if those are not all alike."""
    utils, sampler, everything = torch.utils.data, loader.sampler, range(len(loader.dataset))
    if loader.batch_size and type(sampler) in (utils.RandomSampler, utils.SequentialSampler):
        return everything, None
    if type(sampler) is utils.WeightedRandomSampler:
        weights = sampler.weights.numpy()
        rows, weights = np.flatnonzero(weights), weights[weights > 0]
    else:  # one pass of any other sampler shows its rows, and how often it repeats them
        order = (
            {"sampler": sampler} if loader.batch_size else {"batch_sampler": loader.batch_sampler}
        )
        with seeded():
            drawn = torch.cat(list(utils.DataLoader(everything, **order))).numpy()  # type: ignore[arg-type]
        _, first, counts = np.unique(drawn, return_index=True, return_counts=True)
        rows, weights = drawn[np.sort(first)], counts[np.argsort(first)].astype(float)
    return rows, None if np.ptp(weights) == 0 else weights


@dataclass(frozen=True, eq=False)
class Reader:
    """The rows of one loader. `hooks` is the DataModule that it is of, in the Trainer's `stage`.

    `rows` are the Dataset's indices, or None for a loader that can only be iterated.
    """

    loader: Any
    rows: np.ndarray | range | None
    weights: np.ndarray | None  # the sampler's, for each of `rows`
    hooks: Any = None
    stage: str = "training"

    @staticmethod
    def of(loader: Any, hooks: Any = None, stage: str = "training") -> Reader:
        utils = torch.utils.data
        is_indexed = (
            isinstance(loader, utils.DataLoader)
            and loader.batch_sampler is not None
            and isinstance(loader.dataset, Sized)
            and not isinstance(loader.dataset, utils.IterableDataset)
        )
        rows, weights = _sampled(loader) if is_indexed else (None, None)
        return Reader(loader, rows, weights, hooks, stage)

    def __repr__(self) -> str:
        return f"rows of a {type(self.loader).__name__}"

    @contextmanager
    def _hooked(self) -> Iterator[Callable[[Any], Any]]:
        """Gives what the DataModule does to a batch, on the CPU."""
        module = self.hooks
        if module is None:
            yield lambda batch: batch
            return

        def prepared(batch: Any) -> Any:
            batch = module.on_before_batch_transfer(batch, 0)
            batch = module.transfer_batch_to_device(batch, torch.device("cpu"), 0)
            return module.on_after_batch_transfer(batch, 0)

        # Batch hooks often ask their Trainer whether it is training.
        flags, before = {name: name == self.stage for name in _STAGES}, module.trainer
        module.trainer = SimpleNamespace(**flags, evaluating=not flags["training"], current_epoch=0)
        try:
            yield prepared
        finally:
            module.trainer = before

    def read(self, positions: Iterable[int] | None = None, seed: int = 0) -> Batch:
        """Those of `rows` at these positions, with random transforms drawn from `seed`."""
        loader, utils = self.loader, torch.utils.data
        if self.rows is not None:
            positions = range(len(self.rows)) if positions is None else positions
            order, size = [int(self.rows[each]) for each in positions], loader.batch_size or 256
            loader = utils.DataLoader(
                loader.dataset, size, sampler=order, collate_fn=loader.collate_fn
            )
        try:
            with seeded(seed), self._hooked() as prepared:
                return _joined(map(prepared, loader))
        except (RuntimeError, TypeError) as error:
            raise InputError(f"The data cannot be read in batches of (x, y): {error}") from error

    def is_random(self) -> bool:
        """Whether a row comes out otherwise each time that it is read."""
        if self.rows is None:
            return False
        probed = range(min(len(self.rows), _PROBED_ROWS))
        first, second = (self.read(probed, seed) for seed in (0, 1))
        return not all(map(torch.equal, first, second))

    @cached_property
    def most_rows(self) -> int:
        """How many of its rows fit in memory."""
        return MAX_BYTES // max(self.read(range(1))[0].nbytes, 1)

    @property
    def is_too_large(self) -> bool:
        return self.rows is not None and len(self.rows) > 1 and len(self.rows) > self.most_rows


def readers_of(value: Any) -> dict[str, Reader]:
    """Of a Dataset or a DataModule: "train", and "test" and "val" if it has such loaders.

    A validation loader with no test loader beside it gives the test rows.
    """
    if isinstance(value, torch.utils.data.Dataset):
        return {"train": Reader.of(torch.utils.data.DataLoader(value, 256))}
    require(
        hasattr(value, "train_dataloader") and not isinstance(value, type),
        f"data must be a ddtorch.data.Data, a torch Dataset or a LightningDataModule, "
        f"not {value!r:.80}.",
    )
    from lightning import LightningDataModule

    def has(method: str) -> bool:
        own = getattr(value, method)
        return getattr(own, "__func__", own) is not getattr(LightningDataModule, method)

    # Both stages start from one seed, so that a random split in `setup` is the same split.
    with seeded():
        value.prepare_data()
    with seeded():
        value.setup("fit")
        readers = {"train": Reader.of(value.train_dataloader(), value)}
        if has("val_dataloader"):
            split = "val" if has("test_dataloader") else "test"
            readers[split] = Reader.of(value.val_dataloader(), value, "validating")
    if has("test_dataloader"):
        with seeded():
            value.setup("test")
            readers["test"] = Reader.of(value.test_dataloader(), value, "testing")
    return readers


def distinct(rng: np.random.Generator, total: int, count: int) -> np.ndarray:
    """`count` different numbers below `total`. A smaller count gives the first of them."""
    if total <= _MOST_SHUFFLED:
        return rng.permutation(total)[:count]
    found: dict[int, None] = {}
    while len(found) < count:
        found |= dict.fromkeys(rng.integers(total, size=4096).tolist())
    return np.array(list(found)[:count])
