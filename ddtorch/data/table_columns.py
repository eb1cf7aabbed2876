"""Deciding what a table's columns hold, and encoding them as a model's inputs."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ddtorch.data.table_files import folded
from ddtorch.errors import InputError
from ddtorch.lazy import pd
from ddtorch.settings import require

MAX_CATEGORIES = 200
_MISSING = ["", "na", "n/a", "nan", "null", "#n/a"]
# Amounts with a sign, a currency or a unit, and dates, count too: they are no categories.
_NUMBER_LIKE = r"[^a-z]*\d[^a-z]*|[^a-z]*\d\s?[a-zµμ°/]{1,3}\d?|[-+]?[\d.,]+e[-+]?\d+"


def find_columns(frame: pd.DataFrame, names: Sequence[str], key: str) -> list[str]:
    """The columns that `names` mean, whatever their case; X also means X[0], X[1], …."""
    known = {folded(column): column for column in frame.columns}
    found = []
    for name in map(folded, names):
        part = re.compile(re.escape(name) + r"\[\d+\]")
        matches = (
            [known[name]] if name in known else [c for k, c in known.items() if part.fullmatch(k)]
        )
        if not matches:
            near = difflib.get_close_matches(name, known, 1)
            listed = ", ".join(map(repr, frame.columns[:12])) + ", …" * (frame.shape[1] > 12)
            hint = (
                f"Did you mean {known[near[0]]!r}?" if near else f"Its columns are {listed:.300}."
            )
            raise InputError(f"{key}: the table has no column {name!r}. {hint}")
        found += matches
    return list(dict.fromkeys(found))


def _is_numeric(column: pd.Series) -> bool:
    return bool(column.dtype.kind in "iuf")


def _spelling(cell: Any) -> str:
    return folded(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def as_text(column: pd.Series) -> pd.Series:
    """Folded text, with empty cells missing."""
    spellings = {cell: _spelling(cell) or None for cell in column.dropna().unique()}
    return column.astype(object).map(spellings).astype("str")


def holds_numbers(column: pd.Series) -> bool:
    """Whether at least half of the cells look like numbers, so that a word is a mistake."""
    if _is_numeric(column):
        return True
    text = as_text(column).dropna()
    text = text[~text.isin(_MISSING)]
    return bool(text.empty or text.str.fullmatch(_NUMBER_LIKE).mean() >= 0.5)


def as_numbers(column: pd.Series, decimal: str) -> pd.Series:
    """Float64 values, with NaN where one is missing."""
    if _is_numeric(column):
        values = column.astype("float64")
        wrong = np.isinf(values)
    else:
        typed = column.map(
            lambda cell: isinstance(cell, float | int) and not isinstance(cell, bool)
        )
        text = as_text(column.mask(typed.astype(bool))).str.replace("−", "-")
        text = text.mask(text.isin(_MISSING))
        group = "[, '’]" if decimal == "." else "[. '’]"
        grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{decimal}]\d*)?")
        text = text.mask(grouped, text.str.replace(group, "", regex=True))
        if decimal == ",":
            text = text.str.replace(".", "?").str.replace(",", ".")
        values = pd.to_numeric(
            text.astype(object).mask(typed.astype(bool), column), errors="coerce"
        )
        values = values.astype("float64")
        wrong = text.notna() & ~np.isfinite(values)
    if wrong.any():
        row = wrong.idxmax()
        raise InputError(
            f"Column {column.name!r} holds numbers, "
            f"but row {row} has {str(column[row])!r:.40}. Correct "
            "it, or set data.decimal, or name the column in data.categories or data.drop."
        )
    return values


def categories_of(text: pd.Series, *, declared: bool) -> list[str]:
    found = sorted(text.dropna().unique())
    identifies = len(found) > MAX_CATEGORIES or len(found) > max(20, len(text) / 2)
    require(
        declared or not identifies,
        f"Column {text.name!r} has {len(found)} different values in {len(text)} rows, like an "
        "identifier or a date. Name it in data.drop, or in data.categories to keep it.",
    )
    return found


def typed(frame: pd.DataFrame, columns: Sequence[dict[str, Any]], decimal: str) -> pd.DataFrame:
    """The described columns as floats: numbers, or category codes with −1 for an unseen one."""
    result = {}
    for column in columns:
        (name,) = (
            find_columns(frame, [column["name"]], "Missing column")
            if column["name"] not in frame
            else (column["name"],)
        )
        if "categories" in column:
            text = as_text(frame[name])
            codes = pd.Index(column["categories"]).get_indexer(text)
            result[column["name"]] = pd.Series(codes, frame.index, "float64").mask(text.isna())
        else:
            result[column["name"]] = as_numbers(frame[name], decimal)
    return pd.DataFrame(result, index=frame.index)


def refuse_missing(frame: pd.DataFrame, mend: str) -> None:
    gaps = frame.isna()
    if gaps.any(axis=None):
        row = gaps.any(axis=1).idxmax()
        raise InputError(
            f"Row {row} has no value in column {gaps.loc[row].idxmax()!r} "
            f"({gaps.sum(axis=None)} missing in all). {mend}"
        )


def expanded(values: np.ndarray, columns: Sequence[dict[str, Any]]) -> np.ndarray:
    """`typed` values with each category column one-hot; missing values stay NaN."""
    if not any("categories" in column for column in columns):
        return values
    parts = []
    for column, part in zip(columns, values.T[..., None], strict=True):
        if "categories" in column:
            part = np.where(np.isnan(part), np.nan, part == np.arange(len(column["categories"])))
        parts.append(part)
    return np.hstack(parts)


def scaling(rows: np.ndarray) -> dict[str, list[float]]:
    """Each input's mean and standard deviation; a constant input is left unscaled."""
    frame = pd.DataFrame(rows, copy=False)
    deviation = frame.std(ddof=0).where(frame.max() > frame.min(), 1.0)
    return {"mean": frame.mean().fillna(0).tolist(), "scale": deviation.tolist()}


def standardised(rows: np.ndarray, encoding: dict[str, Any]) -> np.ndarray:
    """Missing values become the training mean."""
    result = (rows - np.array(encoding["mean"])) / np.array(encoding["scale"])
    return np.asarray(np.nan_to_num(result, copy=False))
