"""The scale, range and ticks of an axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis

from ddtorch.views.panels import PREDICTED, REFERENCES
from ddtorch.views.summary import finite, has

LARGEST_DRAWN = 1e100  # a diverging loss would overflow the axis


def number(value: float, _: Any = None) -> str:
    """A tick label that needs no mathematics, which is slow to typeset.

    >>> number(2500), number(3e-7)
    ('2500', '3e-7')
    """
    if value and not 1e-3 <= abs(value) < 1e5:
        mantissa, exponent = f"{value:.1e}".split("e")
        return f"{mantissa.removesuffix('.0')}e{int(exponent)}"
    return f"{value:g}"


def plain_log_ticks(axis: Axis, low: float, high: float) -> None:
    """Ticks at round numbers for a logarithmic axis that runs from `low` to `high`."""
    decades = np.log10(high) - np.log10(low)
    if decades < 0.7:
        axis.set_major_locator(
            ticker.MaxNLocator(5 if isinstance(axis, XAxis) else 7, steps=[1, 2, 5, 10])
        )
    else:
        crowded = isinstance(axis, XAxis) and decades > 1.7 and high >= 1e4
        within = (1,) if decades > 2.6 else (1, 3) if crowded else (1, 2, 5)
        axis.set_major_locator(ticker.LogLocator(subs=within, numticks=8))
    axis.set_major_formatter(ticker.FuncFormatter(number))
    axis.set_minor_locator(ticker.NullLocator())


def scale_x(axes: Axes, values: np.ndarray, *, log: bool = False) -> None:
    """Make the axis logarithmic if that spreads the values more evenly, or if `log` asks for it.
    A zero among them gets a short linear stretch."""
    values = np.unique(values[np.isfinite(values)])
    positive = values[values > 0]
    if len(positive) < 3 or values[0] < 0 or positive[-1] < 8 * positive[0]:
        return
    widest_log_gap = np.diff(np.log(positive)).max() / np.log(positive[-1] / positive[0])
    if log or widest_log_gap < np.diff(positive).max() / np.ptp(positive):
        if values[0] > 0:
            axes.set_xscale("log")
            plain_log_ticks(axes.xaxis, positive[0], positive[-1])
        else:
            axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive[0])), linscale=0.5)
            axes.xaxis.set_major_formatter(number)


def log_range(
    summary: pd.DataFrame, columns: Sequence[str], depth: float
) -> tuple[float, float] | None:
    """The range of a logarithmic axis for these scores, or None if they do not suit one.

    The axis is fitted to the test scores. A training score may lower it by the factor `depth`,
    and beyond that leaves at the bottom: a loss of 1e-30 would flatten everything else.
    """
    training = [column for column in columns[1:] if column.startswith("train")]
    related = [
        each
        for column in columns
        if column not in training
        for each in (column, PREDICTED.get(column), *REFERENCES.get(column, ()))
        if has(summary, each)
    ]
    quartiles = [finite(summary, f"{each}_{level}") for each in related for level in ("q25", "q75")]
    values = np.concatenate([[], *quartiles])
    positive = values[values > 0]
    if not len(positive) or (values < 0).any():
        return None
    visible = positive[positive > 1e-12 * np.median(positive)]
    low, high = visible.min(), visible.max()
    for column in training:
        medians = finite(summary, f"{column}_median")
        low = max(low / depth, np.nanmin(medians, initial=low))
        high = np.nanmax(medians, initial=high)
    high = min(high, LARGEST_DRAWN)
    margin = np.clip((high / low) ** 0.06, 1.03, 2)
    return min(low, high) / margin, high * margin


def set_log_y(axes: Axes, low: float, high: float) -> None:
    axes.set_ylim(low, high)
    axes.set_yscale("log")
    plain_log_ticks(axes.yaxis, low, high)


def set_y_range(axes: Axes, low: float, high: float) -> None:
    """Show the range that the user asks for. One that reaches zero cannot be logarithmic."""
    if axes.get_yscale() == "log" and low > 0:
        set_log_y(axes, low, high)
    else:
        axes.set(yscale="linear", ylim=(low, high))
