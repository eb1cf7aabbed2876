"""Where along a curve the model starts to fit its training data exactly.

Under the squared loss that follows from counting: as many parameters as numbers to fit. Under
cross-entropy no count gives it, so it is measured: the first size with no training error.
Each function takes one curve's rows of a summary, in the order of the swept key.
"""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from ddtorch.lazy import pd
from ddtorch.views.curves import Curves
from ddtorch.views.summary import finite, has

COUNTED = "interpolation threshold"
MEASURED = "measured threshold: no training error"
_GROWING = ("width", "fake_features", "time", "solver.epochs")  # more of these fits better
_SHRINKING = ("data.n", "ridge")


class Threshold(NamedTuple):
    """A place on the horizontal axis, and the name under which it is drawn."""

    x: float
    name: str


def uses_cross_entropy(rows: pd.DataFrame) -> bool:
    return "model.loss" in rows and bool((rows["model.loss"] == "cross_entropy").all())


def is_measured(curves: Curves, rows: pd.DataFrame) -> bool:
    """Whether this curve's threshold has to be read from its training error."""
    uncounted = "threshold" in rows and not rows["threshold"].fillna(0).any()
    return (
        (uses_cross_entropy(rows) or uncounted)
        and has(rows, "train_error")
        and curves.is_numeric
        and curves.along in (*_GROWING, *_SHRINKING)
    )


def _zeros(excess: np.ndarray, x: np.ndarray) -> list[float]:
    """Each x at which the line through the points (x, excess) meets zero."""
    left = np.flatnonzero(excess[:-1] * excess[1:] < 0)
    between = x[left] + np.diff(x)[left] * excess[left] / (excess[left] - excess[left + 1])
    return sorted([*between.tolist(), *x[excess == 0].tolist()]) if excess.any() else []


def _excess(rows: pd.DataFrame) -> np.ndarray:
    """How many more parameters each point has than it needs; NaN where that is unknown."""
    if not {"params", "threshold"} <= set(rows) or uses_cross_entropy(rows):
        return np.full(len(rows), np.nan)
    return np.asarray((rows["params"] - rows["threshold"].replace(0, np.nan)).to_numpy(float))


def is_past(curves: Curves, rows: pd.DataFrame) -> np.ndarray:
    """For each point, whether it lies at or beyond the threshold."""
    if is_measured(curves, rows):
        return np.asarray(finite(rows, "train_error_median") == 0)
    return _excess(rows) >= 0


def threshold(curves: Curves, rows: pd.DataFrame) -> Threshold | None:
    """The threshold, if the curve crosses it."""
    if not curves.is_numeric:
        return None
    x = rows[curves.x].to_numpy(float)
    if not is_measured(curves, rows):
        return next((Threshold(zero, COUNTED) for zero in _zeros(_excess(rows), x)), None)
    order = slice(None, None, -1 if curves.along in _SHRINKING else 1)
    first = int(is_past(curves, rows)[order].argmax())  # 0 if it is never reached, or already is
    return Threshold(float(x[order][first]), MEASURED) if first else None


def crossings(curves: Curves, rows: pd.DataFrame) -> list[float]:
    """The values of the swept key at which the model, or one of CoCoA's blocks, has exactly as
    many parameters as there are numbers to fit."""
    if not curves.is_numeric:
        return []
    along = rows[curves.along].to_numpy(float)
    blocks = [[*map(int, re.findall(r"\d+", str(sizes)))] for sizes in rows.get("blocks", ())]
    if not blocks or not all(blocks):
        return _zeros(_excess(rows), along)
    ends = np.array([(sizes[0], sizes[-1]) for sizes in blocks]).T - rows["n"].to_numpy(float)
    return sorted({zero for excess in ends for zero in _zeros(excess, along)})


def poles(curves: Curves, rows: pd.DataFrame) -> list[float]:
    """The crossings at which the mean squared error is infinite: all of them for a fit that has
    no penalty and was not stopped early, and otherwise none."""
    penalty = rows.get("ridge_value_median", rows.get("ridge", pd.Series([0])))
    # One CoCoA round solves each block to the end, so stopping does not tame its poles.
    partitioned = "blocks" in rows and rows["blocks"].fillna("").astype(bool).all()
    stopped = np.any(rows.get("trials_stopped", 0)) and not partitioned
    return crossings(curves, rows) if (penalty.dropna() == 0).all() and not stopped else []
