"""The user's own table."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from ddtorch.data.base import Data, Problem
from ddtorch.data.tables.content import Content, Request, load
from ddtorch.data.tables.encoding import expanded
from ddtorch.data.tables.scaling import scaling, standardised
from ddtorch.draws import Draws
from ddtorch.ids import corrections
from ddtorch.linalg.columns import Columns
from ddtorch.settings import require, setting

Names = str | tuple[str, ...] | None


def _listed(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names or ()


@lru_cache(maxsize=2)
def _load(request: Request, path: Path, test_path: Path | None, stamps: object) -> Content:
    """`stamps` is there to make the cache miss once a file has changed."""
    return load(request, path, test_path)


@dataclass(frozen=True, kw_only=True)
class Table(Data):
    """A file of rows: delimited text, Excel, Parquet, NumPy, ARFF or LIBSVM.

    Text columns become one-hot categories, and inputs are standardised on the training rows.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "houses.csv")
    ...     _ = path.write_text("area,town,price\\n50,Lund,1.5\\n70,Ystad,1.9\\n90,Lund,2.8\\n")
    ...     print(Table(path=path, target="price").account())
    Read houses.csv: kept 3 of 3 rows.
      target: price (numbers)
      numbers: area
      categories: town (2)
    """

    fitted_to_sample: ClassVar[bool] = True

    n: int | None = setting(None, "training rows; null takes all but the test rows", least=2)
    path: str | None = setting(None, "the file", identity=False)
    target: Names = setting(None, "the column to predict, or a list; -1 is the last")
    task: Literal["auto", "regression", "classification"] = setting("auto", "what the target is")
    drop: Names = setting(None, "columns to leave out")
    categories: Names = setting(None, "columns to treat as categories whatever they hold")
    missing: Literal["refuse", "drop", "fill"] = setting(
        "refuse", "drop rows with gaps, or fill gaps with the training mean"
    )
    gap_marks: Names = setting(None, "more cells that mean a gap, such as unknown or -999")
    repeats: Literal["once", "keep"] = setting("once", "count copies of a row once, or keep all")
    standardise: bool = setting(True, "centre and scale the inputs on the training rows")
    test_path: str | None = setting(None, "a separate test file", identity=False)
    test_share: float = setting(0.2, "share held out without a test file", above=0, most=0.9)
    header: bool | None = setting(None, "whether the first row holds names; null looks")
    decimal: Literal["auto", "point", "comma"] = setting("auto", "the decimal mark")
    sheet: str | None = setting(None, "the sheet of a workbook")
    encoding: str | None = setting(None, "if not UTF-8, UTF-16 or Windows-1252")

    @cached_property
    def content(self) -> Content:
        require(self.path, "data=table needs data.path=FILE and data.target=COLUMN.")
        paths = [Path(path).expanduser() for path in (self.path, self.test_path) if path]
        for path in paths:
            require(path.is_file(), f"{path} is not a file. Check data.path and data.test_path.")
        stamps = tuple(
            (path.stat().st_mtime_ns, path.stat().st_size, path.resolve()) for path in paths
        )
        request = Request(
            target=_listed(self.target),
            drop=_listed(self.drop),
            categories=_listed(self.categories),
            gap_marks=_listed(self.gap_marks),
            task=self.task,
            missing=self.missing,
            repeats=self.repeats,
            header=self.header,
            decimal={"point": ".", "comma": ","}.get(self.decimal),
            sheet=self.sheet,
            encoding=self.encoding,
        )
        return _load(request, paths[0], paths[1] if self.test_path else None, stamps)

    def account(self) -> str:
        """What was read: the rows kept and dropped, and each column's kind."""
        return "\n".join(self.content.account)

    @property
    def rows_left_out(self) -> int:
        return self.content.rows_left_out

    def own_identity(self) -> dict[str, Any]:
        content = self.content
        identity = {**super().own_identity(), "data.content": content.fingerprint}
        if content.copies_left_out or corrections.may_be_scaled_otherwise(
            content.rows, content.inputs, self.samples()
        ):
            identity[corrections.ADJUSTED] = True
        return identity

    @property
    def inputs(self) -> int:
        return sum(len(column.get("categories", [0])) for column in self.content.inputs)

    @property
    def outputs(self) -> int:
        return len(self.content.encoding["classes"] or self.content.targets)

    @property
    def has_classes(self) -> bool:
        return self.content.encoding["classes"] is not None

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
        inputs = expanded(train[:, :count], content.inputs)
        encoding = content.encoding | scaling(inputs, standardise=self.standardise)

        def tensors(raw: np.ndarray, rows: np.ndarray) -> Any:
            targets = expanded(rows[:, count:], content.targets)
            return draws.tensor(standardised(raw, encoding)[None]), draws.tensor(
                targets[None].copy()
            )

        def draw_test() -> Any:
            return tensors(expanded(test[:, :count], content.inputs), test)

        standard, targets = tensors(inputs, train)
        shuffled = None if self.has_classes else lambda: targets[:, rng.permutation(n)]
        labels = self.relabel(draws, targets, shuffled)
        return Problem(self, draws, Columns.of(standard), labels, draw_test, None, encoding)
