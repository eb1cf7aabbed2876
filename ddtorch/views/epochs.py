"""One score over model size and training time: the heat map, and its cuts along both axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from ddtorch.plot_settings import Plot
from ddtorch.views import scales, style
from ddtorch.views.curves import NAME, RUN, Curves, Label
from ddtorch.views.figures import add_title
from ddtorch.views.lines import time_name
from ddtorch.views.maps import MOST_PANELS, paint_cells
from ddtorch.views.panels import axis_name, panel_for
from ddtorch.views.summary import shown, spread
from ddtorch.views.thresholds import Threshold, threshold

_SIZES = ("width", "fake_features", "data.n")
_JUDGES = ("val_error", "val_loss")  # as for `solver.keep=best`
_MOST_TIMES = 60
_CUTS = 4  # sizes that get an epoch-wise curve


@dataclass(frozen=True)
class Surface:
    """One curve's score at every size and time, as medians over trials.

    `grid` has a row for each time and a column for each size. A run that has ended keeps its last
    value. `best` is, for each size, the score at the logged time of least validation error. With no
    validation rows it `is_oracle`: the time is then chosen by the score itself, which flatters it.

    >>> grid = pd.DataFrame({8: [0.5, 0.2, 0.4]}, index=[1, 10, 100])
    >>> Surface("test_error", "width", "epochs", Label(), grid, grid.min(), None).best[8]
    np.float64(0.2)
    """

    score: str
    size_name: str
    time_name: str
    label: Label
    grid: pd.DataFrame
    best: pd.Series
    threshold: Threshold | None
    is_oracle: bool = True


def _default_score(history: pd.DataFrame, plot: Plot) -> str | None:
    """The first of `plot.y` that was logged; or else the test error, where there are classes."""
    ranked = (*plot.scores, "test_error", "test_mse", "test_loss")
    return next((name for name in ranked if name in history and history[name].notna().any()), None)


def surfaces(curves: Curves, history: pd.DataFrame, plot: Plot) -> list[Surface]:
    """A surface for each of the first few curves that have at least three sizes and times."""
    score = _default_score(history, plot)
    if score is None or history["visit"].any() or curves.along not in _SIZES:
        return []
    size = curves.along if curves.can_fold or not curves.is_numeric else curves.x
    curves = Curves(curves.summary, size, curves.along, curves.keys)
    found: list[Surface] = []
    keys = [key for key in ("point", NAME, RUN) if key in history]
    family = list(curves)
    if curves.keys == ("solver.epochs",):  # the longest run passes through all the others
        family = [max(family, key=lambda curve: curve[1]["solver.epochs"].fillna(np.inf).max())]
    for label, rows in family:
        judges = [name for name in _JUDGES if name in history and name != score]
        own = history[[*keys, "trial", "time", score, *judges]].merge(rows[[*keys, size]], on=keys)
        if len(found) == MOST_PANELS or own[score].isna().all():
            continue
        # A score that is logged but missing has diverged, and must not keep its earlier value.
        own[score] = own[score].where(own[score] < scales.LARGEST_DRAWN, np.inf)
        runs = own.groupby(["time", size, "trial"])[score].first()
        runs = runs.unstack([size, "trial"]).sort_index()
        times = runs.index
        if len(times) > _MOST_TIMES:
            wanted = np.geomspace(max(times[0], 1), times[-1], _MOST_TIMES)
            times = times[np.unique(times.searchsorted(wanted).clip(max=len(times) - 1))]
        grid = runs.ffill().loc[times[times > 0]].T.groupby(size).median().T
        if min(grid.shape) > 2 and np.isfinite(grid.iloc[-1]).any():
            ranking = [name for name in _JUDGES if name in own and own[name].notna().any()]
            chosen = own.sort_values([*(ranking or [score]), "time"]).drop_duplicates(
                [size, "trial"]
            )
            best, place = chosen.groupby(size)[score].median(), threshold(curves, rows)
            names = score, size, time_name(rows)
            found.append(Surface(*names, label, grid, best, place, is_oracle=not ranking))
    return found


def _edges(centres: pd.Index, transform: Any) -> np.ndarray:
    """Cell borders halfway between the centres, as the axis shows them."""
    places = transform.transform(centres.to_numpy(float))
    middles = (places[1:] + places[:-1]) / 2
    borders = np.r_[2 * places[0] - middles[0], middles, 2 * places[-1] - middles[-1]]
    return np.asarray(transform.inverted().transform(borders))


def _scale_score(axes: Axes, surface: Surface) -> None:
    values = np.concatenate([line.get_ydata() for line in axes.lines])
    positive = values[np.isfinite(values) & (values > 0)]
    if panel_for(surface.score).log and len(positive) and not (values < 0).any():
        middle = np.median(positive)
        low, high = np.clip([positive.min(), positive.max()], middle / 1e12, middle * 1e12)
        scales.set_log_y(axes, low / 1.1, high * 1.2)
    style.write(axes.yaxis.label, Label(axis_name(surface.score)))


def _look(index: int) -> dict[str, Any]:
    colours = style.colours()
    return {"color": colours[index % len(colours)], "linestyle": style.DASHES[index]}


def draw_heat_map(axes: Axes, surface: Surface) -> None:
    grid = surface.grid
    scales.scale_x(axes, grid.columns.to_numpy(float))
    axes.set_yscale("log")
    scales.plain_log_ticks(axes.yaxis, grid.index[0], grid.index[-1])
    x_edges = _edges(grid.columns, axes.xaxis.get_transform())
    y_edges = _edges(grid.index, axes.yaxis.get_transform())
    # Untrained models score far worse than any other, and would hide the peak in one colour.
    cells = grid.to_numpy(float)
    later = cells[grid.index >= np.sqrt(grid.index[-1])]
    top = later[np.isfinite(later)].max(initial=-np.inf)
    paint_cells(axes, (x_edges, y_edges), cells, surface.score, top)
    if surface.threshold:
        outline = [withStroke(linewidth=2.4, foreground="black")]
        look: dict[str, Any] = {"color": "white", "linestyle": "--", "path_effects": outline}
        axes.axvline(surface.threshold.x, **look, label=surface.threshold.name)
        axes.legend(loc="lower right", frameon=True)
    style.write(axes.xaxis.label, Label(surface.size_name))
    style.write(axes.yaxis.label, Label(surface.time_name))
    style.write(axes.title, surface.label)


def draw_model_wise(axes: Axes, surface: Surface) -> None:
    """The score against size at the end, earlier on, and at each size's best time."""
    grid = surface.grid
    scales.scale_x(axes, grid.columns.to_numpy(float))
    # A tenth of the way, or much less of a run that is very long.
    wanted = min(grid.index[-1] / 10, max(np.sqrt(grid.index[-1]), 1000))
    earlier = grid.index[np.abs(np.log(grid.index[:-1] / wanted)).argmin()]
    stop = "best by test (oracle)" if surface.is_oracle else "best by validation"
    cuts = {
        "at the end": grid.iloc[-1],
        f"after {scales.number(earlier)} {surface.time_name}": grid.loc[earlier],
        stop: surface.best,
    }
    for index, (words, values) in enumerate(cuts.items()):
        marks: dict[str, Any] = {
            "marker": style.MARKERS[index],
            "markerfacecolor": axes.get_facecolor(),
        }
        marked = spread(len(values), 30).tolist()
        axes.plot(values, **_look(index), **marks, markevery=marked, label=words)
    _scale_score(axes, surface)
    if surface.threshold:
        look: dict[str, Any] = {"color": style.ink(), "alpha": 0.5, "linewidth": 0.8}
        axes.axvline(surface.threshold.x, **look, label=surface.threshold.name)
    style.write(axes.xaxis.label, Label(surface.size_name))
    axes.legend()


def draw_epoch_wise(axes: Axes, surface: Surface) -> None:
    """The score against time for a few sizes: both ends, and the nearest to the threshold."""
    grid, sizes = surface.grid, surface.grid.columns.to_numpy(float)
    chosen = spread(len(sizes), _CUTS)
    if surface.threshold:
        nearest = int(np.abs(sizes - surface.threshold.x).argmin())
        chosen[1 + np.abs(chosen[1:-1] - nearest).argmin()] = nearest
    scales.scale_x(axes, grid.index.to_numpy(float), log=True)
    for index, position in enumerate(np.unique(chosen)):
        words = f"{surface.size_name}={shown(grid.columns[position])}"
        axes.plot(grid.iloc[:, position], **_look(index), label=style.markup(Label(words)))
    _scale_score(axes, surface)
    style.write(axes.xaxis.label, Label(surface.time_name))
    axes.legend()


VIEWS = {"heatmap": draw_heat_map, "model_wise": draw_model_wise, "epoch_wise": draw_epoch_wise}


def epoch_figure(
    found: Sequence[Surface], summary: pd.DataFrame, plot: Plot, views: Sequence[str] = (*VIEWS,)
) -> Figure | None:
    """A row for each surface, with a panel for each of the `views`."""
    if not found:
        return None
    figure = style.blank_figure(plot, len(views), len(found), beside=8)
    rows = figure.subplots(len(found), len(views), squeeze=False)
    for row, surface in zip(rows, found, strict=True):
        for axes, view in zip(row, views, strict=True):
            VIEWS[view](axes, surface)
        style.write(row[0].title, surface.label)
    add_title(figure, summary, plot.title)
    return figure
