"""The user's own table."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from ddtorch.data import table_columns as cells
from ddtorch.data.base import Data, Problem
from ddtorch.data.table_files import read_table
from ddtorch.draws import Draws
from ddtorch.errors import InputError
from ddtorch.lazy import pd
from ddtorch.linalg.columns import Columns
from ddtorch.settings import require, setting

Names = str | tuple[str, ...] | None


def _listed(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names or ()


@dataclass(frozen=True)
class _Content:
    """Typed rows: the input columns, then the target columns."""

    rows: np.ndarray
    test_rows: np.ndarray | None
    inputs: list[dict[str, Any]]
    targets: list[dict[str, Any]]
    classes: list[Any] | None
    decimal: str
    fingerprint: str


@dataclass(frozen=True, kw_only=True)
class Table(Data):
    """A CSV, TSV, Parquet, xlsx or NPZ file, standardised on the training rows."""

    fitted_to_sample: ClassVar[bool] = True

    n: int | None = setting(None, "training rows; null takes all but the test rows", least=2)
    path: str | None = setting(None, "the file", identity=False)
    target: Names = setting(None, "the column to predict, or a list of them")
    task: Literal["auto", "regression", "classification"] = setting("auto", "what the target is")
    drop: Names = setting(None, "columns to leave out")
    categories: Names = setting(None, "columns to treat as categories whatever they hold")
    missing: Literal["refuse", "drop", "fill"] = setting(
        "refuse", "drop rows with gaps, or fill gaps with the training mean"
    )
    test_path: str | None = setting(None, "a separate test file", identity=False)
    test_share: float = setting(0.2, "share held out without a test file", above=0, most=0.9)
    decimal: Literal["auto", "point", "comma"] = setting("auto", "the decimal mark")
    sheet: str | None = setting(None, "the sheet of a workbook")
    encoding: str | None = setting(None, "if not UTF-8, UTF-16 or Windows-1252")

    @cached_property
    def content(self) -> _Content:
        require(
            self.path and self.target, "data=table needs data.path=FILE and data.target=COLUMN."
        )
        paths = [Path(path).expanduser() for path in (self.path, self.test_path) if path]
        for path in paths:
            require(path.is_file(), f"{path} is not a file. Check data.path and data.test_path.")
        stamps = tuple(
            (path.stat().st_mtime_ns, path.stat().st_size, path.resolve()) for path in paths
        )
        return _load(replace(self, n=None, label_noise=0.0, test_share=0.2), stamps)

    def own_identity(self) -> dict[str, Any]:
        return {**super().own_identity(), "data.content": self.content.fingerprint}

    @property
    def inputs(self) -> int:
        return sum(len(column.get("categories", [0])) for column in self.content.inputs)

    @property
    def outputs(self) -> int:
        return len(self.content.classes or self.content.targets)

    @property
    def has_classes(self) -> bool:
        return self.content.classes is not None

    @property
    def test_rows(self) -> int:
        separate = self.content.test_rows
        return (
            max(1, round(self.test_share * len(self.content.rows)))
            if separate is None
            else len(separate)
        )

    @property
    def pool_rows(self) -> int:
        return len(self.content.rows) - (0 if self.test_path else self.test_rows)

    def samples(self, task: int = 0) -> int:
        return self.n or self.pool_rows

    def check(self, tasks: int) -> None:
        require(tasks == 1, "data=table has one task. Remove tasks.")
        available = self.pool_rows
        require(
            available >= 3,
            f"{self.path} leaves {max(available, 0)} training rows; at least 3 are needed.",
        )
        require(
            self.samples() <= available,
            f"data.n={self.n} is more than the {available} training rows.",
        )

    def sample(self, draws: Draws) -> Problem:
        content, n, count = self.content, self.samples(), len(self.content.inputs)
        (rng,) = draws.generators("train")
        order = rng.permutation(len(content.rows))
        train = content.rows[order[:n]]
        test = (
            content.rows[order[self.pool_rows :]]
            if content.test_rows is None
            else content.test_rows
        )
        inputs = cells.expanded(train[:, :count], content.inputs)
        encoding = {
            "columns": content.inputs,
            "classes": content.classes,
            "decimal": content.decimal,
            "fill": self.missing == "fill",
            **cells.scaling(inputs),
        }

        def tensors(raw: np.ndarray, rows: np.ndarray) -> Any:
            targets = cells.expanded(rows[:, count:], content.targets)
            return draws.tensor(cells.standardised(raw, encoding)[None]), draws.tensor(
                targets[None].copy()
            )

        def draw_test() -> Any:
            return tensors(cells.expanded(test[:, :count], content.inputs), test)

        standard, targets = tensors(inputs, train)
        shuffled = None if content.classes else lambda: targets[:, rng.permutation(n)]
        labels = self.relabel(draws, targets, shuffled)
        return Problem(self, draws, Columns.of(standard), labels, draw_test, None, encoding)


def _is_classification(table: Table, column: pd.Series, decimal: str) -> bool:
    if table.task != "auto":
        return table.task == "classification"
    if not cells.holds_numbers(column):
        return True
    values = cells.as_numbers(column, decimal).dropna()
    count = values.nunique()
    require(
        count <= 2 or count > min(20, len(values) / 3) or (values % 1).any(),
        f"The target {column.name!r} has {count} whole values, which may be classes or amounts. "
        "Set data.task=classification or data.task=regression.",
    )
    return bool(count == 2)


def _class_names(column: pd.Series, categories: list[str]) -> list[Any]:
    """Each class as the file first spells it, or as a number."""
    first = column.groupby(cells.as_text(column)).first()
    names = [first[category] for category in categories]
    if column.dtype.kind == "f" and not (column.dropna() % 1).any():
        return [int(name) for name in names]
    return [name.item() if isinstance(name, np.generic) else str(name).strip() for name in names]


@lru_cache(maxsize=2)
def _load(table: Table, stamps: tuple[tuple[int, int, Path], ...]) -> _Content:
    mark = {"point": ".", "comma": ","}.get(table.decimal)
    wanted = _listed(table.target)
    files = [read_table(path, wanted, mark, table.sheet, table.encoding) for _, _, path in stamps]
    frame, decimal = files[0]
    names = cells.find_columns(frame, wanted, "data.target")
    dropped = cells.find_columns(frame, _listed(table.drop), "data.drop")
    declared = cells.find_columns(frame, _listed(table.categories), "data.categories")

    def described(name: str, is_category: bool) -> dict[str, Any]:
        if not is_category:
            return {"name": name}
        text = cells.as_text(frame[name])
        forced = name in declared or (name in names and table.task == "classification")
        return {"name": name, "categories": cells.categories_of(text, declared=forced)}

    inputs = [
        described(name, name in declared or not cells.holds_numbers(frame[name]))
        for name in frame.columns
        if name not in names and name not in dropped
    ]
    require(inputs, f"{table.path} has no column left to predict from.")
    one = len(names) == 1
    require(one or table.task != "classification", "data.task=classification takes one target.")
    classifies = one and (
        names[0] in declared or _is_classification(table, frame[names[0]], decimal)
    )
    targets = [described(name, classifies) for name in names]
    classes = _class_names(frame[names[0]], targets[0]["categories"]) if classifies else None

    arrays = []
    for (_, _, path), (source, own_decimal) in zip(stamps, files, strict=True):
        try:
            values = cells.typed(source, inputs + targets, own_decimal)
            if table.missing == "refuse":
                cells.refuse_missing(values, "Set data.missing=drop or data.missing=fill.")
        except InputError as error:
            raise InputError(f"{path.name}: {error}") from error
        arrays.append(values.dropna(subset=names if table.missing == "fill" else None).to_numpy())
        require(len(arrays[-1]), f"Every row of {path.name} has a missing value.")
    content = hashlib.sha256(repr([inputs, targets]).encode())
    for array in arrays:
        content.update(np.ascontiguousarray(array).data)
    test = arrays[1] if table.test_path else None
    return _Content(arrays[0], test, inputs, targets, classes, decimal, content.hexdigest()[:12])
