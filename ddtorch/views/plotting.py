"""`ddtorch.plot`: one figure from finished runs, on new axes or on the user's."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from ddtorch.plot_settings import Plot
from ddtorch.settings import require
from ddtorch.views import epochs, figures, style
from ddtorch.views.curves import Label
from ddtorch.views.panels import default_scores
from ddtorch.views.runs import Run, Source, check_scores

Kind = Literal["curve", "heatmap", "model_wise", "epoch_wise"]


def is_figure_name(path: Path) -> bool:
    """Whether the name ends in a format that matplotlib writes."""
    return path.suffix[1:].lower() in FigureCanvasBase.get_supported_filetypes()


def _curves(run: Run, settings: Plot, row: list[Axes]) -> Figure | None:
    curves = run.curves(settings)
    check_scores(curves, settings)
    if not row:
        return figures.curve_figure(curves, run.theory, settings)
    scores = settings.scores or default_scores(curves)[: len(row)]
    require(len(scores) == len(row), f"ax has {len(row)} axes for the {len(scores)} panels of y.")
    figures.draw_on(row, curves, run.theory, settings)
    return None


def _over_time(run: Run, settings: Plot, row: list[Axes], kind: str) -> Figure | None:
    require(kind in epochs.VIEWS, f"kind={kind} must be curve, {', '.join(epochs.VIEWS)}.")
    require(len(settings.scores) <= 1, f"kind={kind} shows one score. Give one y.")
    curves = run.curves(replace(settings, y=None))
    found = epochs.surfaces(curves, run.history, settings)
    require(found, f"kind={kind} needs training curves of three or more widths, with one task.")
    require(
        settings.scores in ((), (found[0].score,)),
        f"The training curves have no values of {''.join(settings.scores)} for plot.y.",
    )
    if not row:
        return epochs.epoch_figure(found, curves.summary, settings, [kind])
    require(len(found) == len(row), f"ax has {len(row)} axes for {len(found)} curves.")
    for axes, surface in zip(row, found, strict=True):
        epochs.VIEWS[kind](axes, surface)
    return None


def plot(
    results: Source | Sequence[Source] | Mapping[str, Source],
    path: str | os.PathLike[str] | None = None,
    *,
    x: str | None = None,
    y: str | Sequence[str] | None = None,
    title: str | None = None,
    ax: Axes | Sequence[Axes] | None = None,
    kind: Kind = "curve",
) -> Figure:
    r"""Draw finished runs, and save the figure if given a `path`. Nothing is fitted.

    `results` is a run, a list of runs, or a mapping from labels to runs. A run is an `out` folder,
    a CSV file, or a table from `sweep` or `risk_curve`. `x` is any column, and `y` the score for
    each panel. `ax` takes your own axes, one for each panel. For trained models, `x="time"` draws
    the training curves, and `kind` picks a view of one score over width and time.

    The figure follows your matplotlib settings. Titles and the mapping's labels may hold
    mathematics; names that come from data files stay text.

    >>> import pandas as pd
    >>> narrow = pd.DataFrame({"width": [10, 20, 40], "test_mse": [0.9, 4.0, 0.6]})
    >>> figure = plot({r"$\lambda = 0$": narrow}, title="Risk against $p$")
    >>> figure.axes[0].get_ylabel()
    'test mean squared error'
    """
    settings = Plot(x=x, y=y if y is None or isinstance(y, str) else tuple(y), title=title)
    row = [] if ax is None else [*np.ravel(np.array(ax, dtype=object))]
    require(all(isinstance(axes, Axes) for axes in row), "ax must be matplotlib axes.")
    target = None if path is None else Path(path).expanduser()
    require(
        target is None or not target.suffix or is_figure_name(target),
        f"{path} must end in a figure format, such as .png, .pdf or .svg.",
    )
    run = Run.joined(results)
    if x is None and run.is_history and kind == "curve":
        settings = replace(settings, x="time")
    with style.styled(settings):
        if kind == "curve":
            figure = _curves(run, settings, row)
        else:
            figure = _over_time(run, settings, row, kind)
        if figure is None:
            figure = row[0].figure.figure  # the whole figure, if the axes lie in a subfigure
            if title is not None:
                style.write(row[0].title, Label(own=title))
        if target is not None:
            style.save(figure, target)
    return figure
