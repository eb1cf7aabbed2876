"""Where the table lies in a grid of cells: its header, its row names and its empty margins."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ddtorch.data.tables.cells import GAP_MARKS, as_name, folded, is_number, is_numeric
from ddtorch.errors import InputError
from ddtorch.lazy import pd
from ddtorch.settings import require

HEAD_ROWS = 200  # inspected for the header and the decimal mark
_TOTALS = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean)\b")
_PANDAS_NAMELESS = "Unnamed: 0"


@dataclass(frozen=True)
class Hints:
    """What is known of a file before it is read. None leaves a matter to the file."""

    names: Sequence[str] = ()  # of columns that it should have, or their positions
    categories: Sequence[str] = ()  # columns whose spelling matters, as that of 01234 does
    header: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    encodings: Sequence[str] = ("utf-8", "cp1252")
    # How the training file was read, which settles what a later file leaves open.
    usual_header: bool | None = None
    usual_decimal: str | None = None
    usual_sheet: str = ""


@dataclass(frozen=True)
class Sheet:
    """A file's cells under their column names, indexed by the row numbers that the user sees."""

    frame: pd.DataFrame
    decimal: str = "."  # the mark in cells that are still text
    has_header: bool = True  # if not, the columns are called 0, 1, …
    skipped_row_names: bool = False
    usual_target: str | None = None  # where the format has one
    is_sparse: bool = False  # a column that the file never mentions is zero


def position_of(name: str, count: int) -> int | None:
    """The column, of `count`, that a name such as 0 or -1 points to."""
    is_position = re.fullmatch(r"-?[0-9]{1,9}", name) and -count <= int(name) < count
    return int(name) % count if is_position else None


def _is_header(first: list[str], below: list[list[str]], hints: Hints) -> bool:
    """Whether a row that holds no known name is a header all the same."""
    above_numbers, recurs = [], []
    for position, cell in enumerate(first[:HEAD_ROWS]):
        column = [row[position] for row in below if position < len(row)]
        column = [each for each in column if each not in ("", *GAP_MARKS)]
        if column and 2 * sum(map(is_number, column)) > len(column):
            above_numbers.append(cell)
        else:
            recurs.append(cell in column)
    if not below:
        return not any(map(is_number, first))
    if not above_numbers:
        return not any(recurs)
    if any(not is_number(cell) and cell not in ("", *GAP_MARKS) for cell in above_numbers):
        return True
    numbers = [cell for cell in above_numbers if cell]
    if any(recurs) or not all(re.fullmatch(r"[0-9]{1,9}", cell) for cell in numbers):
        return False
    steps = set(np.diff([int(cell) for cell in numbers]).tolist())
    if steps == {1} and numbers[0] == "0" and hints.usual_header is not False:
        return True  # as pandas writes columns that have no names
    is_series = len(numbers) > 2 and len(steps) == 1 and min(steps) > 0
    if not is_series and set(numbers) != set(map(folded, hints.names)):
        return False
    require(
        hints.usual_header is not None,
        f"its first row, {', '.join(first):.60}, may be names or values. "
        "Set data.header=true or data.header=false",
    )
    return bool(hints.usual_header)


def find_header(rows: Sequence[Sequence[Any]], hints: Hints) -> tuple[int, bool]:
    """The position of the table's first row, under any titles, and whether it is a header."""
    cells = [["" if pd.isna(cell) else folded(cell) for cell in row] for row in rows]
    filled = [sum(map(bool, row)) for row in cells]
    require(any(filled), "it is empty")
    widest = max(filled)
    usual = int(np.median([count for count in filled if count]))
    first = next(
        number
        for number, (row, count) in enumerate(zip(cells, filled, strict=True))
        if count and _starts_table(row, usual)
    )
    if hints.header is False:
        return first, False
    wanted = {name for name in map(folded, hints.names) if position_of(name, widest) is None}
    for number, row in enumerate(cells):
        # Below the top of the table, a number that equals a name is only a value.
        found = [
            name for name in wanted.intersection(row) if number <= first or not is_number(name)
        ]
        if found and 2 * filled[number] > widest:
            return number, True
    below = [row for row in cells[first + 1 :] if any(row)]
    return first, hints.header or _is_header(cells[first], below, hints)


def _starts_table(row: list[str], usual: int) -> bool:
    """Whether a row is no title: it is about as full as the others, or holds only numbers."""
    filled = [cell for cell in row if cell]
    if filled[0].startswith("#") and len(filled) < usual:
        return False
    numbers = sum(map(is_number, filled))
    return len(filled) >= max(usual - 1, min(usual, 2)) or (
        len(row) >= usual and 2 * numbers > len(filled)
    )


def _names_rows(column: pd.Series) -> bool:
    """Whether a nameless first column is what R or pandas writes there: names, or a count."""
    if column.isna().any() or (is_numeric(column) and (column % 1).any()):
        return False
    return bool(column.is_unique or (is_numeric(column) and (column.diff() == 1).mean() > 0.5))


def _refuse_summary(frame: pd.DataFrame) -> None:
    for name, cell in frame.iloc[-1].items():
        if isinstance(cell, str) and _TOTALS.match(folded(cell)):
            require(
                (frame[name] == cell).sum() > 1 or len(frame) == 1,
                f"its last row, {frame.index[-1]}, is a summary ({cell!r}). Delete it",
            )


def tidied(frame: pd.DataFrame, header: Sequence[Any] | None, decimal: str = ".") -> Sheet:
    """The cells under `header`, without empty rows, empty nameless columns and row names."""
    frame = frame.dropna(how="all")
    require(len(frame), "it has no rows under the header")
    used = np.flatnonzero(frame.notna().any().to_numpy())
    if header is None:
        frame = frame.iloc[:, used[0] : used[-1] + 1]
        frame = frame.set_axis([str(position) for position in range(frame.shape[1])], axis=1)
        _refuse_summary(frame)
        return Sheet(frame, decimal, has_header=False)
    names = ["" if cell == _PANDAS_NAMELESS else as_name(cell) for cell in header]
    # R writes no cell above its row names, so every row is one longer than the header.
    is_longer = used[-1] == len(names) and frame.iloc[:, used[-1]].notna().mean() > 0.5
    if is_longer and all(names) and _names_rows(frame.iloc[:, 0]):
        names.insert(0, "")
    names += [""] * (frame.shape[1] - len(names))
    row_names = not any(names[: used[0] + 1]) and _names_rows(frame.iloc[:, used[0]])
    for position in used[int(row_names) :]:
        if not names[position]:
            raise InputError(
                f"column {position + 1} has no name, but a value in row "
                f"{frame.iloc[:, position].first_valid_index()}. "
                "Name or delete it, or quote separators in cells"
            )
    if row_names:
        _refuse_summary(frame.iloc[:, [used[0]]])
    kept = [position for position, name in enumerate(names) if name]
    frame = frame.iloc[:, kept].set_axis([names[position] for position in kept], axis=1)
    repeated = frame.columns[frame.columns.map(folded).duplicated()]
    require(repeated.empty, f"two columns are called {', '.join(map(repr, repeated[:1]))}")
    _refuse_summary(frame)
    return Sheet(frame, decimal, skipped_row_names=row_names)
