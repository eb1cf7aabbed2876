"""The main figure: measurements as marks, theory as lines, one panel for each kind of score."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ddtorch.plot_settings import Plot
from ddtorch.results import style
from ddtorch.results.columns import SCORES, check_plot
from ddtorch.results.panels import (
    PREDICTED,
    REFERENCES,
    Panel,
    choose_panels,
    finite,
    has,
    scale_x,
    scale_y,
)
from ddtorch.results.store import load_results
from ddtorch.results.summary import Curves, shown, summarise
from ddtorch.settings import require

_REFERENCE_DASHES = {
    "bound_mse": 5,
    "kernel_mse": 3,
    "kernel_error": 3,
    "central_mse": 6,
    "matched_ridge_mse": 7,
}
_MOST_MARKS = 40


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
    if len(x) <= _MOST_MARKS or not has(rows, column):
        return list(range(len(x)))
    along = axes.xaxis.get_transform().transform(x)
    spread = np.searchsorted(along, np.linspace(along[0], along[-1], _MOST_MARKS))
    return sorted({*spread.tolist(), int(np.nan_to_num(finite(rows, f"{column}_median")).argmax())})


def _draw_series(
    axes: Axes,
    x: np.ndarray,
    rows: pd.DataFrame,
    column: str,
    look: dict[str, Any],
    label: str | None,
) -> None:
    """The median with its quartiles; where there is theory, that line and the mean as marks."""
    colour, predicted = look["color"], PREDICTED.get(column)
    marks: dict[str, Any] = {
        "markevery": _marked(axes, x, rows, column),
        "markerfacecolor": "white",
    }
    on_theory = has(rows, predicted) and not (
        column == "test_mse" and (rows["theory_kind"] == "bound").any()
    )
    if on_theory:
        own = None if has(rows, column) else label
        axes.plot(
            x,
            finite(rows, f"{predicted}_mean"),
            color=colour,
            linestyle=look["linestyle"],
            label=own,
        )
    if not has(rows, column):
        return
    several = rows["trials"].max() > 1
    if several:
        axes.fill_between(
            x,
            finite(rows, f"{column}_q25"),
            finite(rows, f"{column}_q75"),
            color=colour,
            alpha=0.14,
            linewidth=0,
        )
    if not on_theory:
        axes.plot(x, finite(rows, f"{column}_median"), **look, **marks, linewidth=1.1, label=label)
        return
    if several or len(x) > _MOST_MARKS:
        axes.plot(x, finite(rows, f"{column}_median"), color=colour, linewidth=0.6, alpha=0.5)
    marks |= {**look, "linestyle": "none"}
    axes.plot(x, finite(rows, f"{column}_mean"), **marks, label=label)


def _draw_panel(axes: Axes, panel: Panel, curves: Curves, *, names_curves: bool) -> None:
    family, summary = list(curves), curves.summary
    columns = panel.columns if len(family) == 1 else panel.columns[:1]
    categories = pd.Index(summary[curves.x].unique())
    if curves.is_numeric:
        scale_x(axes, summary[curves.x].to_numpy(float))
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
            for reference in REFERENCES.get(column, ()):
                if has(rows, reference):
                    dashes = {
                        "linestyle": style.DASHES[_REFERENCE_DASHES[reference]],
                        "linewidth": 1.2,
                    }
                    axes.plot(x, finite(rows, f"{reference}_median"), color=look["color"], **dashes)
                    notes[SCORES[reference]] = dashes
        if (threshold := curves.threshold(rows)) is not None:
            thresholds.add(round(threshold, 6))
    if has(summary, PREDICTED.get(columns[0])) and (names_curves or not curves.keys):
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
    scale_y(axes, panel, summary, columns)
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
    panels = choose_panels(curves, [y] if isinstance(y, str) else y)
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
            means = " Marks on theory lines are means." if has(summary, "theory_mse") else ""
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
