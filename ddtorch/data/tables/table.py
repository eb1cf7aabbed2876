"""The user's own table."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from ddtorch.data.base import Data, Problem
from ddtorch.data.tables import copies
from ddtorch.data.tables.content import Content, Request, load
from ddtorch.data.tables.encoding import expanded
from ddtorch.data.tables.scaling import scaling, standardised
from ddtorch.draws import Draws
from ddtorch.ids import corrections
from ddtorch.lazy import torch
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
    numbers: Names = setting(None, "columns to keep as inputs though they number the rows")
    missing: Literal["refuse", "drop", "fill"] = setting(
        "refuse", "drop rows with gaps, or fill gaps with the training mean"
    )
    gap_marks: Names = setting(None, "more cells that mean a gap, such as unknown or -999")
    repeats: Literal["once", "keep"] = setting(
        "once", "a row and its copies are split and left out as one; keep splits them freely"
    )
    standardise: bool = setting(True, "centre and scale the inputs on the training rows")
    test_path: str | None = setting(None, "a separate test file", identity=False)
    test_share: float = setting(0.2, "share held out without a test file", above=0, most=0.9)
    header: bool | None = setting(None, "whether the first row holds names; null looks")
    decimal: Literal["auto", "point", "comma"] = setting("auto", "the decimal mark")
    dates: Literal["auto", "day_first", "month_first", "year_first"] = setting(
        "auto", "the order in dates such as 01/02/03"
    )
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
            numbers=_listed(self.numbers),
            gap_marks=_listed(self.gap_marks),
            task=self.task,
            missing=self.missing,
            repeats=self.repeats,
            header=self.header,
            decimal={"point": ".", "comma": ","}.get(self.decimal),
            dates=None if self.dates == "auto" else self.dates,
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
        if content.has_unlikely_repeats:
            identity[corrections.COPIES_STAY] = True
        if content.has_unlikely_repeats or corrections.may_be_scaled_otherwise(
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

    @cached_property
    def distinct_share(self) -> float:
        return len(np.unique(self.content.originals)) / len(self.content.originals)

    @cached_property
    def _held_out(self) -> dict[int, int]:
        return {} if self.test_path else copies.held_out(self.content.originals, self.test_share)

    @property
    def test_rows(self) -> int:
        if self.content.test_rows is not None:
            return len(self.content.test_rows)
        return sum(size * groups for size, groups in self._held_out.items())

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

    def _split(self, draws: Draws) -> tuple[np.ndarray, dict[str, Any], np.random.Generator]:
        """This trial's order of the rows, its training rows' encoding, and its random stream."""
        content, (rng,) = self.content, draws.generators("train")
        order = copies.shuffled(content.originals, self._held_out, rng)
        train = content.rows[order[: self.samples()], : len(content.inputs)]
        fitted = scaling(expanded(train, content.inputs), standardise=self.standardise)
        return order, content.encoding | fitted, rng

    def _tensors(
        self, draws: Draws, rows: np.ndarray, encoding: dict[str, Any]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        content, count = self.content, len(self.content.inputs)
        inputs = standardised(expanded(rows[:, :count], content.inputs), encoding)
        targets = expanded(rows[:, count:], content.targets)
        return draws.tensor(inputs[None]), draws.tensor(targets[None].copy())

    def _noisy(self, draws: Draws, targets: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        count = targets.shape[1]
        shuffled = None if self.has_classes else lambda: targets[:, rng.permutation(count)]
        return self.relabel(draws, targets, shuffled)

    def sample(self, draws: Draws) -> Problem:
        content, (order, encoding, rng) = self.content, self._split(draws)
        train = order[: self.samples()]

        def draw_test() -> tuple[torch.Tensor, torch.Tensor]:
            held = content.test_rows
            rows = content.rows[order[self.pool_rows :]] if held is None else held
            return self._tensors(draws, rows, encoding)

        inputs, targets = self._tensors(draws, content.rows[train], encoding)
        labels = self._noisy(draws, targets, rng)
        problem = Problem(self, draws, Columns.of(inputs), labels, draw_test, None, encoding)
        return copies.with_copies(problem, content.originals[train])

    def rows_after(self, draws: Draws, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The `count` rows that follow this trial's training rows, scaled and relabelled alike.

        They are (1, count, inputs) and (1, count, outputs). True copies of training or test rows
        are passed over. If that leaves too few, the first of the others come again.
        """
        content, n, (order, encoding, rng) = self.content, self.samples(), self._split(draws)
        require(
            count <= self.pool_rows - n,
            f"{count} more rows are needed, but data.n={n} leaves {self.pool_rows - n}.",
        )
        train, rest = order[:n], order[n : self.pool_rows]
        is_seen = np.isin(content.originals[rest], content.originals[train])
        fresh = rest[~is_seen & ~content.in_test_file[rest]]
        require(
            len(fresh) or not count,
            "Every row after the training rows is a copy of a training or test row. Lower data.n.",
        )
        after = np.resize(fresh, count)
        # Label noise is drawn row by row, so these rows get the draws after the training rows'.
        inputs, targets = self._tensors(draws, content.rows[np.r_[train, after]], encoding)
        return inputs[:, n:].clone(), self._noisy(draws, targets, rng)[:, n:]
