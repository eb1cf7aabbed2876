"""A fitted model on disk, with its preprocessing: tensors and plain values only."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ddtorch import migrations, models
from ddtorch.arrays import as_matrix
from ddtorch.data.tables.encoding import encode_rows
from ddtorch.errors import DamagedFile
from ddtorch.experiment import Point
from ddtorch.files import load_tensors, on_cpu, save_tensors
from ddtorch.ids import corrections
from ddtorch.lazy import torch
from ddtorch.models.base import Model, State
from ddtorch.settings import Options, require, schema
from ddtorch.store.folder import own_file, remove_own

if TYPE_CHECKING:
    from ddtorch.nn import Net


def _path(out: Path, point: str) -> Path:
    return out / "models" / f"{point}.pt"


def save_model(point: Point, encoding: dict[str, Any], state: State, out: Path) -> None:
    """Write `models/ID.pt`: the fitted weights in `state`, and how raw rows become its inputs."""
    content = {
        "revision": corrections.REVISION,
        "settings": point.identity,
        "inputs": point.source.inputs,
        "shape": list(point.source.input_shape),
        "encoding": encoding,
        "state": on_cpu(state),
    }
    save_tensors(content, _path(out, point.id))


def has_model(out: Path, point: str, revision: int) -> bool:
    """Whether a point's model is saved, undamaged, and no older than its row of this revision."""
    try:
        saved = migrations.model(load_tensors(_path(out, point)))
    except (FileNotFoundError, DamagedFile):
        return False
    return bool(saved["revision"] >= revision)


def make_current(out: Path, point: str) -> bool:
    """Make a point's model the one that `load_model(out)` opens, and say whether it has one.

    If it has none, an earlier run's model must not pass for it. That stays in `models/`.
    """
    if not _path(out, point).exists():
        remove_own(out / "model.pt")
        return False
    with own_file(out / "model.pt") as scratch:
        shutil.copyfile(_path(out, point), scratch)
    return True


def _check_shape(trained: Sequence[int] | None, given: Sequence[int]) -> None:
    """Rows are flat, or have the training rows' shape. Axes of length 1 move no number."""
    axes = [size for size in given if size != 1]
    if trained is not None and len(axes) > 1:
        require(
            axes == [size for size in trained if size != 1],
            f"Each row has shape {tuple(given)}, but the model was trained on {tuple(trained)}. "
            "Give rows of that shape, or flattened in its order.",
        )


def _check_batch(trained: Sequence[int] | None, module: Net, arguments: tuple[Any, ...]) -> None:
    for rows in arguments[:1]:
        _check_shape(trained, rows.shape[1:])


@dataclass(frozen=True, repr=False)
class FittedModel:
    """Predicts from raw rows: a DataFrame, records, a table's path, or an array in column order.

    `load_model` returns it. `settings` has the keys of the run that made it.

    >>> import tempfile
    >>> from ddtorch import data, solvers, sweep
    >>> line = data.Gaussian(dim=2, coefficients=[2, 3], noise_var=0)
    >>> with tempfile.TemporaryDirectory() as out:
    ...     _ = sweep(data=line, solver=solvers.Exact(), out=out)
    ...     fitted = load_model(out)
    >>> fitted.predict([[1, 1], [0, 2]]).round(6)
    array([5., 6.])
    """

    model: Model
    settings: dict[str, Any]
    inputs: int
    encoding: dict[str, Any]
    state: State
    shape: Sequence[int] | None = None  # of one training row, if it is known

    def __repr__(self) -> str:
        width = f"width={self.settings['width']}, " if self.model.has_width else ""
        return f"FittedModel({self.model.label()}, {width}ridge={self.settings['ridge']})"

    @cached_property
    def module(self) -> Net:
        """The fitted Lightning module. It takes the same inputs as the one from `ddtorch.build`."""
        from ddtorch.nn import Ensemble

        first, *others = (self.model.restore(state, self.inputs) for state in self._members)
        module = Ensemble([first, *others]) if others else first
        module.register_forward_pre_hook(partial(_check_batch, self.shape))
        return module

    @property
    def _members(self) -> list[State]:
        """An ensemble's states, or the only one."""
        return list(self.state["ensemble"].values()) if "ensemble" in self.state else [self.state]

    def _encoded(self, rows: Any) -> torch.Tensor:
        if "columns" not in self.encoding:
            if np.ndim(rows) > 2:  # images, say
                _check_shape(self.shape, np.shape(rows)[1:])
                rows = (rows if hasattr(rows, "reshape") else np.array(rows)).reshape(len(rows), -1)
            matrix = as_matrix("rows", rows, vector=self.inputs == 1, device="cpu")
            require(
                matrix.shape[1] == self.inputs,
                f"rows has {matrix.shape[1]} columns; the model takes {self.inputs}.",
            )
            scaled: torch.Tensor = matrix / self.encoding.get("divisor", 1)
            return scaled
        return torch.as_tensor(encode_rows(rows, self.encoding))

    def scores(self, rows: Any) -> np.ndarray:
        """(rows, outputs) float64 values: the targets, or a score for each of `classes`."""
        inputs = self._encoded(rows)
        return torch.stack([self.model.predict(s, inputs) for s in self._members]).mean(0).numpy()

    @property
    def classes(self) -> list[Any] | None:
        return self.encoding.get("classes")

    def predict(self, rows: Any) -> np.ndarray:
        """A class label or a value for each row; (rows, outputs) values for several targets."""
        scores = self.scores(rows)
        if self.classes:
            return np.asarray(np.array(self.classes)[scores.argmax(1)])
        return scores[:, 0] if scores.shape[1] == 1 else scores

    __call__ = predict


def _as_trained(model: Model, stored: dict[str, Any], path: Path) -> Model:
    """The user's model, with the keys that it leaves at their defaults as they were in training.

    Functions and other objects are the user's to give, since the file holds only their names.
    """
    changes: dict[str, Any] = {}
    for name, key in schema(type(model)).items():
        given, trained = getattr(model, name), stored.get(name)
        if isinstance(given, Options) and isinstance(trained, dict):
            changes[name] = {k: v for k, v in trained.items() if isinstance(v, Real)} | given
        elif given is key.default and isinstance(trained, Real | str):
            # Text in place of a null may be just the name of an object.
            if isinstance(trained, Real) or isinstance(given, str):
                changes[name] = trained
        elif isinstance(trained, Real):
            require(
                given == trained, f"{path} was trained with model.{name}={trained}, not {given}."
            )
    return replace(model, **changes)


def load_model(out: str | os.PathLike[str], model: Model | None = None) -> FittedModel:
    """Open `out/model.pt`, or a file from `out/models/`.

    The file never names code to import. If your own model class or network made it, pass that
    as `model`, for example `MLP(network=make_net)`. Its numbers and flags come from the file.
    """
    path = Path(out).expanduser()
    path = path / "model.pt" if path.is_dir() else path
    require(
        path.is_file(),
        f"{path} does not exist. A single run saves a model, and so does a sweep with loo=true.",
    )
    saved = load_tensors(path)
    require("state" in saved, f"{path} is a training checkpoint, not a finished model.")
    saved = migrations.model(saved)
    settings = saved["settings"]
    stored = {k.removeprefix("model."): v for k, v in settings.items() if k.startswith("model.")}
    if model is None:
        public = (getattr(models, name) for name in models.__all__)
        kinds = {kind.label(): kind for kind in public if issubclass(kind, Model)}
        require(
            settings["model"] in kinds and not settings.get("model.network"),
            f"{path} was made by your own code. Pass that model: load_model(out, model=…).",
        )
        model = kinds[settings["model"]](**stored)
    else:
        model = _as_trained(model, stored, path)
    parts = (saved[name] for name in ("inputs", "encoding", "state", "shape"))
    return FittedModel(model, settings, *parts)
