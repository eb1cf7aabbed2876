"""What all figures share: the look, plain-text labels, and saving."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import ticker
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure

from ddtorch.files import atomic

# Colour, marker and dashes change together, so curves stay apart in greyscale.
COLOURS = ("#0b3c78", "#d55e00", "#009e73", "#8e44ad", "#c99700", "#56a4d9", "#444444", "#cc79a7")
MARKERS = "os^DvPX*"
DASHES: tuple[Any, ...] = (
    "-",
    "--",
    "-.",
    (0, (1, 1)),
    (0, (5, 1, 1, 1, 1, 1)),
    (0, (8, 2)),
    (0, (2, 2)),
    (0, (4, 4)),
)
_SETTINGS: Any = {
    "text.parse_math": False,  # users' names hold $ and _
    "text.usetex": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
}


@contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(_SETTINGS):
        yield


def number(value: float, _: Any = None) -> str:
    if value and not 1e-3 <= abs(value) < 1e5:
        mantissa, exponent = f"{value:.1e}".split("e")
        return f"{mantissa.removesuffix('.0')}e{int(exponent)}"
    return f"{value:g}"


def plain_log_ticks(axis: Axis, low: float, high: float) -> None:
    decades = np.log10(high) - np.log10(low)
    if decades < 0.7:
        axis.set_major_locator(ticker.MaxNLocator(5))
    else:
        crowded = isinstance(axis, XAxis) and decades > 1.7 and high >= 1e4
        within = (1,) if decades > 2.6 else (1, 3) if crowded else (1, 2, 5)
        axis.set_major_locator(ticker.LogLocator(subs=within, numticks=8))
    axis.set_major_formatter(ticker.FuncFormatter(number))
    axis.set_minor_locator(ticker.NullLocator())


def save(figure: Figure, path: Path, *, pdf: bool = False, writer: Any = atomic) -> None:
    """Write a figure, whole or not at all. In an `out` folder, `writer` is `own_file`."""
    for target in [path, path.with_suffix(".pdf")] if pdf else [path]:
        with styled(), writer(target) as scratch:
            kind = target.suffix[1:].lower() or "png"
            speed = {"pil_kwargs": {"compress_level": 3}} if kind == "png" else {}
            figure.savefig(scratch, format=kind, dpi=150, **speed)  # type: ignore[arg-type]
