"""The user's own data in memory: arrays, a torch Dataset or a Lightning DataModule."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ddtorch.data.base import Data, Problem
from ddtorch.data.batches import Batch, minibatch
from ddtorch.data.loaders import MAX_BYTES, Reader, distinct, readers_of
from ddtorch.draws import Draws
from ddtorch.errors import InputError
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.settings import Array, require, setting

ARRAYS = ("x", "y", "x_test", "y_test", "x_val", "y_val")
_SAMPLED_ROWS = 1000  # of a Dataset that is too large to hold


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


@dataclass(frozen=True, eq=False)
class Reading:
    """What the arrays do not tell of the loader that they were read from."""

    weights: np.ndarray | None  # of its sampler, if the rows' chances differ
    reader: Reader | None  # if rows have to be read again
    is_random: bool  # whether a transform is
    # If it is too large to hold, `x` and `y` are only the rows at these positions. They name it in
    # the id, and no trial trains on them.
    sampled: np.ndarray | None

    @staticmethod
    def of(reader: Reader) -> Reading:
        is_random, sampled = reader.is_random(), None
        if reader.rows is not None and reader.is_too_large:
            count = max(1, min(_SAMPLED_ROWS, reader.most_rows // 10))
            sampled = distinct(np.random.default_rng(0), len(reader.rows), count)
        is_needed = is_random or sampled is not None
        return Reading(reader.weights, reader if is_needed else None, is_random, sampled)


def _digest(values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _positional(meaning: str) -> Any:
    return field(default=None, kw_only=False, metadata={"help": meaning, "identity": False})


@dataclass(frozen=True, kw_only=True)
class Arrays(Data):
    """Data in memory, as NumPy arrays or tensors. It is used as it is, with no standardising.

    `x` is (rows, …) with inputs of any shape. `y` is (rows,) or (rows, outputs); a vector of
    integers or of text holds classes. Without `x_test` and `y_test`, each trial holds out its
    own `test_share` of the rows. `x_val` and `y_val` are used wherever validation rows are needed.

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
    x_val: Any = _positional("validation inputs")
    y_val: Any = _positional("validation targets")
    reading: Any = setting(None, "", identity=False)  # a `Reading`, which `as_data` fills in
    n: int | None = setting(None, "training rows; null takes all but the test rows", least=1)
    task: Literal["auto", "regression", "classification"] = setting("auto", "what the target is")
    test_share: float = setting(0.2, "share held out without a test set", above=0, most=0.9)

    def validate(self) -> None:
        require(self.x is not None and self.y is not None, "Arrays needs x and y.")
        for x, y in (ARRAYS[2:4], ARRAYS[4:]):
            is_paired = (getattr(self, x) is None) == (getattr(self, y) is None)
            require(is_paired, f"Give both {x} and {y}.")
        for name in ARRAYS:
            if (value := getattr(self, name)) is not None and not isinstance(value, Samples):
                object.__setattr__(self, name, Samples(name, value))
        shapes = {name: each.values.shape for name in ARRAYS if (each := getattr(self, name))}
        require(
            len(shapes["y"]) <= 2, f"y has shape {shapes['y']}; give (rows,) or (rows, outputs)."
        )
        for name, shape in shapes.items():
            inputs, alike = f"x{name[1:]}", shapes[name[0]][1:]
            rows = shapes[inputs][0]
            require(rows == shape[0], f"{inputs} has {rows} rows but {name} has {shape[0]}.")
            require(
                shape[1:] == alike, f"A row of {name[0]} has shape {alike}, of {name} {shape[1:]}."
            )
        self._check_classes("y_test")
        if self.x_val and self.x_val == self.x_test:  # they are test rows, and may choose nothing
            for name in ARRAYS[4:]:
                object.__setattr__(self, name, None)

    def _check_classes(self, name: str) -> None:
        if self.classes and (held_out := getattr(self, name)):
            unseen = np.setdiff1d(held_out.values, self.classes).tolist()
            require(not unseen, f"{name} has the classes {unseen[:5]}, which y lacks.")

    def own_identity(self) -> dict[str, Any]:
        content = [getattr(self, name) for name in ARRAYS[:4]]
        if self._weights is not None:
            content.append(Samples("weights", self._weights))
        if self._is_partial:
            content.append(self.pool_rows)
        return {**super().own_identity(), "data.content": _digest(content)}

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
        if self._is_partial and y.dtype.kind in "iu":  # some may be missing from the sample
            seen = [each.values for each in (self.y, self.y_test, self.y_val) if each]
            last = max(int(values.max()) for values in seen)
            classes = list(range(min(classes[0], 0), last + 1)) if last < 10**5 else classes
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
        if self._is_partial:
            return len(self.reading.reader.rows) - len(self.x.values)
        return len(self.x.values) - (0 if self.x_test else self.test_rows)

    def samples(self, task: int = 0) -> int:
        return self.n or self.pool_rows

    def check(self, tasks: int) -> None:
        require(tasks == 1, "Data of your own has one task. Remove tasks.")
        require(self.pool_rows, "x has no row left to train on.")
        if self._is_partial:
            rows, most = self.samples(), self.reading.reader.most_rows
            require(
                rows <= most,
                f"{rows:,} rows of the data take {rows / most * MAX_BYTES / 2**30:,.0f} GB, above "
                f"the limit of {MAX_BYTES >> 30} GB. Set data.n to read only that many.",
            )
        require(
            self.samples() <= self.pool_rows,
            f"data.n={self.n} is more than the {self.pool_rows} training rows.",
        )

    @property
    def _weights(self) -> np.ndarray | None:
        return self.reading.weights if self.reading else None

    @property
    def _is_partial(self) -> bool:
        return bool(self.reading) and self.reading.sampled is not None

    @property
    def repeats_rows(self) -> bool:
        return self._weights is not None

    @property
    def nested_in_rows(self) -> bool:
        return super().nested_in_rows and not self.repeats_rows

    @property
    def is_redrawn(self) -> bool:
        return self.repeats_rows or bool(self.reading and self.reading.is_random)

    def with_validation(self) -> Data:
        if not self.x_val:
            return super().with_validation()
        self._check_classes("y_val")
        given = len(self.x_val.values)
        require(
            (self.n_val or 0) <= given,
            f"data.n_val={self.n_val} is more than the {given} validation rows.",
        )
        return replace(self, n_val=self.n_val or given)

    def validation_identity(self) -> dict[str, Any]:
        return {"data.val_content": _digest([self.x_val, self.y_val])} if self.x_val else {}

    def _tensors(self, draws: Draws, x: np.ndarray, y: np.ndarray) -> Batch:
        """From (trials, rows, …) values to flat inputs, and targets with classes one-hot."""
        shape = (*x.shape[:2], -1)
        y = y.reshape(shape) == np.array(self.classes) if self.classes else y.reshape(shape)
        return draws.tensor(x.reshape(shape).astype(float)), draws.tensor(y.astype(float))

    def _order(self, draws: Draws) -> np.ndarray:
        """(trials, rows): first the training rows, then the spare ones, then any test rows."""
        generators = replace(draws, member=0).generators("train")
        return np.stack([rng.permutation(len(self.x.values)) for rng in generators])

    def _first_rows(self, draws: Draws, count: int) -> np.ndarray:
        """(trials, count): the positions of the training rows, and then of spare ones."""
        if not self._is_partial:
            return self._order(draws)[:, :count]
        total, taken = len(self.reading.reader.rows), self.reading.sampled
        generators = replace(draws, member=0).generators("train")
        drawn = (distinct(rng, total, count + len(taken)) for rng in generators)
        return np.stack([rows[~np.isin(rows, taken)][:count] for rows in drawn])

    def _at(self, draws: Draws, rows: np.ndarray, seed: int | None = None) -> Batch:
        """The rows at these positions. With a `seed`, their random transforms are drawn anew."""
        if seed is None and not self._is_partial:
            return self._tensors(draws, self.x.values[rows], self.y.values[rows])
        read = zip(*(self.reading.reader.read(own, seed or 0) for own in rows), strict=True)
        x, y = (torch.stack(parts).numpy(force=True) for parts in read)
        require(
            np.isfinite(x).all() and (not self.classes or np.isin(y, self.classes).all()),
            "A row of the Dataset has a NaN, an infinity, or a class that its first rows lack.",
        )
        return self._tensors(draws, x, y)

    def _relabelled(self, draws: Draws, targets: torch.Tensor) -> torch.Tensor:
        def redraw() -> torch.Tensor:
            count, y = targets.shape[1], self.y.values
            pool = min(self.pool_rows, len(y))
            others = draws.each("redrawn", lambda rng: rng.integers(pool, size=count))
            rows = np.take_along_axis(self._order(draws), others.cpu().numpy(), 1)
            return draws.tensor(y[rows].reshape(targets.shape).astype(float))

        return self.relabel(draws, targets, None if self.classes else redraw)

    def rows_after(self, draws: Draws, count: int) -> Batch:
        """The user's own validation rows, if there are any."""
        if self.x_val:
            own = self.x_val.values[None, :count], self.y_val.values[None, :count]
            inputs, targets = self._tensors(draws, *own)
            return inputs, self._relabelled(draws, targets.expand(len(draws.trials), -1, -1))
        inputs, targets = self._at(draws, self._first_rows(draws, self.samples() + count))
        return inputs[:, -count:].clone(), self._relabelled(draws, targets)[:, -count:]

    def sample(self, draws: Draws) -> Problem:
        return self._problem(draws, epoch=None)

    def redrawn(self, draws: Draws, epoch: int) -> Problem:
        return self._problem(draws, epoch)

    def _problem(self, draws: Draws, epoch: int | None) -> Problem:
        """A sampler's weights choose among the training rows only, so none can be a test row."""

        def draw_test() -> Batch:
            if self.x_test:
                return self._tensors(draws, self.x_test.values[None], self.y_test.values[None])
            held_out = self._order(draws)[:, self.pool_rows :]
            return self._tensors(draws, self.x.values[held_out], self.y.values[held_out])

        n, generators = (
            self.samples(),
            draws.generators("reading", 0 if epoch is None else 1 + epoch),
        )
        rows, is_fresh = self._first_rows(draws, n), epoch is not None and self.reading.is_random
        # A network has one trial at a time.
        seed = int(generators[0].integers(2**32)) if is_fresh else None
        inputs, targets = self._at(draws, rows, seed)
        targets = self._relabelled(replace(draws, member=0), targets)
        if (weights := self._weights) is not None:
            chances = weights[rows] / weights[rows].sum(1, keepdims=True)
            picks = [rng.choice(n, n, p=own) for rng, own in zip(generators, chances, strict=True)]
            places = draws.tensor(np.stack(picks))
            inputs, targets = (minibatch(values, places) for values in (inputs, targets))
        encoding = {"classes": self.classes}
        return Problem(self, draws, Columns.of(inputs), targets, draw_test, None, encoding)


def as_data(value: Any, **options: Any) -> Data:
    """A torch `Dataset` or a `LightningDataModule` as `Arrays` with these options.

    Each row is read once, and a network reads its rows again in each epoch if a transform is
    random. Of a Dataset that is too large to hold, each trial reads only its own `n` rows.
    """
    if isinstance(value, Data):
        return value
    readers = readers_of(value)
    train, reading = readers["train"], Reading.of(readers.pop("train"))
    arrays: dict[str, Any] = dict(zip("xy", train.read(reading.sampled), strict=True))
    if reading.sampled is not None:
        arrays |= {"x_test": arrays["x"], "y_test": arrays["y"]}
    for split, reader in readers.items():
        require(
            not reader.is_too_large,
            f"The {split} loader's rows are above the limit of {MAX_BYTES >> 30} GB.",
        )
        arrays[f"x_{split}"], arrays[f"y_{split}"] = reader.read()
    return Arrays(**options, **arrays, reading=reading)
