"""Turning cells into a model's inputs, in the same way for training, testing and predicting."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ddtorch.data.tables.cells import QUOTED, as_name, as_numbers, as_text
from ddtorch.data.tables.columns import Column, find_columns, misfit
from ddtorch.data.tables.dates import as_days
from ddtorch.data.tables.files import flattened, read_table
from ddtorch.data.tables.layout import Hints, Sheet
from ddtorch.data.tables.scaling import standardised
from ddtorch.errors import InputError
from ddtorch.lazy import pd
from ddtorch.settings import require

UNSEEN = -1  # the code of a category that the training file does not have
_LOST_BY_PANDAS = {"na", "n/a", "nan", "null", "<na>", "#n/a", "none"}  # `read_csv` gives NaN


def _codes(text: pd.Series, categories: Sequence[str], decimal: str) -> pd.Series:
    """Each cell's place among `categories`, by spelling or else by value: 1234 finds 01234."""
    codes = pd.Series(pd.Index(categories).get_indexer(text), text.index, "float64")
    unseen = text[text.notna() & (codes == UNSEEN)]
    if len(unseen):

        def values(cells: pd.Series) -> pd.Series:
            unquoted = cells.str.replace(QUOTED, r"\1", regex=True)
            return pd.to_numeric(unquoted.str.replace(decimal, "."), errors="coerce")

        known = values(pd.Series(categories, dtype="str")).dropna()
        twice = values(unseen).isin(known[known.duplicated()])
        if twice.any():
            raise InputError(
                f"Row {twice.idxmax()} has {unseen[twice].iloc[0]!r} in column {text.name!r}, "
                "where several categories have that value. Spell it as the training file does."
            )
        places = pd.Series(known.index, known.to_numpy())[~known.duplicated().to_numpy()]
        codes[unseen.index] = values(unseen).map(places).fillna(UNSEEN)
    return codes.mask(text.isna())


def aligned(sheet: Sheet, names: Sequence[str], in_training: Sequence[str]) -> pd.DataFrame:
    """The columns `names` of a test file, or of rows to predict from.

    Without a header they go by position: it has the columns `in_training`, or just `names`.
    """
    frame = sheet.frame
    if not sheet.has_header:
        whole = len(in_training) == frame.shape[1]
        require(
            whole or frame.shape[1] == len(names),
            f"rows has {frame.shape[1]} columns; the model takes {len(names)}: "
            f"{', '.join(names):.300}.",
        )
        wanted = set(names)
        in_order = [name for name in in_training or names if name in wanted]
        frame = frame.set_axis(in_training if whole else in_order, axis=1)
    if sheet.is_sparse and all(name.isdigit() or name in frame for name in names):
        return frame.reindex(columns=names, fill_value=0.0)
    found = find_columns(list(frame.columns), names, "Missing column")
    require(frame.columns.is_unique, "Two of the columns have the same name.")
    require(len(found) == len(names), f"The model takes the columns {', '.join(names):.300}.")
    return frame[found].set_axis(names, axis=1)


def _quantities(
    cells: pd.Series, column: Column, decimal: str, gap_marks: Sequence[str]
) -> tuple[pd.Series, pd.Series]:
    """The values of a column of numbers, amounts or dates, and which cells do not fit it."""
    if "dates" in column:
        return as_days(cells, column["dates"], gap_marks)
    values, wrong = as_numbers(cells, decimal, gap_marks, column.get("unit", ""))
    if "unit" in column and wrong.any():  # a spreadsheet formats amounts apart from other numbers
        other = as_numbers(cells, "," if decimal == "." else ".", gap_marks, column["unit"])
        values, wrong = (values, wrong) if other[1].any() else other
    if "largest_bare" in column:
        wrong |= (values.abs() > column["largest_bare"]) & ~cells.astype("str").str.contains("%")
    return values, wrong


def typed(
    frame: pd.DataFrame, columns: Sequence[Column], decimal: str, gap_marks: Sequence[str]
) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """The columns as floats, and for each column that has them, the cells that are no numbers.

    A category becomes its code, and a gap NaN.
    """
    kinds = dict(zip(frame.columns, frame.dtypes, strict=True))
    values, wrong = np.empty((len(frame), len(columns))), {}
    # Plain columns that are numbers already go in one step, since a table may have thousands.
    ready = np.array([len(c) == 1 and kinds[c["name"]].kind in "iuf" for c in columns])
    names = np.array([column["name"] for column in columns], object)
    values[:, ready] = frame[names[ready]].to_numpy("float64", na_value=np.nan)
    ready[ready] = ~np.isinf(values[:, ready]).any(0) & (not gap_marks)
    for position in np.flatnonzero(~ready).tolist():
        column, cells = columns[position], frame[names[position]]
        if "categories" in column:
            known = set(column["categories"])
            marks = [m for m in (*gap_marks, *column.get("gap_marks", ())) if m not in known]
            values[:, position] = _codes(as_text(cells, marks), column["categories"], decimal)
        else:
            values[:, position], unread = _quantities(cells, column, decimal, gap_marks)
            if unread.any():
                wrong[column["name"]] = unread
    return pd.DataFrame(values, frame.index, names, copy=False), wrong


def expanded(values: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """`typed` values with each category column one-hot; gaps stay NaN."""
    if not any("categories" in column for column in columns):
        return values
    parts = []
    for column, part in zip(columns, values.T[..., None], strict=True):
        if "categories" in column:
            part = np.where(np.isnan(part), np.nan, part == np.arange(len(column["categories"])))
        parts.append(part)
    return np.hstack(parts)


def _read_like_training(path: Path, encoding: Mapping[str, Any]) -> Sheet:
    columns = encoding["columns"]
    hints = Hints(
        names=[column["name"] for column in columns],
        categories=[column["name"] for column in columns if "categories" in column],
        usual_header=encoding.get("header", True),
        usual_decimal=encoding["decimal"],
        usual_sheet=encoding.get("sheet") or "",
    )
    if named := encoding.get("text_encoding"):
        is_wide = "\0" in "a".encode(named).decode("latin-1")  # its bytes also pass for UTF-8
        hints = replace(hints, encodings=(named,) if is_wide else ("utf-8", named))
    return read_table(path, hints)


def _in_memory(rows: Any, encoding: Mapping[str, Any]) -> Sheet:
    single = isinstance(rows, dict) and all(np.ndim(value) == 0 for value in rows.values())
    frame = flattened(pd.DataFrame([rows] if single else rows)).infer_objects()
    has_header = list(frame.columns) != list(range(frame.shape[1]))
    frame.columns = [as_name(name) for name in frame.columns]
    return Sheet(frame, encoding["decimal"], has_header)


def _refuse_lost_categories(frame: pd.DataFrame, columns: Sequence[Column]) -> None:
    for column in columns:
        lost = _LOST_BY_PANDAS.intersection(column.get("categories", ()))
        if lost and (gaps := frame[column["name"]].isna()).any():
            raise InputError(
                f"Row {gaps.idxmax()} has NaN in column {column['name']!r}, which may be its "
                f"category {min(lost).upper()!r}: pandas reads that as missing. Pass the file's "
                "path, or read it with keep_default_na=False. For a real gap, give ''."
            )


def encode_rows(rows: Any, encoding: Mapping[str, Any]) -> np.ndarray:
    """A fitted model's (rows, inputs) float64 matrix for raw rows.

    `rows` is a table's path, a DataFrame, records, or an array in column order. `encoding` is
    what `Table.sample` recorded; keys that earlier models lack have defaults.
    """
    columns, is_path = encoding["columns"], isinstance(rows, str | os.PathLike)
    sheet = (
        _read_like_training(Path(rows).expanduser(), encoding)
        if is_path
        else _in_memory(rows, encoding)
    )
    frame = aligned(sheet, [c["name"] for c in columns], encoding.get("file_columns", ()))
    if not is_path:
        _refuse_lost_categories(frame, columns)
    values, wrong = typed(frame, columns, sheet.decimal, encoding.get("gap_marks", ()))
    for column in columns:
        if (name := column["name"]) in wrong:
            raise InputError(misfit(frame[name], wrong[name], column))
    gaps = values.isna()
    if not encoding["fill"] and gaps.any(axis=None):
        row = gaps.any(axis=1).idxmax()
        raise InputError(
            f"Row {row} has no value in column {gaps.loc[row].idxmax()!r}. "
            "Fill it in, or train with data.missing=fill."
        )
    return standardised(expanded(values.to_numpy(), columns), encoding)
