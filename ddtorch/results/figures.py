"""The main figure: measurements as marks, theory as lines, one panel for each kind of score."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ddtorch.experiment import Plot
from ddtorch.results import style
from ddtorch.results.columns import SCORES, check_plot
from ddtorch.results.store import load_results
from ddtorch.results.summary import Curves, shown, summarise
from ddtorch.settings import require

_PREDICTED = {
    "test_mse": "theory_mse",
    "included_mse": "theory_included",
    "fake_mse": "theory_fake",
    "missing_mse": "theory_missing",
    "bias": "theory_bias",
    "variance": "theory_variance",
}
_REFERENCES = {
    "test_mse": ("bound_mse", "kernel_mse", "central_mse", "matched_ridge_mse"),
    "test_error": ("kernel_error",),
}
_REFERENCE_DASHES = {
    "bound_mse": 5,
    "kernel_mse": 3,
    "kernel_error": 3,
    "central_mse": 6,
    "matched_ridge_mse": 7,
}
_MOST_MARKS = 40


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


def _has(rows: pd.DataFrame, column: str | None) -> bool:
    return f"{column}_mean" in rows and bool(rows[f"{column}_mean"].notna().any())


def _finite(rows: pd.DataFrame, column: str) -> np.ndarray:
    """An infinite value is a gap in the line."""
    values = rows[column].to_numpy(float)
    return np.where(np.isfinite(values), values, np.nan)


def _panels(curves: Curves, wanted: Sequence[str] | None) -> list[Panel]:
    summary = curves.summary
    if wanted is None:
        wanted = ["test_mse", *(c for c in ("test_error", "forgetting") if _has(summary, c))]
        if _has(summary, "bias"):
            wanted += ["bias", "variance"] if curves.keys else ["bias_variance"]
        elif not curves.keys and _has(summary, "fake_mse") and summary["fake_features"].any():
            wanted.append("parts")
        wanted += [c for c in ("weight_norm",) if _has(summary, c)]

    return [
        _PANELS.get(n) or Panel(SCORES[n] or n, (n,), log=n != "theory_drop_one") for n in wanted
    ]


def _look(count: int, index: int) -> dict[str, Any]:
    if count > len(style.COLOURS):
        return {
            "color": mpl.colormaps["viridis"](0.9 * index / count),
            "marker": "o",
            "linestyle": "-",
        }
    return {
        "color": style.COLOURS[index],
        "marker": style.MARKERS[index],
        "linestyle": style.DASHES[index],
    }


def _marked(axes: Axes, x: np.ndarray, rows: pd.DataFrame, column: str) -> list[int]:
    """Evenly spread points of a dense curve, and its peak."""
    if len(x) <= _MOST_MARKS or not _has(rows, column):
        return list(range(len(x)))
    along = axes.xaxis.get_transform().transform(x)
    spread = np.searchsorted(along, np.linspace(along[0], along[-1], _MOST_MARKS))
    return sorted(
        {*spread.tolist(), int(np.nan_to_num(_finite(rows, f"{column}_median")).argmax())}
    )


def _draw_series(
    axes: Axes,
    x: np.ndarray,
    rows: pd.DataFrame,
    column: str,
    look: dict[str, Any],
    label: str | None,
) -> None:
    """The median with its quartiles; where there is theory, that line and the mean as marks."""
    colour, predicted = look["color"], _PREDICTED.get(column)
    marks: dict[str, Any] = {
        "markevery": _marked(axes, x, rows, column),
        "markerfacecolor": "white",
    }
    on_theory = _has(rows, predicted) and not (
        column == "test_mse" and (rows["theory_kind"] == "bound").any()
    )
    if on_theory:
        own = None if _has(rows, column) else label
        axes.plot(
            x,
            _finite(rows, f"{predicted}_mean"),
            color=colour,
            linestyle=look["linestyle"],
            label=own,
        )
    if not _has(rows, column):
        return
    several = rows["trials"].max() > 1
    if several:
        axes.fill_between(
            x,
            _finite(rows, f"{column}_q25"),
            _finite(rows, f"{column}_q75"),
            color=colour,
            alpha=0.14,
            linewidth=0,
        )
    if not on_theory:
        axes.plot(x, _finite(rows, f"{column}_median"), **look, **marks, linewidth=1.1, label=label)
        return
    if several or len(x) > _MOST_MARKS:
        axes.plot(x, _finite(rows, f"{column}_median"), color=colour, linewidth=0.6, alpha=0.5)
    marks |= {**look, "linestyle": "none"}
    axes.plot(x, _finite(rows, f"{column}_mean"), **marks, label=label)


def _scale_y(axes: Axes, panel: Panel, summary: pd.DataFrame, columns: Sequence[str]) -> None:
    """Fit the axis to the test scores: a training loss of 1e-30 just leaves it at the bottom."""
    if not panel.log:
        return
    leading = [c for c in columns if c != "train_mse"] or columns
    related = [
        *leading,
        *(r for c in leading for r in (_PREDICTED.get(c), *_REFERENCES.get(c, ()))),
    ]
    names = [f"{c}_{s}" for c in related if _has(summary, c) for s in ("q25", "q75")]
    values = np.concatenate([[], *(_finite(summary, name) for name in names)])
    values = values[values > 0]
    if not len(values):
        return
    visible = values[values > 1e-12 * np.median(values)]
    low, high = (
        visible.min() / (5 if "train_mse" in columns[1:] else 1.25),
        min(visible.max(), 1e100) * 1.5,
    )
    if "train_mse" in columns[1:] and _has(summary, "train_mse"):
        low = min(
            visible.min() / 1.25,
            max(low, np.nanmin(np.append(_finite(summary, "train_mse_median"), high)) / 1.25),
        )
    axes.set_ylim(low, high)
    axes.set_yscale("log")
    style.plain_log_ticks(axes.yaxis, low, high)


def _scale_x(axes: Axes, values: np.ndarray) -> None:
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


def _draw_panel(axes: Axes, panel: Panel, curves: Curves, *, names_curves: bool) -> None:
    family, summary = list(curves), curves.summary
    columns = panel.columns if len(family) == 1 else panel.columns[:1]
    categories = pd.Index(summary[curves.x].unique())
    if curves.is_numeric:
        _scale_x(axes, summary[curves.x].to_numpy(float))
    else:
        axes.set_xticks(range(len(categories)), map(shown, categories), rotation=30, ha="right")
    notes: dict[str, dict[str, Any]] = {}
    thresholds = set()
    for index, (label, rows) in enumerate(family):
        x = (
            rows[curves.x].to_numpy(float)
            if curves.is_numeric
            else categories.get_indexer(rows[curves.x])
        )
        listed = names_curves and index % -(-len(family) // 10) == 0
        for position, column in enumerate(columns):
            look = _look(len(family), index + position)
            name = (label if listed else None) if len(family) > 1 else SCORES[column]
            _draw_series(
                axes, x, rows, column, look, name if len(columns) > 1 or len(family) > 1 else None
            )
            for reference in _REFERENCES.get(column, ()):
                if _has(rows, reference):
                    dashes = {
                        "linestyle": style.DASHES[_REFERENCE_DASHES[reference]],
                        "linewidth": 1.2,
                    }
                    axes.plot(
                        x, _finite(rows, f"{reference}_median"), color=look["color"], **dashes
                    )
                    notes[SCORES[reference]] = dashes
        if (threshold := curves.threshold(rows)) is not None:
            thresholds.add(round(threshold, 6))
    if _has(summary, _PREDICTED.get(columns[0])) and (names_curves or not curves.keys):
        kinds = sorted(set(summary["theory_kind"]) & {"exact", "asymptotic"})
        notes = ({f"theory ({', '.join(kinds)})": {}} if kinds else {}) | notes
    for threshold in thresholds if len(thresholds) <= 4 else ():
        axes.axvline(threshold, color="0.55", linewidth=0.8, zorder=0)
        if names_curves:
            notes["interpolation threshold"] = {
                "color": "0.55",
                "marker": "|",
                "markersize": 10,
                "linestyle": "none",
            }
    for name, look in notes.items():
        look.setdefault("color", style.COLOURS[0] if len(family) == 1 else "0.2")
        axes.plot([], [], **look, label=name)
    _scale_y(axes, panel, summary, columns)
    axes.set_xlabel(curves.x)
    axes.set_ylabel(
        f"test {panel.label}"
        if len(columns) < len(panel.columns) and columns[0].startswith("test")
        else panel.label
    )


def _add_legends(figure: Figure, *, beside: bool) -> None:
    """A family of curves leaves no room inside the panels, so it has one legend beside them."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        if handles and not beside:
            axes.legend(handlelength=2.6)
    if beside:
        figure.axes[-1].legend(
            [*entries.values()],
            [*entries],
            loc="upper left",
            bbox_to_anchor=(1.02, 1),
            handlelength=2.6,
        )


def curve_figure(
    curves: Curves, y: str | Sequence[str] | None = None, title: str | None = None
) -> Figure:
    panels = _panels(curves, [y] if isinstance(y, str) else y)
    summary = curves.summary
    if title is None:
        fixed = [
            key
            for key in ("model", "data", "solver", "n")
            if key in summary and summary[key].nunique() == 1
        ]
        title = "   ".join(f"{key}={summary[key].iloc[0]}" for key in fixed)
    longest = max(24, *(len(label) for label, _ in curves))
    legend = 0.7 + 0.068 * min(longest, 70) if curves.keys else 0.15
    width = 0.4 + 4.6 * len(panels) + legend
    with style.styled():
        # Fixed margins: a layout engine would draw the figure twice.
        figure = Figure(figsize=(width, 4.2))
        margins = {
            "left": 0.85 / width,
            "right": 1 - legend / width,
            "top": 0.89,
            "bottom": 0.17 if curves.is_numeric else 0.27,
            "wspace": 0.26,
        }
        for position, axes in enumerate(
            figure.subplots(1, len(panels), squeeze=False, gridspec_kw=margins)[0]
        ):
            _draw_panel(axes, panels[position], curves, names_curves=position == 0)
        _add_legends(figure, beside=bool(curves.keys))
        figure.suptitle(textwrap.fill(title, int(11.5 * width)), fontsize=10.5)
        if (trials := summary["trials"].max()) > 1:
            means = " Marks on theory lines are means." if _has(summary, "theory_mse") else ""
            figure.text(
                0.99,
                0.012,
                f"Median and quartiles of {trials} trials.{means}",
                ha="right",
                fontsize=7.5,
                color="0.35",
            )
    return figure


def plot(
    results: pd.DataFrame | str | os.PathLike[str],
    path: str | os.PathLike[str] | None = None,
    *,
    x: str | None = None,
    y: str | Sequence[str] | None = None,
    title: str | None = None,
) -> Figure:
    """Draw a table from `sweep`, `risk_curve` or an `out` folder, and save it if given a path."""
    table = results if isinstance(results, pd.DataFrame) else load_results(results)
    require(len(table) and "width" in table, "There are no results to plot.")
    check_plot(Plot(x=x, y=y if y is None or isinstance(y, str) else tuple(y)), set(table))
    figure = curve_figure(Curves.of(summarise(table), x), y, title)
    if path is not None:
        style.save(figure, Path(path))
    return figure
