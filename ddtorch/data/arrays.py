"""The user's own data in memory: arrays, a torch Dataset or a Lightning DataModule."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

from ddtorch.data.base import Data, Problem
from ddtorch.data.batches import as_batch
from ddtorch.draws import Draws
from ddtorch.errors import InputError
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.settings import Array, require, setting

MAX_BYTES = 2**34  # read from a Dataset, which may be endless
_ARRAYS = ("x", "y", "x_test", "y_test")


class Samples(Array):
    """A private copy of an array with one entry for each sample, known by its content."""

    def __init__(self, name: str, source: Any) -> None:
        require(not np.ma.is_masked(source), f"{name} has masked values. Fill or drop them.")
        try:
            values = np.array(source.numpy(force=True) if hasattr(source, "detach") else source)
            if values.dtype.kind == "O":
                is_text = name.startswith("y") and all(isinstance(v, str) for v in values.flat)
                values = values.astype(str if is_text else float)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be a dense array of numbers: {error}") from error
        kinds = "biufU" if name.startswith("y") else "biuf"
        require(values.dtype.kind in kinds, f"{name} must hold real numbers, not {values.dtype}.")
        require(values.ndim and values.size, f"{name} has shape {values.shape}, and so no rows.")
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            place = tuple(np.argwhere(~np.isfinite(values))[0].tolist())
            raise InputError(f"{name} has {values[place]} at {list(place)}.")
        self.values = np.ascontiguousarray(values)
        content = hashlib.sha256(self.values.data).hexdigest()[:16]
        self.label = f"{values.dtype}({'x'.join(map(str, values.shape))})#{content}"


def _positional(meaning: str) -> Any:
    return field(default=None, kw_only=False, metadata={"help": meaning, "identity": False})


@dataclass(frozen=True, kw_only=True)
class Arrays(Data):
    """Data in memory, as NumPy arrays or tensors. It is used as it is, with no standardising.

    `x` is (rows, …) with inputs of any shape. `y` is (rows,) or (rows, outputs); a vector of
    integers or of text holds classes. Without `x_test` and `y_test`, each trial holds out its
    own `test_share` of the rows.

    >>> import numpy as np
    >>> x = np.random.default_rng(0).standard_normal((50, 2, 3))
    >>> data = Arrays(x, x.sum((1, 2)))
    >>> data.samples(), data.inputs, data.outputs
    (40, 6, 1)
    """

    x: Any = _positional("training inputs")
    y: Any = _positional("training targets")
    x_test: Any = _positional("test inputs")
    y_test: Any = _positional("test targets")
    n: int | None = setting(None, "training rows; null takes all but the test rows", least=1)
    task: Literal["auto", "regression", "classification"] = setting("auto", "what the target is")
    test_share: float = setting(0.2, "share held out without a test set", above=0, most=0.9)

    def validate(self) -> None:
        require(self.x is not None and self.y is not None, "Arrays needs x and y.")
        require((self.x_test is None) == (self.y_test is None), "Give both x_test and y_test.")
        for name in _ARRAYS:
            if (value := getattr(self, name)) is not None and not isinstance(value, Samples):
                object.__setattr__(self, name, Samples(name, value))
        shapes = {name: each.values.shape for name in _ARRAYS if (each := getattr(self, name))}
        require(
            len(shapes["y"]) <= 2, f"y has shape {shapes['y']}; give (rows,) or (rows, outputs)."
        )
        for x, y in [("x", "y"), ("x_test", "y_test")][: len(shapes) // 2]:
            rows = shapes[x][0], shapes[y][0]
            require(rows[0] == rows[1], f"{x} has {rows[0]} rows but {y} has {rows[1]}.")
        for name in "xy" if self.x_test else "":
            train, test = shapes[name][1:], shapes[f"{name}_test"][1:]
            require(train == test, f"A row of {name} has shape {train}, of {name}_test {test}.")
        if self.classes and self.y_test:
            unseen = np.setdiff1d(self.y_test.values, self.classes).tolist()
            require(not unseen, f"y_test has the classes {unseen[:5]}, which y lacks.")

    def own_identity(self) -> dict[str, Any]:
        content = hashlib.sha256(repr([getattr(self, name) for name in _ARRAYS]).encode())
        return {**super().own_identity(), "data.content": content.hexdigest()[:16]}

    @cached_property
    def classes(self) -> list[Any] | None:
        y = self.y.values
        is_text, is_vector = y.dtype.kind == "U", y.size == len(y)
        if self.task == "regression" or (self.task == "auto" and not is_vector):
            require(not is_text, "y holds text, so it must be one class for each row.")
            return None
        if self.task == "auto" and y.dtype.kind == "f":
            return None
        require(is_vector, "task=classification needs one class for each row in y.")
        classes: list[Any] = np.unique(y).tolist()
        require(
            self.task != "auto" or is_text or len(classes) <= max(20, len(y) / 5),
            f"y has {len(classes)} whole values in {len(y)} rows, which may be classes or amounts. "
            "Set task to classification or regression.",
        )
        return classes

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.x.values.shape[1:]) or (1,)

    @property
    def inputs(self) -> int:
        return math.prod(self.input_shape)

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.classes else math.prod(self.y.values.shape[1:])

    @property
    def has_classes(self) -> bool:
        return self.classes is not None

    @property
    def test_rows(self) -> int:
        held_out = max(1, round(self.test_share * len(self.x.values)))
        return len(self.x_test.values) if self.x_test else held_out

    @property
    def pool_rows(self) -> int:
        return len(self.x.values) - (0 if self.x_test else self.test_rows)

    def samples(self, task: int = 0) -> int:
        return self.n or self.pool_rows

    def check(self, tasks: int) -> None:
        require(tasks == 1, "Data of your own has one task. Remove tasks.")
        require(self.pool_rows, "x has no row left to train on.")
        require(
            self.samples() <= self.pool_rows,
            f"data.n={self.n} is more than the {self.pool_rows} training rows.",
        )

    def sample(self, draws: Draws) -> Problem:
        def tensors(x: np.ndarray, y: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
            shape = (*x.shape[:2], -1)
            y = y.reshape(shape) == np.array(self.classes) if self.classes else y.reshape(shape)
            return draws.tensor(x.reshape(shape).astype(float)), draws.tensor(y.astype(float))

        def draw_test() -> tuple[torch.Tensor, torch.Tensor]:
            if self.x_test:
                return tensors(self.x_test.values[None], self.y_test.values[None])
            return tensors(x[order[:, self.pool_rows :]], y[order[:, self.pool_rows :]])

        def redraw() -> torch.Tensor:
            others = draws.each("redrawn", lambda rng: rng.integers(self.pool_rows, size=n))
            rows = np.take_along_axis(order, others.cpu().numpy(), 1)
            return tensors(x[rows], y[rows])[1]

        x, y, n = self.x.values, self.y.values, self.samples()
        order = np.stack([rng.permutation(len(x)) for rng in draws.generators("train")])
        inputs, targets = tensors(x[order[:, :n]], y[order[:, :n]])
        labels = self.relabel(draws, targets, None if self.classes else redraw)
        encoding = {"classes": self.classes}
        return Problem(self, draws, Columns.of(inputs), labels, draw_test, None, encoding)


def _read(batches: Iterable[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """Every row of a loader, in one pass."""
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


def _every_row(
    loader: Any, prepared: Callable[[Any], Any] = lambda batch: batch
) -> tuple[torch.Tensor, torch.Tensor]:
    """A DataLoader that shuffles or drops its last batch would give other rows each time."""
    utils = torch.utils.data
    samplers = utils.RandomSampler, utils.SequentialSampler
    if (
        isinstance(loader, utils.DataLoader)
        and loader.batch_size
        and type(loader.sampler) in samplers
    ):
        loader = utils.DataLoader(loader.dataset, loader.batch_size, collate_fn=loader.collate_fn)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # for random splits and transforms
            return _read(map(prepared, loader))
    except (RuntimeError, TypeError) as error:
        raise InputError(f"The data cannot be read in batches of (x, y): {error}") from error


def as_data(value: Any, **options: Any) -> Data:
    """A torch `Dataset` or a `LightningDataModule` as `Arrays` with these options.

    It is read once, so a random transform is drawn once. A DataModule is scored on its test
    loader, or else on its validation loader.
    """
    if isinstance(value, Data):
        return value
    if isinstance(value, torch.utils.data.Dataset):
        x, y = _every_row(torch.utils.data.DataLoader(value, 256))
        return Arrays(x=x, y=y, **options)
    require(
        hasattr(value, "train_dataloader") and not isinstance(value, type),
        f"data must be a ddtorch.data.Data, a torch Dataset or a LightningDataModule, "
        f"not {value!r:.80}.",
    )
    from lightning import LightningDataModule

    def has(method: str) -> bool:
        own = getattr(value, method)
        return getattr(own, "__func__", own) is not getattr(LightningDataModule, method)

    def prepared(batch: Any) -> Any:
        """As a Trainer would hand it to a step, on the CPU."""
        batch = value.on_before_batch_transfer(batch, 0)
        batch = value.transfer_batch_to_device(batch, torch.device("cpu"), 0)
        return value.on_after_batch_transfer(batch, 0)

    def read(loader: Callable[[], Any], stage: str) -> tuple[torch.Tensor, torch.Tensor]:
        # Batch hooks often ask their Trainer whether it is training.
        stages = ("training", "validating", "testing", "predicting", "sanity_checking")
        flags = {name: name == stage for name in stages} | {"evaluating": stage != "training"}
        batches, before = loader(), value.trainer
        value.trainer = SimpleNamespace(**flags, current_epoch=0)
        try:
            return _every_row(batches, prepared)
        finally:
            value.trainer = before

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        value.prepare_data()
        value.setup("fit")
        arrays = [*read(value.train_dataloader, "training")]
        if has("test_dataloader"):
            value.setup("test")
            arrays += read(value.test_dataloader, "testing")
        elif has("val_dataloader"):
            arrays += read(value.val_dataloader, "validating")
    options.update(zip(_ARRAYS, arrays, strict=False))
    return Arrays(**options)
