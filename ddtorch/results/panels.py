"""Which panels the main figure has, and the scales of their axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ddtorch.results import style
from ddtorch.results.columns import SCORES
from ddtorch.results.summary import Curves

PREDICTED = {
    "test_mse": "theory_mse",
    "included_mse": "theory_included",
    "fake_mse": "theory_fake",
    "missing_mse": "theory_missing",
    "bias": "theory_bias",
    "variance": "theory_variance",
}
REFERENCES = {
    "test_mse": ("bound_mse", "kernel_mse", "central_mse", "matched_ridge_mse"),
    "test_error": ("kernel_error",),
}


@dataclass(frozen=True)
class Panel:
    label: str
    columns: tuple[str, ...]  # a family of curves shows only the first
    log: bool = True


_PANELS = {
    "test_mse": Panel("mean squared error", ("test_mse", "train_mse", "loo_mse")),
    "test_error": Panel("share misclassified", ("test_error", "train_error"), log=False),
    "train_mse": Panel("train mean squared error", ("train_mse",)),
    "train_error": Panel("train share misclassified", ("train_error",), log=False),
    "parts": Panel("parts of the test error", ("included_mse", "fake_mse", "missing_mse")),
    "bias_variance": Panel("bias and variance", ("variance", "bias")),
}


def has(rows: pd.DataFrame, column: str | None) -> bool:
    return f"{column}_mean" in rows and bool(rows[f"{column}_mean"].notna().any())


def finite(rows: pd.DataFrame, column: str) -> np.ndarray:
    """An infinite value is a gap in the line."""
    values = rows[column].to_numpy(float)
    return np.where(np.isfinite(values), values, np.nan)


def choose_panels(curves: Curves, wanted: Sequence[str] | None) -> list[Panel]:
    summary = curves.summary
    if wanted is None:
        wanted = ["test_mse", *(c for c in ("test_error", "forgetting") if has(summary, c))]
        if has(summary, "bias"):
            wanted += ["bias", "variance"] if curves.keys else ["bias_variance"]
        elif not curves.keys and has(summary, "fake_mse") and summary["fake_features"].any():
            wanted.append("parts")
        wanted += [c for c in ("weight_norm",) if has(summary, c)]

    return [
        _PANELS.get(n) or Panel(SCORES[n] or n, (n,), log=n != "theory_drop_one") for n in wanted
    ]


def scale_y(axes: Axes, panel: Panel, summary: pd.DataFrame, columns: Sequence[str]) -> None:
    """Fit the axis to the test scores: a training loss of 1e-30 just leaves it at the bottom."""
    if not panel.log:
        return
    leading = [c for c in columns if c != "train_mse"] or columns
    related = [
        *leading,
        *(r for c in leading for r in (PREDICTED.get(c), *REFERENCES.get(c, ()))),
    ]
    names = [f"{c}_{s}" for c in related if has(summary, c) for s in ("q25", "q75")]
    values = np.concatenate([[], *(finite(summary, name) for name in names)])
    values = values[values > 0]
    if not len(values):
        return
    visible = values[values > 1e-12 * np.median(values)]
    low, high = (
        visible.min() / (5 if "train_mse" in columns[1:] else 1.25),
        min(visible.max(), 1e100) * 1.5,
    )
    if "train_mse" in columns[1:] and has(summary, "train_mse"):
        low = min(
            visible.min() / 1.25,
            max(low, np.nanmin(np.append(finite(summary, "train_mse_median"), high)) / 1.25),
        )
    axes.set_ylim(low, high)
    axes.set_yscale("log")
    style.plain_log_ticks(axes.yaxis, low, high)


def scale_x(axes: Axes, values: np.ndarray) -> None:
    """Logarithmic if the values were chosen that way."""
    values = np.unique(values[np.isfinite(values)])
    positive = values[values > 0]
    if len(positive) < 3 or values[0] < 0 or positive[-1] < 8 * positive[0]:
        return
    if np.diff(np.log(positive)).max() / np.log(positive[-1] / positive[0]) < np.diff(
        positive
    ).max() / np.ptp(positive):
        if values[0] > 0:
            axes.set_xscale("log")
            style.plain_log_ticks(axes.xaxis, positive[0], positive[-1])
        else:
            axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive[0])), linscale=0.5)
            axes.xaxis.set_major_formatter(style.number)
