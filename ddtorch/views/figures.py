"""The main figure: a row of panels, with their legends and the title."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from ddtorch.plot_settings import Plot
from ddtorch.views import scales, style
from ddtorch.views.curves import NAME, RUN, Curves, Label
from ddtorch.views.lines import Entries, Painter, shade
from ddtorch.views.panels import default_scores, panel_for
from ddtorch.views.summary import shown, spread

_LEGEND_CHARACTERS = 44  # a longer entry is wrapped
_LEGEND_LINES = 18  # of names, in one column
_MOST_COLUMNS = 3
_EFFECTIVE = ("effective_params", "effective_params_test")


def _wrapped(label: Label) -> str:
    return textwrap.fill(label.plain, _LEGEND_CHARACTERS, max_lines=4)


def _listed(curves: Curves) -> tuple[list[Label], int]:
    """The names that a legend has room for, evenly spread, and the columns that they take."""
    labels = [label for label, _ in curves]
    each_column = _LEGEND_LINES // max(1 + _wrapped(label).count("\n") for label in labels)
    listed = [labels[index] for index in spread(len(labels), _MOST_COLUMNS * each_column)]
    return listed, math.ceil(len(listed) / each_column)


def add_legend(owner: Axes | Figure, entries: Entries, **placement: Any) -> Legend:
    legend = owner.legend([*entries.values()], ["entry"] * len(entries), **placement)
    for text, label in zip(legend.get_texts(), entries, strict=True):
        style.write(text, label._replace(plain=_wrapped(label)))
    return legend


def add_title(figure: Figure, summary: pd.DataFrame, title: str | None) -> None:
    """The user's title, or else the main settings that all the points share."""
    shared = [key for key in ("model", "data", "solver", "n") if key in summary]
    words = [
        f"{key}={shown(summary[key].iloc[0])}" for key in shared if summary[key].nunique() == 1
    ]
    label = Label("   ".join(words)) if title is None else Label(own=title)
    if "$" not in label.own:  # a line break would cut a formula in two
        room = int(figure.get_figwidth() * 115 / mpl.rcParams["font.size"])
        label = Label(*(textwrap.fill(part, room) if "\n" not in part else part for part in label))
    if str(label):
        style.write(figure.suptitle(""), label)


def _is_graded(curves: Curves) -> bool:
    """Whether the curves are many values of one number, which a colour bar can name."""
    if len(curves) <= _LEGEND_LINES or len(curves.keys) != 1 or curves.keys[0] in (NAME, RUN):
        return False
    return bool(curves.summary[curves.keys[0]].dtype.kind in "iuf")


def _add_colour_bar(axes: Axes, curves: Curves) -> None:
    count, (key,) = len(curves), curves.keys
    values = [rows[key].iloc[0] for _, rows in curves]
    shades = ListedColormap([shade(index, count) for index in range(count)])
    bar = axes.figure.colorbar(ScalarMappable(Normalize(-0.5, count - 0.5), shades), ax=axes)
    ticks = spread(count, 7)
    bar.set_ticks(ticks.tolist(), labels=[shown(values[tick]) for tick in ticks])
    style.write(bar.ax.yaxis.label, Label(key))


def _family_legend(painters: Sequence[Painter]) -> Entries:
    """The entries of all the panels together; of very many curves, an evenly spread sample."""
    names: Entries = {}
    kinds: Entries = {}
    for painter in painters:
        names, kinds = names | painter.names | names, kinds | painter.kinds | kinds
    if _is_graded(painters[0].curves):
        _add_colour_bar(painters[-1].axes, painters[0].curves)
        return kinds
    return {
        label: names[label] for label in _listed(painters[0].curves)[0] if label in names
    } | kinds


def _characters_across(figure: Figure) -> float:
    return float(figure.get_figwidth() * 175 / mpl.rcParams["font.size"])


def _legend_underneath(figure: Figure, entries: Entries, title: str | None = None) -> None:
    room = _characters_across(figure)
    fitting = (n for n in range(4, 1, -1) if _legend_width([*entries], n) <= room)
    add_legend(figure, entries, loc="outside lower center", ncols=next(fitting, 1), title=title)


def _legends_inside(figure: Figure, painters: Sequence[Painter]) -> None:
    """Each panel of a lone curve names its own lines. What they share is said underneath."""
    notes: Entries = {}
    for painter in painters:
        notes = notes | painter.notes | notes
        kinds = {label: kind for label, kind in painter.kinds.items() if label not in notes}
        if kinds or len(painter.names) > 1:
            add_legend(painter.axes, painter.names | kinds)
    if notes:
        _legend_underneath(figure, notes)


def _legend_outside(figure: Figure, painters: Sequence[Painter]) -> None:
    """A family leaves no room inside its panels. The legend goes beside them, or, where the
    figure is narrow for its font, underneath."""
    entries, curves = _family_legend(painters), painters[0].curves
    listed, columns = _listed(curves)
    title = f"{len(listed)} of {len(curves)} curves" if len(listed) < len(curves) else None
    if not entries:
        return
    if _is_graded(curves):
        add_legend(painters[0].axes, entries)
    elif _characters_across(figure) > _legend_width([*entries], columns) + 58 * len(painters):
        if columns == 1:
            add_legend(painters[-1].axes, entries, loc="upper left", bbox_to_anchor=(1.02, 1))
        else:
            add_legend(figure, entries, loc="outside right center", ncols=columns, title=title)
    else:
        _legend_underneath(figure, entries, title)


def _legend_width(labels: Sequence[Label], columns: int = 1) -> int:
    """The width of a legend in characters, with its samples."""
    lengths = [min(len(str(label)), _LEGEND_CHARACTERS) for label in labels]
    return sum(8 + int(column.max(initial=0)) for column in np.array_split(lengths, columns))


def _paint(row: Sequence[Axes], curves: Curves, theory: pd.DataFrame, plot: Plot) -> list[Painter]:
    painters = [Painter(axes, curves, theory) for axes in row]
    for painter, score in zip(painters, plot.scores or default_scores(curves), strict=False):
        painter.draw(panel_for(score), plot.chosen)
        if plot.xlabel is not None:
            style.write(painter.axes.xaxis.label, Label(own=plot.xlabel))
    if plot.ylim:
        scales.set_y_range(row[0], *plot.ylim)
    for axes, words in zip(row, plot.ylabels, strict=False):
        style.write(axes.yaxis.label, Label(own=words))
    return painters


def draw_on(row: Sequence[Axes], curves: Curves, theory: pd.DataFrame, plot: Plot) -> None:
    """Draw on the user's axes, a panel on each. What they hold already stays in the legend."""
    earlier = [axes.get_legend_handles_labels() for axes in row]
    painters = _paint(row, curves, theory, plot)
    for painter, (handles, labels) in zip(painters, earlier, strict=True):
        ours = _family_legend([painter]) if painter.is_family else painter.names | painter.kinds
        repeated = {style.markup(label) for label in painter.kinds}
        theirs = {
            Label(own=label): handle
            for handle, label in zip(handles, labels, strict=True)
            if label not in repeated
        }
        if theirs or ours:
            add_legend(painter.axes, theirs | ours)


def _blank(curves: Curves, panels: int, plot: Plot) -> tuple[Figure, list[Axes]]:
    beside, columns = 0, 1
    if curves.keys or len(curves) > 1:
        listed, columns = _listed(curves)
        named = max(_legend_width(listed, columns), _legend_width(listed) + 32 * (columns - 1), 40)
        beside, columns = (14, 1) if _is_graded(curves) else (named, columns)
    figure = style.blank_figure(plot, panels, 1 if columns == 1 else 1.5, beside)
    return figure, [*figure.subplots(1, panels, squeeze=False)[0]]


def _finish(figure: Figure, painters: Sequence[Painter], plot: Plot) -> Figure:
    if painters[0].is_family:
        _legend_outside(figure, painters)
    else:
        _legends_inside(figure, painters)
    add_title(figure, painters[0].curves.summary, plot.title)
    return figure


def curve_figure(curves: Curves, theory: pd.DataFrame, plot: Plot) -> Figure:
    """A panel for each score of `plot.y`, or for those that suit the sweep."""
    figure, row = _blank(curves, len(plot.scores or default_scores(curves)), plot)
    return _finish(figure, _paint(row, curves, theory, plot), plot)


def effective_figure(curves: Curves, plot: Plot) -> Figure | None:
    """The risk against the swept key, and against the effective parameters on the training and
    on the test inputs. Against the last, the second descent folds back onto the first."""
    counts = [column for column in _EFFECTIVE if f"{column}_median" in curves.summary]
    if not counts or len(curves.summary) == len(curves):
        return None
    figure, row = _blank(curves, 1 + len(counts), plot)
    summary = curves.summary.assign(**{c: curves.summary[f"{c}_median"] for c in counts})
    risk, painters = Plot(y=default_scores(curves)[0]), []
    for axes, x in zip(row, [curves.along, *counts], strict=True):
        painters += _paint(
            [axes], Curves(summary, x, curves.along, curves.keys), pd.DataFrame(), risk
        )
    return _finish(figure, painters, plot)
