"""The theory between a sweep's points, so that its line has the formula's shape and its poles.

Extra points go where the line through the measured ones bends, and close in on each place where
the parameters meet the samples. They are only predicted, never fitted.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pandas as pd

from ddtorch import overlay
from ddtorch.engines.linear.exact import PredictEngine
from ddtorch.errors import InputError
from ddtorch.experiment import Point, is_setting
from ddtorch.sweeps.plan import plan
from ddtorch.views import thresholds
from ddtorch.views.curves import Curves
from ddtorch.views.panels import PREDICTED
from ddtorch.views.summary import finite, has, spread

_COLUMNS = (*PREDICTED.values(), "bound_mse")
_NOT_A_SCALE = ("seed", "tasks", "passes")
_TOLERANCE = 0.002  # how far a straight piece may stray from the curve, as a share of the panel
_FEWEST_PIECES = 16  # across the whole axis
_MOST_PIECES = 8  # between two measured points
_TOWARDS_POLE = np.array([0.01, 0.02, 0.035, 0.06, 0.1, 0.16, 0.25, 0.4])
_MOST_POINTS = 64  # for each curve
_MOST_CURVES = 24
_MOST_TRIALS = 3


def _bends(across: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each piece of a line on a logarithmic panel, about how far it strays from the curve."""
    heights = np.log(np.where(values > 0, values, np.nan))
    if np.isnan(heights).all():
        return np.zeros(len(across) - 1)
    rises = np.diff(heights) / max(np.nanmax(heights) - np.nanmin(heights), 1)
    turns = np.pad(np.abs(np.diff(np.arctan2(rises, np.diff(across)))), 1)
    return np.nan_to_num(np.hypot(rises, np.diff(across)) * np.fmax(turns[:-1], turns[1:]) / 8)


def places_between(
    measured: np.ndarray, lines: Sequence[np.ndarray], crossings: Sequence[float], *, whole: bool
) -> np.ndarray:
    """Further values of a key, given its `measured` values in order and the predictions there.

    >>> places = places_between(np.array([50, 90, 110]), [np.array([2, 11, 12])], [100], whole=True)
    >>> [int(place) for place in places if 97 < place < 103]
    [98, 99, 100, 101, 102]
    """
    unit = np.abs(measured[measured != 0]).min()
    stretched = np.arcsinh(measured / unit)  # logarithmic, but defined at zero
    across = (stretched - stretched[0]) / np.ptp(stretched)
    stray = np.max([_bends(across, line) for line in lines], axis=0)
    pieces = np.maximum(np.sqrt(stray / _TOLERANCE), _FEWEST_PIECES * np.diff(across))
    pieces = np.ceil(pieces).clip(1, _MOST_PIECES).astype(int)
    steps = zip(stretched[:-1], stretched[1:], pieces, strict=True)
    even = unit * np.sinh(np.concatenate([np.linspace(a, b, n + 1)[1:-1] for a, b, n in steps]))
    places = [even[spread(len(even), _MOST_POINTS)], np.array(crossings)]
    for crossing in crossings:
        near = crossing * (1 + np.r_[-_TOWARDS_POLE, _TOWARDS_POLE])
        near = near[(measured[0] < near) & (near < measured[-1])]
        gaps = np.diff(measured)[measured.searchsorted(near) - 1]
        places.append(near[gaps > np.abs(near - crossing) / 3])
    joined = np.concatenate(places)
    return np.setdiff1d(joined.round() if whole else joined, measured)


def _moved(point: Point, key: str, value: float) -> Point:
    group, _, name = key.rpartition(".")
    changes = {group: replace(getattr(point, group), **{name: value})} if group else {name: value}
    return replace(point, **changes)


def _predicted(points: Sequence[Point]) -> pd.DataFrame:
    """The mean over trials of each prediction, by the points' ids."""
    tables = []
    for job in plan(points):
        work, rows, _ = replace(job, engine=PredictEngine()).fit()
        overlay.predict(work, rows)
        columns = {name: rows.columns[name].ravel() for name in _COLUMNS if name in rows.columns}
        ids = np.repeat([point.id for point in job.points], len(job.trials))
        tables.append(pd.DataFrame(columns, index=ids))
    return pd.concat(tables).groupby(level=0).mean()


def _is_plain_sweep(rows: pd.DataFrame, key: str, point: Point) -> bool:
    """Whether the curve's points are this one with other numbers for the key, and nothing else."""
    others = [column for column in rows if is_setting(column) and column != key]
    return (
        key in point.identity
        and key not in _NOT_A_SCALE
        and isinstance(attrgetter(key)(point), int | float)
        and len(rows) == rows[key].nunique() > 1
        and len(rows[others].drop_duplicates()) == 1
    )


def _between(
    curves: Curves, rows: pd.DataFrame, results: pd.DataFrame, point: Point
) -> pd.DataFrame | None:
    key, columns = curves.along, [column for column in _COLUMNS if has(rows, column)]
    if not columns or not _is_plain_sweep(rows, key, point):
        return None
    measured, whole = rows[key].to_numpy(float), isinstance(attrgetter(key)(point), int)
    lines = [finite(rows, f"{column}_mean") for column in columns]
    places = places_between(measured, lines, thresholds.crossings(curves, rows), whole=whole)
    # A formula that does not hold at a measured point is not continued up to it.
    holds = rows[[f"{column}_mean" for column in columns]].notna().any(axis=1).to_numpy()
    places = places[holds[measured.searchsorted(places) - 1] & holds[measured.searchsorted(places)]]

    # The truth may differ from trial to trial. A few trials give the shape, and the measured
    # points, which have them all, give its level.
    varies = any(
        (finite(rows, f"{column}_sem") > 1e-9 * line).any()
        for column, line in zip(columns, lines, strict=True)
    )
    point = replace(point, trials=min(point.trials, _MOST_TRIALS) if varies else 1)
    moved = {}
    for place in places:
        with contextlib.suppress(InputError):  # not every value of a key is allowed
            moved[place] = _moved(point, key, int(place) if whole else float(place))
    if not moved:
        return None
    places, points = np.array([*moved]), [*moved.values()]
    table = _predicted(points).reindex(index=[each.id for each in points], columns=columns)
    few = results[results["trial"] < point.trials].groupby("point")[columns].mean()
    for column, line in zip(columns, lines, strict=True) if varies else ():
        with np.errstate(all="ignore"):
            level = line / few[column].reindex(rows["point"]).to_numpy()
        if (known := np.isfinite(level)).any():
            table[column] *= np.interp(places, measured[known], level[known])

    ids, right = rows["point"].to_numpy(), measured.searchsorted(places)
    where = {"after": ids[right - 1], "before": ids[right], "along": key, "value": places}
    sizes = {size: [getattr(each, size) for each in points] for size in ("n", "params")}
    return pd.concat([pd.DataFrame(where | sizes), table.reset_index(drop=True)], axis=1)


def theory_between(
    curves: Curves, results: pd.DataFrame, points: Mapping[str, Point], stored: pd.DataFrame
) -> pd.DataFrame:
    """The table of `theory.csv`: predictions at the `value` of the key `along`, which lies
    `after` one measured point and `before` another.

    `points` are those of this sweep, by id. Curves of earlier sweeps keep their `stored` rows.
    """
    tables = []
    for _, rows in curves if curves.is_numeric and len(curves) <= _MOST_CURVES else ():
        if point := next((points[id] for id in rows["point"] if id in points), None):
            tables.append(_between(curves, rows, results, point))
        elif len(stored):
            tables.append(stored[stored["after"].isin(rows["point"])])
    tables = [table for table in tables if table is not None and len(table)]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
