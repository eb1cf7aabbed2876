"""Statistics over trials, and how their points group into curves."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ddtorch.lazy import pd
from ddtorch.results.columns import SCORES, SIZES, is_setting

_CLASSES = ("model", "data", "solver")
_DERIVED = ("data.content", "model.chain")
_PREFERRED = ("width", "fake_features", "data.n", "solver.first_block", "partitions", "tasks")


def _quantile(ordered: np.ndarray, counts: np.ndarray, level: float) -> np.ndarray:
    """Linear interpolation that stays infinite, not NaN, between infinite values."""
    position, rows = np.maximum(counts - 1, 0) * level, np.arange(len(ordered))
    low, high = (ordered[rows, rounding(position).astype(int)] for rounding in (np.floor, np.ceil))
    return np.where((low == high) | np.isinf(low), low, low + (high - low) * (position % 1))


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """One row for each point: the mean, standard error, median and quartiles of each score."""
    keys = [column for column in results if is_setting(column)]
    grouped = results.groupby("point" if "point" in results else keys, sort=False, dropna=False)
    point, slot = grouped.ngroup().to_numpy(), grouped.cumcount().to_numpy()
    described = [c for c in results if c in (*keys, *SIZES, "blocks", "point")]
    summary = results.loc[slot == 0, described].reset_index(drop=True)
    columns: dict[str, Any] = {"trials": np.bincount(point)}
    if "status" in results:
        columns["trials_ok"] = np.bincount(point, results["status"] == "ok").astype(int)
    if "theory_kind" in results:
        kinds = results["theory_kind"].fillna("").groupby(point).max()
        columns["theory_kind"] = kinds.to_numpy()
    for name in (name for name in SCORES if name in results and results[name].notna().any()):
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


def spread(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spread positions in range(count), with both ends."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def across_visits(history: pd.DataFrame, column: str) -> pd.Series:
    """A count that starts again at each task, run on through the whole sequence."""
    ends = history.groupby("visit")[column].max()
    return history[column] + (ends.cumsum() - ends)[history["visit"]].to_numpy()


def shown(value: Any) -> str:
    if pd.isna(value):
        return "null"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _two_block_sizes(partitions: pd.Series) -> pd.Series | None:
    matches = [re.fullmatch(r"\[(\d+),\d+\]", str(value)) for value in partitions]
    return pd.Series([int(match[1]) for match in matches if match]) if all(matches) else None


@dataclass(frozen=True)
class Curves:
    """A summary split into curves over the column `x`, one for each value of `keys`."""

    summary: pd.DataFrame
    x: str
    keys: tuple[str, ...]

    @staticmethod
    def of(summary: pd.DataFrame, x: str | None = None) -> Curves:
        settings = [column for column in summary if is_setting(column)]
        varying = [key for key in settings if summary[key].nunique(dropna=False) > 1]
        if (
            "partitions" in varying
            and (firsts := _two_block_sizes(summary["partitions"])) is not None
        ):
            summary = summary.assign(**{"solver.first_block": firsts})
            varying.append("solver.first_block")
        if x is None or x not in summary:  # a key that does not vary has no column

            def rank(key: str) -> tuple[bool, bool, int, int]:
                classes = [group for group in _CLASSES if group in summary]
                within = summary.groupby(classes)[key].nunique().max() > 1 if classes else True
                numeric = summary[key].dtype.kind in "iuf" and summary[key].notna().all()
                count, preferred = summary[key].nunique(), key in _PREFERRED
                order = -_PREFERRED.index(key) if preferred else -len(_PREFERRED)
                return numeric and within, preferred and count > 4, count, order

            x = max(varying, key=rank, default="width")

        # A key that merely follows others, as a model's default width does, names no curve.
        keys = [group for group in _CLASSES if group in varying and x not in _CLASSES][:1]
        groups = len(summary.drop_duplicates([x, *keys]))
        for key in sorted(
            varying,
            key=lambda key: (key not in _CLASSES, key in _DERIVED, summary[key].nunique()),
        ):
            if (
                groups < len(summary)
                and (finer := len(summary.drop_duplicates([x, *keys, key]))) > groups
            ):
                keys.append(key)
                groups = finer
        return Curves(summary, x, tuple(keys))

    @property
    def is_numeric(self) -> bool:
        return bool(self.summary[self.x].dtype.kind in "iuf")

    def __iter__(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Each curve's label, and its rows in the order of x."""
        groups = (
            self.summary.groupby(list(self.keys), sort=False, dropna=False)
            if self.keys
            else [((), self.summary)]
        )
        for values, rows in groups:
            pairs = [
                (key, value)
                for key, value in zip(self.keys, values, strict=True)
                if not pd.isna(value)
            ]
            label = ", ".join(
                f"{key.removeprefix('data.').removeprefix('model.')}={shown(value)}"
                for key, value in pairs
            )
            yield (
                label or ("default" if self.keys else ""),
                rows.sort_values(self.x, kind="stable") if self.is_numeric else rows,
            )

    def threshold(self, rows: pd.DataFrame) -> float | None:
        """The x at which the parameter count meets the interpolation threshold."""
        if not self.is_numeric or "threshold" not in rows or not rows["threshold"].all():
            return None
        excess, x = (rows["params"] - rows["threshold"]).to_numpy(), rows[self.x].to_numpy()
        if excess.min() > 0 or excess.max() < 0 or excess.min() == excess.max():
            return None
        order = np.argsort(excess)
        return float(np.interp(0, excess[order], x[order]))
