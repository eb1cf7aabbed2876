"""The few lines that end a run in the terminal. They say only what the rows show."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ddtorch.experiment import is_setting
from ddtorch.views import thresholds
from ddtorch.views.curves import Curves
from ddtorch.views.panels import PREDICTED, risk_of
from ddtorch.views.summary import finite, has, shown

PEAK_RISE = 1.05  # a peak is at least this many times the lowest value on each side of it
_SHOWN = (
    *("train_mse", "test_mse", "test_error", "theory_mse", "theory_error"),
    *("loo_mse", "forgetting", "min_norm_distance"),
)
_SHOWN_FOR_CLASSES = ("train_loss", "test_loss", "train_error", "test_error", "theory_error")
_MOST_CURVES = 6
_SHORT_CURVE = 4  # points; such a curve is listed whole
_ROUNDING = 1e-12


def peak(values: ArrayLike, lower_quartiles: ArrayLike | None = None) -> int | None:
    """The position of a curve's highest peak, or None if it has none.

    A peak stands at least 5% above the lowest value on each side of it, and so does not lie at
    either end. Given the lower quartiles over trials, its own must clear those two values too.

    >>> peak([1.0, 0.8, 3.0, 0.6]), peak([1.0, 0.8, 0.81, 0.6])
    (2, None)
    """
    curve = np.asarray(values, float)
    known = np.flatnonzero(~np.isnan(curve))
    curve = curve[known]
    if len(curve) < 3:
        return None
    inner = curve[1:-1]
    valley = np.maximum(
        np.minimum.accumulate(curve)[:-2], np.minimum.accumulate(curve[::-1])[::-1][2:]
    )
    noise = _ROUNDING * np.max(curve, where=np.isfinite(curve), initial=0)
    stands = (inner >= curve[:-2]) & (inner >= curve[2:]) & (inner > PEAK_RISE * valley + noise)
    if lower_quartiles is not None:
        stands &= np.asarray(lower_quartiles, float)[known][1:-1] > valley
    return int(known[1 + np.where(stands, inner, -np.inf).argmax()]) if stands.any() else None


def ends_early(rows: pd.DataFrame) -> str:
    """If a curve over growing models stays below the counted threshold, the words that say so.
    A bump on such a curve is not the peak."""
    sizes = rows.reindex(columns=["params", "threshold"]).astype(float)
    is_growing = sizes["params"].nunique() > 2 and sizes["threshold"].nunique() == 1
    is_below = (sizes["params"] < sizes["threshold"]).all()
    if not (is_growing and is_below) or thresholds.uses_cross_entropy(rows):
        return ""
    params, threshold = sizes.max()
    return (
        f"The curve ends before the peak, at {params:,.0f} parameters; the threshold is "
        f"{threshold:,.0f}."
    )


def _risks(rows: pd.DataFrame, risk: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The medians and lower quartiles. A run that diverged is no peak, but a pole is one."""
    if has(rows, risk):
        return finite(rows, f"{risk}_median"), finite(rows, f"{risk}_q25")
    if has(rows, predicted := PREDICTED.get(risk)):
        return rows[f"{predicted}_median"].to_numpy(float), None
    return np.full(len(rows), np.nan), None


def _picks(curves: Curves, rows: pd.DataFrame, risk: str) -> list[tuple[str, int]]:
    """The positions worth listing, each with the reason."""
    if len(rows) <= _SHORT_CURVE:
        return [("", position) for position in range(len(rows))]
    risks, lower = _risks(rows, risk)
    picks = [("best", int(np.nanargmin(risks)))] if np.isfinite(risks).any() else []
    if curves.is_numeric and not ends_early(rows) and (top := peak(risks, lower)) is not None:
        picks.append(("peak", top))
    return [*picks, ("widest" if curves.along == "width" else "last", len(rows) - 1)]


def _findings(curves: Curves, rows: pd.DataFrame, risk: str) -> list[str]:
    """What the listed rows do not say by themselves."""
    said = []
    risks, lower = _risks(rows, risk)
    is_curve = curves.is_numeric and np.isfinite(risks).sum() > _SHORT_CURVE
    if is_curve and (ending := ends_early(rows)):
        said.append(ending)
    elif is_curve and peak(risks, lower) is None:
        said.append(f"{risk} shows no peak over {curves.along}.")
    if len(rows) > 1 and thresholds.is_measured(curves, rows):
        swept = Curves(curves.summary, curves.along, curves.along, curves.keys)
        lowest = np.nanmin(rows["train_error_median"])
        if found := thresholds.threshold(swept, rows):
            place = f"{curves.along}={shown(found.x)}"
            said.append(f"Training error first reaches zero at {place}: the measured threshold.")
        elif lowest > 0:
            said.append(f"Training error never reaches zero; its lowest is {100 * lowest:.2g}%.")
        else:
            said.append(f"Training error is zero from the first {curves.along} on.")
    return said


def _columns(summary: pd.DataFrame, risk: str) -> dict[str, str]:
    """Each heading with its column. Theory predicts a mean, so the mean stands beside it."""
    names = _SHOWN_FOR_CLASSES if thresholds.uses_cross_entropy(summary) else _SHOWN
    columns = {name: f"{name}_median" for name in (*names, risk) if has(summary, name)}
    predicted = PREDICTED.get(risk, "")
    if summary["trials"].max() > 1 and {risk, predicted} <= columns.keys():
        del columns[predicted]
        columns |= {f"{risk}(mean)": f"{risk}_mean", predicted: f"{predicted}_mean"}
    return columns


def _aligned(lines: list[list[str]]) -> list[str]:
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    return [
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])
        for line in lines
    ]


def table(curves: Curves, drawn: Sequence[str] = ()) -> str:
    """The best, the peak if there is one, and the last point of each curve. They are judged by
    the first test score among those `drawn`, so that the report and the figure agree."""
    summary, family = curves.summary, list(curves)
    tested = (name for name in drawn if name.startswith("test_") and has(summary, name))
    risk = next(tested, risk_of(summary))
    columns = _columns(summary, risk)
    place = curves.along if curves.can_fold else curves.x
    lines, findings = [["", place, *columns, "ok"]], []
    for label, rows in family[:_MOST_CURVES]:
        for role, position in _picks(curves, rows, risk):
            row = rows.iloc[position]
            scores = ["" if np.isnan(row[c]) else f"{row[c]:.4g}" for c in columns.values()]
            stopped = row["trials_stopped"]
            is_short = stopped and stopped + row["trials_ok"] == row["trials"]
            share = "stopped" if is_short else f"{row['trials_ok']}/{row['trials']}"
            lines.append([f"{label} {role}".strip(), shown(row[place]), *scores, share])
        whose = f"{label}: " * bool(str(label))
        findings += [whose + finding for finding in _findings(curves, rows, risk)]
    text = _aligned(lines)
    if len(family) > _MOST_CURVES:
        text.append(f"… and {len(family) - _MOST_CURVES} more curves in summary.csv")
    if summary["trials"].max() > 1:
        text.append("Scores are medians over trials.")
    return "\n".join([*text, *findings])


def _rank_deficiency(results: pd.DataFrame) -> list[str]:
    """The threshold counts the numbers to fit, which are the rows of the design matrix."""
    if "rank" not in results:
        return []
    full = results[["params", "threshold"]].min(axis=1)
    lost = full - results["rank"]
    if not (lost > 0).any():
        return []
    worst = lost.to_numpy(na_value=0).argmax()
    size = "n" if results["width"].isna().iloc[worst] else "width"  # a kernel has no width
    return [
        f"{(lost > 0).sum()} of {len(results)} rows have a rank below min(rows, params), such as "
        f"{results['rank'].iloc[worst]:.0f} of {full.iloc[worst]:.0f} at "
        f"{size}={results[size].iloc[worst]:.0f}: their features are linearly dependent, at least "
        "up to rounding."
    ]


def _theory_gaps(results: pd.DataFrame) -> list[str]:
    """Which rows lack the theory that they might have had, with a line for each reason."""
    rows = results.reindex(columns=["solver", "theory_mse", "theory_error", "theory_gap"])
    gaps = rows.pop("theory_gap").astype("string").fillna("")
    is_blank = rows.pop("solver").eq("predict") & rows.isna().all(axis=1)
    gaps = gaps.mask(is_blank & (gaps == ""), "no formula covers them")
    swept = [key for key in results if is_setting(key) and results[key].nunique() > 1]
    lines = []
    for reason in gaps[gaps != ""].unique():
        own = results[gaps == reason]
        places = [_values(key, own[key]) for key in swept if own[key].nunique()]
        where = f" ({', '.join(places)})" * bool(places)
        lines.append(f"{len(own)} of {len(results)} rows have no prediction{where}: {reason}.")
    advice = "A larger ridge may help; docs/theory.md gives the conditions."
    return [*lines, f"  {advice}"] if lines else []


def _values(key: str, column: pd.Series) -> str:
    values = column.dropna().drop_duplicates()
    if len(values) > _SHORT_CURVE and pd.api.types.is_numeric_dtype(values):
        return f"{key}={shown(values.min())}…{shown(values.max())}"
    return f"{key}={','.join(map(shown, values))}"


def troubles(results: pd.DataFrame) -> list[str]:
    """A line for each kind of row that a reader should not take at face value."""
    # A run that was told to stop early has done what it was told.
    counts = results["status"].value_counts().drop(["ok", "stopped"], errors="ignore")
    lines = [
        f"{count} of {len(results)} rows have status {status}." for status, count in counts.items()
    ]
    failed = results[results["status"] == "failed"]
    reasons = failed["reason"].unique() if "reason" in results else []
    lines += [f"  {reason}" for reason in reasons[:5]]
    return [*lines, *_theory_gaps(results), *_rank_deficiency(results)]


def expected(claim: str) -> str:
    """A recipe's claim is what its author expects; nothing here has checked it on these rows."""
    return f"Expected of this recipe: {claim}"
