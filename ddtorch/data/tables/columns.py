"""Deciding what each column holds, and asking in one message about all that is left open."""

from __future__ import annotations

import difflib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ddtorch.data.tables import dates
from ddtorch.data.tables.cells import (
    GAP_MARKS,
    QUOTED,
    as_numbers,
    as_text,
    folded,
    is_number,
    is_numeric,
    unit_of,
)
from ddtorch.data.tables.layout import position_of
from ddtorch.errors import InputError
from ddtorch.lazy import pd

# {"name": …}, with "categories", or a "unit", or the order of its "dates", if it has one of them.
# It is plain so that a saved model can hold it.
Column = dict[str, Any]

MAX_CATEGORIES = 200
_FEW = 20  # different values that may be labels, though they look like numbers
_MOST_QUESTIONS = 30
# Amounts with a sign, a currency or a unit, and dates, count too: they are no categories.
_NUMBER_LIKE = r"[^a-z]*\d[^a-z]*|[^a-z]*\d\s?[a-zµμ°/]{1,3}\d?|[-+]?[\d.,]+e[-+]?\d+"
# <=50K, 35+, 5more, 18-25 and 2nd.
_LABEL = re.compile(
    r"[<>≤≥]=? ?\D?\d.*|\D?[\d.,]+\w? ?(\+|more|plus).*"
    r"|\D?[\d.,]+\w? ?(-|–|to) ?\D?[\d.,]+[ a-z%]*|\d+(st|nd|rd|th)"
)
# 1BR, 4WD and 2 bed.
_COUNT_AND_WORD = re.compile(r"\d+ ?[^\W\d].*")
_FEWEST_NUMBERED, _LONG_COUNT = 10, 100  # rows
_NEARLY_ALL = 0.95
_YEARS = (1500, 2200)
_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?id|id[\W_].*)|.*[a-z]I[Dd]")
_COUNTER = re.compile(r"(.*[\W_])?(index|idx|row|no|nr|num|number|obs|case|record|serial)\.?|#")


def find_columns(
    columns: Sequence[str], names: Sequence[str], key: str, *, by_position: bool = False
) -> list[str]:
    """The columns that `names` mean, whatever their case; X also means X[0], X[1], ….

    With `by_position`, a number that is no column's name counts from 0, or back from -1.
    """
    known = {folded(column): column for column in columns}
    found = []
    for name in map(folded, names):
        if name in known:
            found.append(known[name])
        elif by_position and (position := position_of(name, len(columns))) is not None:
            found.append(columns[position])
        elif parts := [known[k] for k in known if re.fullmatch(re.escape(name) + r"\[\d+\]", k)]:
            found += parts
        else:
            near = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {known[near[0]]!r}?" if near else listing(columns)
            raise InputError(f"{key}: the table has no column {name!r}. {hint}")
    return list(dict.fromkeys(found))


def listing(columns: Sequence[str]) -> str:
    """A sentence that names the first columns and the last."""
    shown = [f"{name!r:.60}" for name in (*columns[:11], *columns[11:][-1:])]
    if len(columns) > len(shown):
        shown.insert(-1, "…")
    return f"Its columns are {', '.join(shown)}."


@dataclass
class Questions:
    """All that the user must decide about a file, and the keys that would settle it.

    `keys` starts as the lists already given, since a list on the command line replaces them.
    """

    given: dict[str, Sequence[str]] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    keys: dict[str, str | list[str]] = field(default_factory=dict)

    def ask(self, line: str, **keys: str | list[str]) -> None:
        self.lines.append(line)
        for key, value in keys.items():
            before = self.keys.get(key, self.given.get(key, ()))
            self.keys[key] = value if isinstance(value, str) else [*before, *value]

    def raise_any(self, file: str) -> None:
        if not self.lines:
            return
        lines = self.lines[:_MOST_QUESTIONS]
        if more := len(self.lines) - len(lines):
            lines.append(f"… and {more} more.")
        if len(lines) > 1:
            lines = [f"{len(self.lines)} things need a decision.", *(f"- {x}" for x in lines)]
        if self.keys:
            lines.append(f"Add: {shlex.join(_argument(*pair) for pair in self.keys.items())}")
        raise InputError(f"{file}: " + "\n".join(lines))


def _argument(key: str, value: str | list[str]) -> str:
    if isinstance(value, str):
        return f"data.{key}={value}"
    items = list(dict.fromkeys(value))
    if re.search(r"""[,'"]""", "".join(items)):
        items = ['"' + item.replace('"', '\\"').replace("${", "\\${") + '"' for item in items]
    return f"data.{key}=[{','.join(items)}]"


def holds_numbers(column: pd.Series, gap_marks: Sequence[str]) -> bool:
    """Whether a column is meant as numbers, so that a word in it is a mistake.

    It is if at least half of its cells look like numbers, unless it is a few labels that recur,
    such as 1, 2 and 3+, or 1BR and Studio, or '1' and '-1'.
    """
    if is_numeric(column):
        return True
    if column.dtype == "category":
        return False
    counts = as_text(column, (*GAP_MARKS, *gap_marks)).value_counts()
    if counts.empty:
        return True
    words = [text for text in counts.index if not is_number(text)]
    labels = sum(_LABEL.fullmatch(text) is not None for text in words)
    fractions = any(is_number(text) and not text.isdigit() for text in counts.index)
    are_few = len(counts) <= min(_FEW, counts.sum() / 2)
    if are_few and labels and 2 * labels >= len(words) and not fractions:
        return False
    if are_few and counts.index.str.fullmatch(r"['‘][-+]?\d+['’]").all():
        return False
    if unit := unit_of(column, gap_marks):
        read = [as_numbers(column, mark, gap_marks, unit)[0].count() for mark in ".,"]
        if 2 * max(read) >= counts.sum():
            return True
    if are_few and not fractions and _are_counts_with_words(counts):
        return False
    unquoted = counts.index.str.replace(QUOTED, r"\1", regex=True)
    return bool(2 * counts[unquoted.str.fullmatch(_NUMBER_LIKE)].sum() >= counts.sum())


def _are_counts_with_words(counts: pd.Series) -> bool:
    """Whether most cells are like 1BR or Studio. 2 m2 and 3 m2 alone are measurements."""
    counted = [text for text in counts.index if _COUNT_AND_WORD.fullmatch(text)]
    named = [text for text in counts.index if text[0].isalpha()]
    are_measured = not named and all(re.match(r"\d+ ", text) for text in counted)
    is_exponent = any(map(is_number, counted))  # 1e5
    return not (are_measured or is_exponent) and 2 * counts[counted + named].sum() > counts.sum()


def as_quantity(
    column: pd.Series, decimal: str, gap_marks: Sequence[str], order: str | None
) -> Column | None:
    """The description of a column of numbers, amounts or dates. None says that it has labels.

    `order` is the user's, for dates that prove none.
    """
    plain: Column = {"name": column.name}
    if is_numeric(column):
        return plain
    has_numbers = holds_numbers(column, gap_marks)
    if column.dtype != "category" and dates.holds_dates(column, gap_marks, or_months=has_numbers):
        orders = dates.possible_orders(column, gap_marks)
        return plain | {"dates": orders[0] if len(orders) == 1 else order}
    if not has_numbers:
        return None
    unit = unit_of(column, gap_marks)
    if unit == "%":  # a later 27.9 without its sign is not taken for 2,790%
        largest = as_numbers(column, decimal, gap_marks, unit)[0].abs().max()
        return plain | {"unit": unit, "largest_bare": max(1.0, float(largest))}
    return plain | {"unit": unit} if unit else plain


def numbers_rows(frame: pd.DataFrame, name: str) -> bool:
    """Whether a column counts the rows, or is named as an id and has a whole number for each.

    A few of its cells may be empty or mistyped.
    """
    column = frame[name]
    if not is_numeric(column) or len(column) < _FEWEST_NUMBERED:
        return False
    values = column.to_numpy("float64", na_value=np.nan)
    places = np.flatnonzero(np.isfinite(values))
    values = values[places]
    if len(values) < _NEARLY_ALL * len(column) or (values % 1).any():
        return False
    is_dense = np.ptp(values) < 2 * len(values)
    if _IDENTIFIER.fullmatch(name) or (is_dense and _COUNTER.fullmatch(folded(name))):
        distinct = column[~frame.duplicated()]  # a row may have been copied with its number
        return bool(distinct.nunique() >= max(_NEARLY_ALL * len(distinct), _FEWEST_NUMBERED))
    are_years = _YEARS[0] <= values[0] and values[-1] <= _YEARS[1]
    start = np.median(values - places)
    is_count = start in (0, 1) or (len(values) >= _LONG_COUNT and not are_years)
    return bool(is_count and np.mean(values - places == start) >= _NEARLY_ALL)


def categories_of(text: pd.Series, questions: Questions | None, *, is_target: bool) -> list[str]:
    """The sorted categories. Too many raise a question, unless `questions` is None."""
    found = sorted(text.dropna().unique())
    if questions and (len(found) > MAX_CATEGORIES or len(found) > max(_FEW, len(text) / 2)):
        cause = (
            f"Column {text.name!r} has {len(found)} different values in {len(text)} rows, like an "
            "identifier."
        )
        if is_target:
            questions.ask(
                f"{cause} If they are classes, set data.task=classification.", task="classification"
            )
        else:
            questions.ask(f"{cause} Leave it out with data.drop.", drop=[str(text.name)])
        return []
    return found


def is_classification(values: pd.Series, questions: Questions) -> bool:
    """Whether a target of numbers has two values. A few whole values raise a question."""
    values = values.dropna()
    count = values.nunique()
    if 2 < count <= min(_FEW, len(values) / 3) and not (values % 1).any():
        questions.ask(
            f"The target {values.name!r} has {count} whole values, which may be classes or "
            "amounts. Set data.task=classification or data.task=regression.",
            task="classification" if values.max() - values.min() < count else "regression",
        )
    return bool(count == 2)


def class_names(column: pd.Series, categories: Sequence[str]) -> list[Any]:
    """Each class as the file first spells it, or as a number."""
    first = column.astype(object).groupby(as_text(column)).first()
    names = [first[category] for category in categories]
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", category) for category in categories):
        return [int(category) for category in categories]
    return [name if type(name) in (bool, float) else str(name).strip() for name in names]


def misfit(cells: pd.Series, wrong: pd.Series, column: Column) -> str:
    """A sentence on the first of the `wrong` cells, which do not fit their column."""
    row, unit, order = wrong.idxmax(), column.get("unit"), column.get("dates")
    kind = f"amounts in {unit.upper()}" if unit else "numbers"
    if unit == "%":
        kind = "percentages, such as 25% or 0.25"
    if "dates" in column:
        kind = f"dates, {order.replace('_', ' ')}" if order else "dates, such as 2024-12-31"
    return f"Column {column['name']!r} holds {kind}, but row {row} has {str(cells[row])!r:.40}."


def ask_about_words(
    frame: pd.DataFrame,
    column: Column,
    wrong: pd.Series,
    decimal: str,
    questions: Questions,
    *,
    is_target: bool,
) -> None:
    """Ask about a column of numbers whose `wrong` cells are none, with keys that settle it."""
    name, cells = column["name"], frame[column["name"]]
    cause, words = misfit(cells, wrong, column), as_text(cells[wrong]).value_counts()
    is_few = cells.nunique() <= min(_FEW, len(cells) / 3)
    if "dates" in column and not column["dates"]:
        orders = dates.possible_orders(cells, ())
        if len(orders) > 1:
            row = (wrong & ~dates.as_days(cells, orders[0], ())[1]).idxmax()
            likely = dates.likely_order(str(cells[row]), decimal)
            order = likely if likely in orders else orders[0]
            questions.ask(
                f"Column {name!r} has dates such as {str(cells[row])!r:.40} in row {row}, whose "
                f"order is open. Set {' or '.join(f'data.dates={each}' for each in orders)}. "
                "Check the one below, which is a guess.",
                dates=order,
            )
            if (wrong := wrong & dates.as_days(cells, order, ())[1]).any():
                settled = column | {"dates": order}
                ask_about_words(frame, settled, wrong, decimal, questions, is_target=is_target)
            return
    if "dates" not in column and _fits_other_mark(frame, column, decimal):
        mark = "comma" if decimal == "." else "point"
        questions.ask(
            f"{cause} If that is the file's decimal mark, set data.decimal={mark}.", decimal=mark
        )
    elif is_few and words.min() > 2 and not is_target:
        questions.ask(f"{cause} Its few values can be data.categories.", categories=[name])
    elif len(words) <= 3 and not words.index.str.contains(r"\d|^[-+]?inf").any():
        questions.ask(
            f"{cause} Correct it, or name it as a gap in data.gap_marks.",
            gap_marks=list(words.index),
            missing="fill",
        )
    elif not is_target:
        questions.ask(
            f"{cause} Write its cells alike, with no notes, or leave it out with data.drop.",
            drop=[name],
        )
    elif is_few:
        questions.ask(f"{cause} Its few values can be classes.", task="classification")
    else:
        questions.ask(f"{cause} Write its cells alike, with no units or notes.")


def _fits_other_mark(frame: pd.DataFrame, column: Column, decimal: str) -> bool:
    """Whether the other decimal mark reads all of this column, and spoils no other."""
    other = "," if decimal == "." else "."
    if as_numbers(frame[column["name"]], other, unit=column.get("unit", ""))[1].any():
        return False
    return not (frame.select_dtypes("floating") % 1 > 0).any(axis=None)


def ask_about_gaps(gaps: pd.DataFrame, targets: Sequence[str], questions: Questions) -> None:
    """Ask what to do with the cells that `gaps` marks, and say what each answer would cost."""
    counts = gaps.sum()
    rows = gaps.any(axis=1)
    if not rows.any():
        return
    row = rows.idxmax()
    where = ", ".join(f"{count} in {name!r}" for name, count in counts[counts > 0].head(30).items())
    filled = len(gaps) - gaps[[name for name in targets if name in gaps]].any(axis=1).sum()
    questions.ask(
        f"Row {row} has no value in column {gaps.loc[row].idxmax()!r} (gaps: {where}). "
        f"Of the {len(gaps):,} rows, data.missing=fill keeps {filled:,} "
        f"and data.missing=drop keeps {np.sum(~rows):,}.",
        missing="fill",
    )
