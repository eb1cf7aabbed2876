"""Statistics over trials."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ddtorch.experiment import is_setting
from ddtorch.lazy import pd
from ddtorch.scores.columns import SCORES, SIZES


def _quantile(ordered: np.ndarray, counts: np.ndarray, level: float) -> np.ndarray:
    """Linear interpolation that stays infinite, not NaN, between infinite values."""
    position, rows = np.maximum(counts - 1, 0) * level, np.arange(len(ordered))
    low, high = (ordered[rows, rounding(position).astype(int)] for rounding in (np.floor, np.ceil))
    return np.where((low == high) | np.isinf(low), low, low + (high - low) * (position % 1))


def summarise(
    results: pd.DataFrame, by: Sequence[str] = (), scores: Sequence[str] = ()
) -> pd.DataFrame:
    """One row for each point: the mean, standard error, median and quartiles of each score.

    Rows that differ in a column of `by` are never pooled. `scores` names further columns to treat
    as scores.

    >>> rows = pd.DataFrame({"width": [5, 5, 5], "test_mse": [1.0, 2.0, 9.0]})
    >>> summarise(rows)[["width", "trials", "test_mse_mean", "test_mse_median"]]
       width  trials  test_mse_mean  test_mse_median
    0      5       3            4.0              2.0
    """
    keys = [column for column in results if is_setting(column)]
    grouping = [*dict.fromkeys([*(["point"] if "point" in results else keys), *by])]
    grouped = results.groupby(grouping or np.zeros(len(results)), sort=False, dropna=False)
    point, slot = grouped.ngroup().to_numpy(), grouped.cumcount().to_numpy()
    described = [c for c in results if c in (*keys, *by, *SIZES, "blocks", "point")]
    summary = results.loc[slot == 0, described].reset_index(drop=True)
    columns: dict[str, Any] = {"trials": np.bincount(point)}
    if "status" in results:
        for status in ("ok", "stopped"):
            columns[f"trials_{status}"] = np.bincount(point, results["status"].eq(status)).astype(
                int
            )
    if "theory_kind" in results:
        kinds = results["theory_kind"].fillna("").groupby(point).max()
        columns["theory_kind"] = kinds.to_numpy()
    for name in dict.fromkeys([*SCORES, *scores]):
        if name not in results or results[name].isna().all():
            continue
        values = np.full((len(summary), slot.max() + 1), np.nan)
        values[point, slot] = results[name]
        values.sort(axis=1)
        counts = (~np.isnan(values)).sum(1)
        with np.errstate(all="ignore"):
            mean = columns[f"{name}_mean"] = np.nansum(values, 1) / counts
            variance = np.nansum((values - mean[:, None]) ** 2, 1) / (counts * (counts - 1))
            columns[f"{name}_sem"] = np.where(np.isinf(mean), np.inf, np.sqrt(variance))
            levels = {"median": 0.5, "q25": 0.25, "q75": 0.75} | (
                {"q95": 0.95} if name == "test_mse" else {}
            )
            for label, level in levels.items():
                columns[f"{name}_{label}"] = _quantile(values, counts, level)
    return pd.concat([summary, pd.DataFrame(columns)], axis=1)


def has(summary: pd.DataFrame, score: str | None) -> bool:
    """Whether any of these points has a value for the score."""
    return f"{score}_mean" in summary and bool(summary[f"{score}_mean"].notna().any())


def finite(table: pd.DataFrame, column: str) -> np.ndarray:
    """The column with NaN for each infinite value, which a figure shows as a gap."""
    values = table[column].to_numpy(float)
    return np.where(np.isfinite(values), values, np.nan)


def spread(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spread positions in range(count), with both ends."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def across_visits(history: pd.DataFrame, column: str) -> pd.Series:
    """A count that starts again at each task, run on through each point's whole sequence."""
    if not history["visit"].any():
        return history[column]
    ends = history.groupby(["point", "visit"])[column].max()
    starts = (ends.groupby("point").cumsum() - ends).rename("start")
    return history[column] + history[["point", "visit"]].join(starts, on=["point", "visit"]).start


def shown(value: Any) -> str:
    """A setting's value as it appears in a legend or the report."""
    if pd.isna(value):
        return "null"
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e9 else f"{value:.6g}"
