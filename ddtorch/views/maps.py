"""Heat maps over two keys or over tasks, and pictures of fitted functions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from ddtorch.plot_settings import Plot
from ddtorch.views import scales, style
from ddtorch.views.curves import Curves, Label
from ddtorch.views.panels import axis_name, panel_for, risk_of
from ddtorch.views.summary import has, shown, spread

MOST_PANELS = 4


def paint_cells(
    axes: Axes,
    edges: tuple[np.ndarray, np.ndarray],
    cells: np.ndarray,
    score: str,
    top: float = np.inf,
) -> None:
    """Colour a grid of (rows, columns) values of a score, between the x and y `edges`, and add a
    colour bar that ends at `top` or lower. Infinite values are left blank."""
    values = np.ma.masked_invalid(cells)
    known = values.compressed()
    positive, top = known[known > 0], min(top, known.max(initial=-np.inf))
    norm = Normalize(vmax=top if top > known.min(initial=np.inf) else None)
    if panel_for(score).log and len(positive) and top > 10 * positive.min() and known.min() >= 0:
        # The very top of the peak would take up the whole colour range.
        top = np.clip(np.quantile(positive, 0.98), 10 * positive.min(), top)
        norm = LogNorm(positive.min(), top, clip=True)
    mesh = axes.pcolormesh(*edges, values, norm=norm, rasterized=True)
    axes.grid(False)
    cut = len(known) and norm.vmax is not None and known.max() > norm.vmax
    bar = axes.figure.colorbar(mesh, ax=axes, extend="max" if cut else "neither")
    style.write(bar.ax.yaxis.label, Label(axis_name(score)))
    if isinstance(norm, LogNorm) and norm.vmin and norm.vmax:
        scales.plain_log_ticks(bar.ax.yaxis, norm.vmin, norm.vmax)


def _equal_cells(axes: Axes, grid: pd.DataFrame, score: str) -> None:
    """One square for each value, with the index up the side."""
    y_edges, x_edges = (np.arange(count + 1) - 0.5 for count in grid.shape)
    paint_cells(axes, (x_edges, y_edges), grid.to_numpy(float), score)
    for axis, ticks, most in ((axes.xaxis, grid.columns, 5), (axes.yaxis, grid.index, 7)):
        at = spread(len(ticks), most)
        rounded = [float(f"{t:.3g}") if t % 1 or t >= 1e6 else t for t in ticks[at]]
        axis.set_ticks(at, [scales.number(tick) for tick in rounded])
        style.write(axis.label, Label(str(ticks.name)))


def _heat_maps(
    grids: Sequence[tuple[Label, pd.DataFrame]], score: str, plot: Plot
) -> Figure | None:
    if not grids:
        return None
    figure = style.blank_figure(plot, len(grids), beside=8)
    row = figure.subplots(1, len(grids), squeeze=False)[0]
    for axes, (title, grid) in zip(row, grids, strict=True):
        _equal_cells(axes, grid, score)
        style.write(axes.title, title)
    return figure


def two_key_map(curves: Curves, plot: Plot) -> Figure | None:
    """The median of the first score over two numeric keys with at least three values each."""
    summary, along = curves.summary, curves.along
    score = next((name for name in plot.scores if has(summary, name)), risk_of(summary))
    if len(curves.keys) != 1 or not curves.is_numeric or not has(summary, score):
        return None
    (key,) = curves.keys
    if summary[key].dtype.kind not in "iuf" or summary[[key, along]].nunique().min() < 3:
        return None
    grid = summary.groupby([key, along])[f"{score}_median"].first().unstack()
    return _heat_maps([(Label(), grid)], score, plot)


def task_map(curves: Curves, tasks: pd.DataFrame, plot: Plot) -> Figure | None:
    """The test error on each task after each visit, beside the theory if there is one point."""
    if tasks.empty:
        return None
    named = [
        (f"{label}, " * bool(str(label)) + f"{curves.along}={shown(value)}", point)
        for label, rows in curves
        for value, point in zip(rows[curves.along], rows["point"], strict=True)
        if (tasks["point"] == point).any()
    ]
    grids = []
    for position in spread(len(named), MOST_PANELS):
        title, point = named[position]
        own = tasks[tasks["point"] == point]
        own = own.assign(**{"tasks learnt": own["visit"] + 1})
        headings = {"test_mse": title} | ({"theory_mse": "theory"} if len(named) == 1 else {})
        for column, heading in headings.items():
            if column in own and own[column].notna().any():
                grid = own.pivot(index="task", columns="tasks learnt", values=column)
                grids.append((Label(heading), grid))
    return _heat_maps(grids, "test_mse", plot)


def fits_figure(
    train: np.ndarray, test: np.ndarray, fitted: dict[int, np.ndarray], plot: Plot
) -> Figure:
    """Fitted functions of one input. `train` and `test` have the columns (input, target), and
    `fitted` maps each width to its predictions at the test inputs."""
    order, (low, high) = test[:, 0].argsort(), (test[:, 1].min(), test[:, 1].max())
    figure, colours = style.blank_figure(plot, len(fitted)), 2 * style.colours()
    row = figure.subplots(1, len(fitted), squeeze=False)[0]
    for axes, (width, predictions) in zip(row, fitted.items(), strict=True):
        axes.plot(*test[order].T, color="0.5", linestyle="--", linewidth=1, label="target")
        axes.plot(test[order, 0], predictions[order], color=colours[0], label="fit")
        samples = {"color": colours[1], "markeredgecolor": style.ink()}
        axes.plot(*train.T, "o", **samples, label="training samples")
        margin = (high - low) / 3
        axes.set(title=f"width={width}", xlabel="input", ylim=(low - margin, high + margin))
    row[0].legend()
    return figure
