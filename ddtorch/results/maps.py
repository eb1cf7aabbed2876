"""The other figures: heat maps, training curves and fitted functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from ddtorch.results import style
from ddtorch.results.summary import Curves, across_visits, shown, spread

_MOST_PANELS = 4
_LARGEST_DRAWN = 1e50  # a diverging loss would overflow the axis


def _row_of_axes(count: int) -> tuple[Figure, Any]:
    figure = Figure(figsize=(1 + 4.2 * count, 4), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False)[0]


def _heat(axes: Axes, grid: pd.DataFrame, label: str, title: str = "") -> None:
    """One cell for each value, with the index up the side; infinite cells are blank."""
    values = np.ma.masked_invalid(grid.to_numpy(float))
    positive = values[values > 0].compressed()
    norm = Normalize()
    if len(positive) and positive.max() > 10 * positive.min():
        # The very top of the peak would take up the whole colour range.
        norm = LogNorm(positive.min(), max(np.quantile(positive, 0.98), 10 * positive.min()))
    image = axes.imshow(
        values, origin="lower", aspect="auto", norm=norm, cmap="magma", interpolation="nearest"
    )
    for axis, ticks in ((axes.xaxis, grid.columns), (axes.yaxis, grid.index)):
        at = spread(len(ticks), 5 if axis is axes.xaxis else 7)
        axis.set_ticks(
            at,
            [
                style.number(float(f"{tick:.3g}") if tick % 1 or tick >= 1e6 else tick)
                for tick in ticks[at]
            ],
        )
        axis.set_label_text(str(ticks.name))
    axes.set_title(title, fontsize=9.5)
    bar = axes.figure.colorbar(image, ax=axes, label=label)
    if isinstance(norm, LogNorm) and norm.vmin and norm.vmax:
        style.plain_log_ticks(bar.ax.yaxis, norm.vmin, norm.vmax)


def _heat_maps(grids: Sequence[tuple[str, pd.DataFrame]], label: str) -> Figure | None:
    if not grids:
        return None
    with style.styled():
        figure, row = _row_of_axes(len(grids))
        for axes, (title, grid) in zip(row, grids, strict=True):
            _heat(axes, grid, label, title)
    return figure


def two_key_map(curves: Curves) -> Figure | None:
    """Median test error over two numeric keys with at least three values each."""
    summary = curves.summary
    if len(curves.keys) != 1 or not curves.is_numeric or "test_mse_median" not in summary:
        return None
    (key,) = curves.keys
    if (
        summary[key].dtype.kind not in "iuf"
        or min(summary[key].nunique(), summary[curves.x].nunique()) < 3
    ):
        return None
    grid = summary.dropna(subset=[key, curves.x]).pivot(
        index=key, columns=curves.x, values="test_mse_median"
    )
    return _heat_maps([("", grid)], "test mean squared error")


def epoch_map(curves: Curves, history: pd.DataFrame) -> Figure | None:
    """Test error over size and training time. A run that has ended keeps its last value."""
    if (
        history.empty
        or history["visit"].any()
        or curves.x not in ("width", "params", "fake_features", "data.n")
    ):
        return None
    medians = history.groupby(["time", "point"])["test_mse"].median().unstack()
    times = (
        medians.index
        if len(medians) <= 40
        else np.unique(np.geomspace(1, medians.index[-1], 40).round())
    )
    medians = medians.ffill().reindex(times, method="ffill").rename_axis("steps, epochs or rounds")
    grids = []
    for label, rows in curves:
        rows = rows[rows["point"].isin(medians.columns)]
        if len(rows) > 2 and len(times) > 2:
            grids.append((label, medians[rows["point"]].set_axis(pd.Index(rows[curves.x]), axis=1)))
    return _heat_maps(grids[:_MOST_PANELS], "test mean squared error")


def task_map(curves: Curves, tasks: pd.DataFrame) -> Figure | None:
    """The test error on each task after each visit, beside the theory if there is one point."""
    if tasks.empty:
        return None
    named = [
        (f"{label}, " * bool(label) + f"{curves.x}={shown(x)}", point)
        for label, rows in curves
        for x, point in zip(rows[curves.x], rows["point"], strict=True)
        if (tasks["point"] == point).any()
    ]
    grids = []
    for position in spread(len(named), _MOST_PANELS):
        title, point = named[position]
        own = tasks[tasks["point"] == point].assign(
            **{"tasks learnt": lambda rows: rows["visit"] + 1}
        )
        columns = {"test_mse": title} | (
            {"theory_mse": "theory (exact)"} if len(named) == 1 else {}
        )
        for column, heading in columns.items():
            if column in own and own[column].notna().any():
                grids.append(
                    (heading, own.pivot(index="task", columns="tasks learnt", values=column))
                )
    return _heat_maps(grids, "test mean squared error")


def training_figure(history: pd.DataFrame) -> Figure:
    """One point's losses, and its distance from the exact solution or the start, over time."""
    medians = history.groupby(["visit", "time"]).median(numeric_only=True).reset_index()
    time = across_visits(medians, "time")
    candidates = (
        ("train_mse", "test_mse"),
        ("train_error", "test_error"),
        ("min_norm_distance",),
        ("distance_from_init",),
    )
    panels = [columns for columns in candidates if columns[0] in medians]
    with style.styled():
        figure, row = _row_of_axes(len(panels))
        for axes, columns in zip(row, panels, strict=True):
            values = medians[list(columns)].where(lambda values: values < _LARGEST_DRAWN)
            for position, column in enumerate(reversed(columns)):
                axes.plot(
                    time,
                    values[column],
                    color=style.COLOURS[position],
                    linestyle=style.DASHES[position],
                    marker=".",
                    label=column,
                )
            axes.set(xscale="log", xlabel="steps, epochs or rounds")
            style.plain_log_ticks(axes.xaxis, 1, max(time.max(), 2))
            positive = values[values > 0]
            if "test_error" not in columns and positive.notna().any(axis=None):
                low = (
                    positive.min(axis=None)
                    if len(columns) == 1
                    else max(positive.min(axis=None), positive[columns[1]].min() / 1e3)
                )
                axes.set(yscale="log", ylim=(low / 1.5, positive.max(axis=None) * 1.5))
                style.plain_log_ticks(axes.yaxis, *axes.get_ylim())
            axes.legend()
    return figure


def fits_figure(train: np.ndarray, test: np.ndarray, fitted: dict[int, np.ndarray]) -> Figure:
    """Fitted functions of one input. `train` and `test` have the columns (input, target)."""
    order, (low, high) = test[:, 0].argsort(), (test[:, 1].min(), test[:, 1].max())
    with style.styled():
        figure, row = _row_of_axes(len(fitted))
        for axes, (width, predictions) in zip(row, fitted.items(), strict=True):
            axes.plot(*test[order].T, color="0.5", linestyle="--", linewidth=1, label="target")
            axes.plot(test[order, 0], predictions[order], color=style.COLOURS[0], label="fit")
            axes.plot(
                *train.T,
                "o",
                color=style.COLOURS[1],
                markeredgecolor="black",
                label="training samples",
            )
            axes.set(
                title=f"width={width}",
                xlabel="input",
                ylim=(low - (high - low) / 3, high + (high - low) / 3),
            )
        row[0].legend()
    return figure
