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
from ddtorch.data.loaders import Reader, readers_of
from ddtorch.draws import Draws
from ddtorch.errors import InputError
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.settings import Array, require, setting

ARRAYS = ("x", "y", "x_test", "y_test", "x_val", "y_val")
_NAMING_ROWS = 64  # of a Dataset that is read in part; they stand for it in the id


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
    random: Reader | None  # its rows, if a transform is random
    is_whole: bool  # or else only as many rows were read as `n` needs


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

    def _check_classes(self, name: str) -> None:
        if self.classes and (held_out := getattr(self, name)):
            unseen = np.setdiff1d(held_out.values, self.classes).tolist()
            require(not unseen, f"{name} has the classes {unseen[:5]}, which y lacks.")

    def own_identity(self) -> dict[str, Any]:
        content = [getattr(self, name) for name in ARRAYS[:4]]
        weights = self._weights
        if self.reading and not self.reading.is_whole:  # alike for every n
            content[:2] = (Samples("y", each.values[:_NAMING_ROWS]) for each in content[:2])
            weights = None if weights is None else weights[:_NAMING_ROWS]
        if weights is not None:
            content.append(Samples("weights", weights))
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

    @property
    def _weights(self) -> np.ndarray | None:
        return self.reading.weights if self.reading else None

    @property
    def nested_in_rows(self) -> bool:
        return super().nested_in_rows and self._weights is None

    @property
    def is_redrawn(self) -> bool:
        return self._weights is not None or bool(self.reading and self.reading.random)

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
        own = {"data.val_content": _digest([self.x_val, self.y_val])} if self.x_val else {}
        return super().validation_identity() | own

    def _tensors(self, draws: Draws, x: np.ndarray, y: np.ndarray) -> Batch:
        """From (trials, rows, …) values to flat inputs, and targets with classes one-hot."""
        shape = (*x.shape[:2], -1)
        y = y.reshape(shape) == np.array(self.classes) if self.classes else y.reshape(shape)
        return draws.tensor(x.reshape(shape).astype(float)), draws.tensor(y.astype(float))

    def _order(self, draws: Draws) -> np.ndarray:
        """(trials, rows): first the training rows, then the spare ones, then any test rows."""
        generators = replace(draws, member=0).generators("train")
        return np.stack([rng.permutation(len(self.x.values)) for rng in generators])

    def _relabelled(self, draws: Draws, targets: torch.Tensor) -> torch.Tensor:
        def redraw() -> torch.Tensor:
            count, y = targets.shape[1], self.y.values
            others = draws.each("redrawn", lambda rng: rng.integers(self.pool_rows, size=count))
            rows = np.take_along_axis(self._order(draws), others.cpu().numpy(), 1)
            return draws.tensor(y[rows].reshape(targets.shape).astype(float))

        return self.relabel(draws, targets, None if self.classes else redraw)

    def rows_after(self, draws: Draws, count: int) -> Batch:
        """The user's own validation rows, if there are any."""
        if self.x_val:
            own = self.x_val.values[None, :count], self.y_val.values[None, :count]
            inputs, targets = self._tensors(draws, *own)
            return inputs, self._relabelled(draws, targets.expand(len(draws.trials), -1, -1))
        rows = self._order(draws)[:, : self.samples() + count]
        inputs, targets = self._tensors(draws, self.x.values[rows], self.y.values[rows])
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
            held_out = order[:, self.pool_rows :]
            return self._tensors(draws, self.x.values[held_out], self.y.values[held_out])

        order, n, part = self._order(draws), self.samples(), 0 if epoch is None else 1 + epoch
        rows, generators = order[:, :n], draws.generators("reading", part)
        if epoch is not None and self.reading.random:  # a network has one trial at a time
            fresh = self.reading.random.read(rows[0], int(generators[0].integers(2**32)))
            x, y = (values.numpy(force=True)[None] for values in fresh)
        else:
            x, y = self.x.values[rows], self.y.values[rows]
        inputs, targets = self._tensors(draws, x, y)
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
    random. Of a Dataset that is too large to hold, only the rows for `n` are read.
    """
    if isinstance(value, Data):
        return value
    readers, needed = readers_of(value), options.get("n")
    if needed:  # with the validation rows, and any test rows that are held out of them
        needed += options.get("n_val") or math.ceil(needed / 4)
        share = options.get("test_share", Arrays.test_share) * ("test" not in readers)
        needed = max(math.ceil(needed / (1 - share)) + 1, _NAMING_ROWS)
    train = readers["train"].within_limit(needed)
    arrays: dict[str, Any] = dict(zip("xy", train.read(), strict=True))
    for split in readers.keys() - {"train"}:
        arrays[f"x_{split}"], arrays[f"y_{split}"] = readers[split].within_limit(None).read()
    reading = Reading(
        train.weights, train if train.is_random() else None, train is readers["train"]
    )
    return Arrays(**options, **arrays, reading=reading)
