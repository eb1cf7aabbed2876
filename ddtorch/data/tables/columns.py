"""Deciding what each column holds, and asking in one message about all that is left open."""

from __future__ import annotations

import difflib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ddtorch.data.tables.cells import GAP_MARKS, as_numbers, as_text, folded, is_number, is_numeric
from ddtorch.data.tables.layout import position_of
from ddtorch.errors import InputError
from ddtorch.lazy import pd

# {"name": …}, with "categories" if it has them. It is plain so that a saved model can hold it.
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
_DATE_OR_TIME = re.compile(r"\d+([-/.:])\d+\1\d+.*|\d+:\d\d.*")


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
    such as 1, 2 and 3+.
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
    return bool(2 * counts[counts.index.str.fullmatch(_NUMBER_LIKE)].sum() >= counts.sum())


def categories_of(text: pd.Series, questions: Questions | None, *, is_target: bool) -> list[str]:
    """The sorted categories. Too many raise a question, unless `questions` is None."""
    found = sorted(text.dropna().unique())
    if questions and (len(found) > MAX_CATEGORIES or len(found) > max(_FEW, len(text) / 2)):
        cause = (
            f"Column {text.name!r} has {len(found)} different values in {len(text)} rows, like an "
            "identifier or a date."
        )
        if is_target:
            questions.ask(f"{cause} If they are classes, set data.task=classification.")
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
            "amounts. Set data.task=classification or data.task=regression."
        )
    return bool(count == 2)


def class_names(column: pd.Series, categories: Sequence[str]) -> list[Any]:
    """Each class as the file first spells it, or as a number."""
    first = column.astype(object).groupby(as_text(column)).first()
    names = [first[category] for category in categories]
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", category) for category in categories):
        return [int(category) for category in categories]
    return [name if type(name) in (bool, float) else str(name).strip() for name in names]


def ask_about_words(
    column: pd.Series, wrong: pd.Series, decimal: str, questions: Questions, *, is_target: bool
) -> None:
    """Ask about a column of numbers whose `wrong` cells are none, with advice that fits them."""
    name, row = str(column.name), wrong.idxmax()
    cause = f"Column {name!r} holds numbers, but row {row} has {str(column[row])!r:.40}."
    words = as_text(column[wrong]).value_counts()
    other = "," if decimal == "." else "."
    recurs = words.min() > 2 and column.nunique() <= min(_FEW, len(column) / 3)
    if not as_numbers(column, other)[1].any():
        mark = "comma" if other == "," else "point"
        questions.ask(f"{cause} If that is the file's decimal mark, set data.decimal={mark}.")
    elif _DATE_OR_TIME.fullmatch(words.index[0]) and wrong.mean() > 0.5 and not is_target:
        questions.ask(f"{cause} Dates are not read: leave it out with data.drop.", drop=[name])
    elif recurs and not is_target:
        questions.ask(f"{cause} Its few values can be data.categories.", categories=[name])
    elif len(words) <= 3 and not words.index.str.contains(r"\d|^[-+]?inf").any():
        questions.ask(
            f"{cause} Correct it, or name it as a gap in data.gap_marks.",
            gap_marks=list(words.index),
            missing="fill",
        )
    else:
        questions.ask(f"{cause} Make its cells plain numbers, with no units or notes.")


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
