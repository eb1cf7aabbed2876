"""One panel: measurements as marks, theory as lines, and a legend entry for all that is drawn."""

from __future__ import annotations

from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ddtorch.views import scales, style, thresholds
from ddtorch.views.curves import Curves, Label
from ddtorch.views.panels import (
    CLOCKS,
    PREDICTED,
    REFERENCES,
    Panel,
    axis_name,
    is_drawn,
    name_of,
)
from ddtorch.views.summary import finite, has, shown
from ddtorch.views.theory_line import broken_at_poles, is_predicted, theory_line

Entries = dict[Label, Artist]  # a legend: each label with the sample that is drawn beside it

_REFERENCE_DASHES = {
    "theory_kernel_mse": 4,
    "bound_mse": 5,
    "central_mse": 6,
    "matched_ridge_mse": 7,
}
_DOTTED = 3
_MOST_MARKS = 40
_MOST_THRESHOLDS = 4
_RANGE_ABOVE_CHOSEN = 1000
_CURVE = "ddtorch curve"  # marks our lines, so that a later call on the same axes can count them
_UNITS = {"gd": "steps", "sgd": "epochs", "cocoa": "rounds"}


def time_name(summary: pd.DataFrame) -> str:
    """The unit in which these points' solver counts its training time."""
    solvers = set(summary.get("solver", ()))
    return _UNITS.get(solvers.pop(), "training time") if len(solvers) == 1 else "training time"


def shade(index: int, count: int) -> Any:
    """A colour for each of many curves, in their order."""
    return mpl.colormaps["viridis"](0.9 * index / count)


def _isolated(values: np.ndarray) -> list[int]:
    """The finite values with a gap on both sides, which a line alone would not show."""
    known = np.pad(np.isfinite(values), 1)
    return [*np.flatnonzero(known[1:-1] & ~known[:-2] & ~known[2:]).tolist()]


class Painter:
    """Draws curves on one set of axes, and collects the legend of what it really drew.

    `names` then holds an entry for each curve or score, and `kinds` one for each kind of line,
    such as the theory or the threshold. `notes` are those kinds that say how to read any panel.
    `theory` is a run's table of predictions between its points, and may be empty.

    >>> from matplotlib.figure import Figure
    >>> from ddtorch.views.panels import panel_for
    >>> from ddtorch.views.summary import summarise
    >>> rows = pd.DataFrame({"width": [1, 2], "test_mse": [4, 3], "theory_mse": [4.1, 2.9]})
    >>> painter = Painter(Figure().subplots(), Curves.of(summarise(rows)), pd.DataFrame())
    >>> painter.draw(panel_for("test_mse"))
    >>> [str(label) for label in painter.names | painter.kinds]
    ['test', 'theory']
    """

    def __init__(self, axes: Axes, curves: Curves, theory: pd.DataFrame) -> None:
        self.axes, self.curves, self.theory = axes, curves, theory
        self.names: Entries = {}
        self.kinds: Entries = {}
        self.notes: Entries = {}
        self.is_family = bool(curves.keys) or len(curves) > 1
        self._earlier = sum(line.get_gid() == _CURVE for line in axes.lines)
        values = curves.summary[curves.x]
        self._categories = None if values.dtype.kind in "iuf" else pd.Index(values.unique())
        self._ink = style.ink()
        self._depth = 1e3 if curves.along in CLOCKS else 2.5

    def draw(self, panel: Panel, chosen: str | None = None) -> None:
        """`chosen` is the id of a point to mark with a star."""
        summary = self.curves.summary
        columns = self._columns(panel)
        earlier_range = self.axes.get_ylim() if self._earlier else None
        self._scale_x()
        has_theory = any(is_predicted(summary, c) for c in (*columns, "test_mse", "test_error"))
        colours = []
        for index, (label, rows) in enumerate(self.curves):
            for position, column in enumerate(columns):
                look = self._look(index + position, has_theory)
                if is_drawn(rows, column):
                    name = label if self.is_family else Label(name_of(column))
                    self._draw_series(rows, column, look, name)
            colours.append(self._look(index, has_theory)["color"])
            for column in columns:
                self._draw_references(rows, column, colours[-1])
        self._draw_thresholds(colours)
        self._scale_y(panel, columns, earlier_range)
        if chosen and columns and "point" in summary and has(summary, columns[0]):
            self._draw_chosen(summary[summary["point"] == chosen], columns[0])
        style.write(self.axes.yaxis.label, Label(panel.label_of(columns)))

    def _columns(self, panel: Panel) -> list[str]:
        """The scores that will show. A training loss that is zero throughout would not."""
        summary = self.curves.summary
        columns = [column for column in panel.columns if is_drawn(summary, column)]
        limits = scales.log_range(summary, columns, self._depth) if panel.log else None
        others = [
            column
            for column in columns[1:]
            if not (limits and has(summary, column))
            or (finite(summary, f"{column}_median") > limits[0]).any()
        ]
        return columns[:1] if self.is_family else [*columns[:1], *others]

    def _look(self, index: int, has_theory: bool) -> dict[str, Any]:
        """Where a figure has theory, solid lines are kept for it."""
        colours, count = style.colours(), len(self.curves)
        if count > len(style.COLOURS):
            marker = style.MARKERS[index % len(style.MARKERS)]
            return {"color": shade(index, count), "marker": marker, "linestyle": "-"}
        index += self._earlier
        dashes = style.DASHES[has_theory:]
        return {
            "color": colours[index % len(colours)],
            "marker": style.MARKERS[index % len(style.MARKERS)],
            "linestyle": dashes[index % len(dashes)],
        }

    def _x(self, rows: pd.DataFrame) -> np.ndarray:
        if self._categories is None:
            return finite(rows, self.curves.x)
        return np.asarray(self._categories.get_indexer(rows[self.curves.x]), float)

    def _scale_x(self) -> None:
        x, summary = self.curves.x, self.curves.summary
        if self._categories is not None:
            count = len(self._categories)
            self.axes.set(xticks=range(count), xlim=(-0.5, count - 0.5))
            names = [shown(value) for value in self._categories]
            self.axes.set_xticklabels(
                names, rotation=30, ha="right", parse_math=False, usetex=False
            )
        elif self.axes.get_xscale() == "linear" and not self._earlier:
            scales.scale_x(self.axes, finite(summary, x), log=x in CLOCKS)
        style.write(
            self.axes.xaxis.label, Label(time_name(summary) if x == "time" else axis_name(x))
        )

    def _scale_y(
        self, panel: Panel, columns: list[str], earlier: tuple[float, float] | None
    ) -> None:
        limits = scales.log_range(self.curves.summary, columns, self._depth) if panel.log else None
        if limits is None:
            return
        low, high = limits
        if any(
            is_predicted(rows, columns[0]) and thresholds.poles(self.curves, rows)
            for _, rows in self.curves
        ):
            high *= 2  # room to see the theory climb towards its pole
        if earlier and earlier[0] > 0:
            low, high = min(low, earlier[0]), max(high, earlier[1])
        scales.set_log_y(self.axes, low, high)

    def _kind(self, words: str, sample: Artist) -> str:
        """Enter a kind of line in the legend, and return the label for the line itself."""
        label = Label(words)
        is_new = label not in self.kinds
        self.kinds.setdefault(label, sample)
        return words if is_new else f"_{words}"

    def _note(self, words: str, sample: Artist) -> str:
        self.notes.setdefault(Label(words), sample)
        return self._kind(words, sample)

    def _line(self, x: np.ndarray, y: np.ndarray, **look: Any) -> Line2D:
        """A point with no place on the horizontal axis is a level right across the panel."""
        if np.isnan(x).all():
            dashes = "--" if look.get("linestyle") == "none" else look.get("linestyle", "-")
            look.update(marker="", linestyle=dashes)
            return self.axes.axhline(y[0], **look)
        if "marker" not in look and (alone := _isolated(y)):
            look |= {"marker": "_", "markersize": 12, "markevery": alone}
        return self.axes.plot(x, y, **look)[0]

    def _draw_kind(self, x: np.ndarray, y: np.ndarray, words: str, **look: Any) -> Line2D | None:
        """Draw a line that the legend explains by its look, unless it has nothing to show."""
        if not np.isfinite(y).any():
            return None
        sample = Line2D([], [], **look | ({"color": self._ink} if self.is_family else {}))
        return self._line(x, y, **look, label=self._kind(words, sample))

    def _marked(self, x: np.ndarray, values: np.ndarray) -> list[int]:
        """Evenly spread points of a dense curve, and its peak."""
        if len(x) <= _MOST_MARKS:
            return list(range(len(x)))
        places = self.axes.xaxis.get_transform().transform(x)
        travelled = np.nancumsum(np.abs(np.diff(places, prepend=places[0])))
        spread = np.searchsorted(travelled, np.linspace(0, travelled[-1], _MOST_MARKS))
        return sorted({*spread.tolist(), int(np.nan_to_num(values).argmax())})

    def _draw_series(
        self, rows: pd.DataFrame, column: str, look: dict[str, Any], name: Label
    ) -> None:
        """The median with its quartiles. Theory predicts the mean, so on it the marks are means."""
        colour, line = look["color"], None
        if on_theory := is_predicted(rows, column):
            kinds = set(self.curves.summary.get("theory_kind", ())) & {"exact", "asymptotic"}
            words = f"theory ({', '.join(sorted(kinds))})" if kinds else "theory"
            x, y = theory_line(self.curves, rows, self._x(rows), PREDICTED[column], self.theory)
            line = self._draw_kind(x, y, words, color=colour, linestyle="-")
        if has(rows, column):
            line = self._draw_measured(rows, column, look, on_theory=on_theory) or line
        elif not self.is_family:
            return
        if line is not None:
            line.set(label=style.markup(name), gid=_CURVE)
            self.names[name] = line

    def _draw_measured(
        self, rows: pd.DataFrame, column: str, look: dict[str, Any], *, on_theory: bool
    ) -> Line2D | None:
        x, medians = self._x(rows), finite(rows, f"{column}_median")
        colour, trials = look["color"], self.curves.summary["trials"].max()
        if not np.isfinite(medians).any():
            return None
        if trials > 1 and not self.curves.can_fold and np.isfinite(x).sum() > 1:
            self._draw_quartiles(rows, column, colour, on_theory=on_theory)
        marked = self._marked(x, medians)
        marks: dict[str, Any] = look | {
            "markevery": marked,
            "markerfacecolor": self.axes.get_facecolor(),
        }
        values = medians
        if on_theory:
            values, marks = finite(rows, f"{column}_mean"), marks | {"linestyle": "none"}
            if trials > 1:
                sample = Line2D([], [], **marks)
                sample.set(color=self._ink, markevery=None)
                self._note(f"means of {trials} trials", sample)
            unexplained = np.isnan(finite(rows, f"{PREDICTED[column]}_mean")).any()
            if len(x) > 1 and (unexplained or len(marked) < len(x)):
                words = "medians" if trials > 1 else "measured"
                thin = {"linewidth": 0.6, "linestyle": "--", "alpha": 0.7}
                self._draw_kind(x, medians, words, color=colour, **thin)
        line = self._line(x, values, **marks)
        if self.curves.can_fold:
            past = np.where(thresholds.is_past(self.curves, rows), values, np.nan)
            filled = {"color": colour, "marker": look["marker"], "linestyle": "none"}
            self._draw_kind(x, past, "filled: past the threshold", **filled, markevery=marked)
        return line

    def _draw_quartiles(
        self, rows: pd.DataFrame, column: str, colour: Any, *, on_theory: bool
    ) -> None:
        band = [self._x(rows), finite(rows, f"{column}_q25"), finite(rows, f"{column}_q75")]
        if on_theory:
            band = broken_at_poles(self.curves, rows, rows[self.curves.along], *band)
        words = "quartiles"
        if not any(is_predicted(self.curves.summary, score) for score in (column, "test_mse")):
            words = f"median and quartiles of {self.curves.summary['trials'].max()} trials"
        look: dict[str, Any] = {"alpha": 0.15, "linewidth": 0}
        sample = Patch(color=self._ink if self.is_family else colour, **look)
        x, lower, upper = band
        self.axes.fill_between(
            x, lower, upper, color=colour, **look, label=self._note(words, sample)
        )

    def _draw_references(self, rows: pd.DataFrame, column: str, colour: Any) -> None:
        for reference in REFERENCES.get(column, ()):
            if has(rows, reference):
                x, y = self._x(rows), finite(rows, f"{reference}_median")
                if reference == "bound_mse":
                    x, y = theory_line(self.curves, rows, x, reference, self.theory)
                dashes = style.DASHES[_REFERENCE_DASHES.get(reference, _DOTTED)]
                self._draw_kind(x, y, name_of(reference), color=colour, linestyle=dashes)

    def _draw_chosen(self, row: pd.DataFrame, column: str) -> None:
        """A choice is made among the low values, so a huge peak may leave at the top."""
        x, y = self._x(row), finite(row, f"{column}_median")
        if np.isfinite(x + y).any():
            star = {"marker": "*", "markersize": 13, "markerfacecolor": "none", "linestyle": "none"}
            self._draw_kind(x, y, "chosen", color=self._ink, zorder=3, **star)
            if self.axes.get_yscale() == "log" and y[0] > 0:
                top = min(self.axes.get_ylim()[1], _RANGE_ABOVE_CHOSEN * y[0])
                scales.set_log_y(self.axes, self.axes.get_ylim()[0], top)

    def _draw_thresholds(self, colours: list[Any]) -> None:
        """A threshold that belongs to one curve of several takes its colour."""
        owners: dict[thresholds.Threshold, list[Any]] = {}
        for colour, (_, rows) in zip(colours, self.curves, strict=True):
            if (found := thresholds.threshold(self.curves, rows)) and not self.curves.can_fold:
                owners.setdefault(found._replace(x=float(f"{found.x:.9g}")), []).append(colour)
        for (x, words), own in owners.items() if len(owners) <= _MOST_THRESHOLDS else ():
            colour = own[0] if len(own) == 1 and len(colours) > 1 else self._ink
            sample = Line2D([], [], color=self._ink, alpha=0.5, marker="|", markersize=10, ls="")
            look: dict[str, Any] = {"color": colour, "alpha": 0.5, "linewidth": 0.8, "zorder": 1}
            self.axes.axvline(x, **look, label=self._note(words, sample))
