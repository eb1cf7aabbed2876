"""The points of a curve's theory line: those of its rows, those between them, and its gaps."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ddtorch.views import thresholds
from ddtorch.views.curves import Curves
from ddtorch.views.panels import PREDICTED
from ddtorch.views.summary import finite, has


def is_predicted(rows: pd.DataFrame, score: str) -> bool:
    """Whether a formula gives the score's mean, as a finite number somewhere. A bound does not."""
    is_bound = score == "test_mse" and "bound" in set(rows.get("theory_kind", ()))
    predicted = PREDICTED.get(score)
    is_known = has(rows, predicted) and np.isfinite(rows[f"{predicted}_mean"]).any()
    return bool(is_known and not is_bound)


def broken_at_poles(
    curves: Curves, rows: pd.DataFrame, along: pd.Series, *values: np.ndarray
) -> list[np.ndarray]:
    """The values in the order of `along`, with a gap at each pole that falls between them."""
    if not curves.is_numeric:
        return list(values)
    places = along.to_numpy(float)
    gaps = [pole for pole in thresholds.poles(curves, rows) if pole not in places]
    if curves.along == "partitions":  # no number of nodes lies between two neighbouring ones
        gaps = [pole for pole in gaps if not {np.floor(pole), np.ceil(pole)} <= set(places)]
    order = np.argsort([*places, *gaps], kind="stable")
    return [np.append(each, [np.nan] * len(gaps))[order] for each in values]


def theory_line(
    curves: Curves, rows: pd.DataFrame, x: np.ndarray, column: str, theory: pd.DataFrame
) -> list[np.ndarray]:
    """The x and y of a predicted `column`. `x` are the places of the curve's `rows`, and `theory`
    is the run's table of predictions between its points."""
    along, y = rows[curves.along], finite(rows, f"{column}_mean")
    place = "value" if curves.x == curves.along else curves.x
    if {column, place} <= set(theory) and "point" in rows and not curves.can_fold:
        inside = theory["after"].isin(rows["point"]) & theory["before"].isin(rows["point"])
        between = theory[inside & (theory["along"] == curves.along)]
        along = pd.concat([along, between["value"]]) if len(between) else along
        x, y = np.append(x, finite(between, place)), np.append(y, finite(between, column))
    return broken_at_poles(curves, rows, along, x, y)
