"""How the points of a summary group into curves."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ddtorch.experiment import is_setting
from ddtorch.lazy import pd
from ddtorch.scores.columns import SCORES
from ddtorch.views.summary import shown

NAME = "(name)"  # the column for what the user calls each of several runs
RUN = "(run)"  # the column for what we call them, where their settings do not tell them apart
_CLASSES = ("model", "data", "solver")
_DERIVED = (
    ".content",
    ".chain",
    ".code",
    "solver.logs",
    ".val_content",
)  # the endings of keys that are hashes of others
_PREFERRED = ("width", "fake_features", "data.n", "solver.first_block", "partitions", "tasks")


class Label(NamedTuple):
    """Words for a figure. Only the user's `own` may hold mathematics: `plain` can come from a
    data file, and stays text.

    >>> str(Label("ridge=1", own="$p = 2n$"))
    '$p = 2n$, ridge=1'
    """

    plain: str = ""
    own: str = ""

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.own, self.plain)))


def _with_first_block(summary: pd.DataFrame) -> pd.DataFrame:
    """A sweep over two-block partitions, such as [6,30], can be drawn against the first size."""
    if "partitions" not in summary or summary["partitions"].nunique() < 2:
        return summary
    matches = [re.fullmatch(r"\[(\d+),\d+\]", str(value)) for value in summary["partitions"]]
    sizes = [int(match[1]) for match in matches if match]
    return summary.assign(**{"solver.first_block": sizes}) if all(matches) else summary


def _by_fitness_as_axis(summary: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    """Numbers that are swept within one model come first, and of those the measures of size."""
    classes = [group for group in _CLASSES if group in summary]

    def fitness(key: str) -> tuple[bool, bool, int, int]:
        values = summary[key]
        within = summary.groupby(classes)[key].nunique().max() > 1 if classes else True
        count, preferred = values.nunique(), key in _PREFERRED
        order = -_PREFERRED.index(key) if preferred else -len(_PREFERRED)
        return values.dtype.kind in "iuf" and within, preferred and count > 4, count, order

    return sorted((key for key in keys if key not in (NAME, RUN)), key=fitness, reverse=True)


def _telling_apart(summary: pd.DataFrame, along: str, varying: Sequence[str]) -> tuple[str, ...]:
    """The keys that name the curves. One that merely follows others names none: a model's
    default width follows the model, and `data.n=${width}` follows the axis."""
    keys = [NAME] if NAME in summary else []

    def count(*more: str) -> int:
        columns = [*keys, *more]
        return len(summary[columns].drop_duplicates()) if columns else 1

    def precedence(key: str) -> tuple[bool, int, bool, int]:
        group = _CLASSES.index(key) if key in _CLASSES else len(_CLASSES)
        return key == RUN, group, key.endswith(_DERIVED), summary[key].nunique()

    for key in sorted((key for key in varying if key not in (along, NAME)), key=precedence):
        curves, places = count(key), count(along)
        if curves == count():
            continue
        changes_at_each_step = curves == places or curves > max(2, places / 2)
        follows_axis = count(along, key) == places and (
            summary[along].dtype.kind not in "iuf"
            or key.endswith(_DERIVED)
            or (changes_at_each_step and key not in _CLASSES)
        )
        if key == RUN or not follows_axis:
            keys.append(key)
    return tuple(keys)


@dataclass(frozen=True)
class Curves:
    """A summary split into curves, one for each combination of the values of `keys`.

    A curve runs `along` a swept key, and is drawn against the column `x`. The two are the same
    unless `x` follows from the key, as the parameter count follows from the width.

    >>> summary = pd.DataFrame({"width": [1, 2, 3, 4], "ridge": [0, 0, 1, 1]})
    >>> [(str(label), list(rows.width)) for label, rows in Curves.of(summary)]
    [('ridge=0', [1, 2]), ('ridge=1', [3, 4])]
    """

    summary: pd.DataFrame
    x: str
    along: str
    keys: tuple[str, ...]

    @staticmethod
    def of(summary: pd.DataFrame, x: str | None = None, by: Sequence[str] = ()) -> Curves:
        """`by` names the columns that `summarise` was told to treat like settings."""
        summary = _with_first_block(summary)
        settings = [column for column in summary if is_setting(column) or column in by]
        varying = [key for key in settings if summary[key].nunique(dropna=False) > 1]
        if x not in settings and f"{x}_median" in summary:
            summary = summary.assign(**{str(x): summary[f"{x}_median"]})
        candidates = _by_fitness_as_axis(summary, varying)
        if x is None or x not in summary:
            x = candidates[0] if candidates else "width"
        for along in () if x in settings else candidates:
            curves = Curves(summary, x, along, _telling_apart(summary, along, varying))
            if any(rows[x].nunique() > 1 for _, rows in curves):
                return curves
        return Curves(summary, x, x, _telling_apart(summary, x, varying))

    @property
    def is_numeric(self) -> bool:
        """Whether both `x` and the swept key are numbers."""
        return all(self.summary[key].dtype.kind in "iuf" for key in (self.x, self.along))

    @cached_property
    def can_fold(self) -> bool:
        """Whether `x` may rise and fall again along a curve, as a measurement does."""
        if self.x == self.along or not self.is_numeric:
            return self.x in SCORES
        steps = (rows[self.x].diff() for _, rows in self)
        return self.x in SCORES or any(step.min() < 0 < step.max() for step in steps)

    @cached_property
    def _split(self) -> list[tuple[Label, pd.DataFrame]]:
        summary, curves = self.summary, []
        groups = (
            summary.groupby(list(self.keys), sort=False, dropna=False)
            if self.keys
            else [((), summary)]
        )
        for values, rows in groups:
            named = {k: v for k, v in zip(self.keys, values, strict=True) if not pd.isna(v)}
            own, run = named.pop(NAME, ""), [named.pop(RUN)] if RUN in named else []
            words = run + [
                f"{key.removeprefix('data.').removeprefix('model.')}={shown(value)}"
                for key, value in named.items()
            ]
            parts = [(words, rows)]
            if summary[self.along].dtype.kind in "iuf":
                # A point with no place on the axis, such as a kernel among widths, stands alone.
                blank = rows[self.along].isna()
                placed = rows[~blank].sort_values(self.along, kind="stable")
                unplaced = [f"{self.along}=null"] * (not blank.all())
                parts = [(words, placed), (words + unplaced, rows[blank])]
            for said, part in parts:
                nameless = "default" if self.keys and not own else ""
                if len(part):
                    curves.append((Label(", ".join(said) or nameless, own), part))
        return curves

    def __iter__(self) -> Iterator[tuple[Label, pd.DataFrame]]:
        """Each curve's label, and its points in the order of the swept key."""
        return iter(self._split)

    def __len__(self) -> int:
        return len(self._split)
