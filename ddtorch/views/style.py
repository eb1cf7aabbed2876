"""The look that all figures share. Whatever the user has set in matplotlib comes first."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.style
from matplotlib.cbook import is_math_text
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser
from matplotlib.rcsetup import cycler
from matplotlib.text import Text

from ddtorch.files import atomic
from ddtorch.plot_settings import Plot
from ddtorch.views.curves import Label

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
_DEFAULTS: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "figure.constrained_layout.wspace": 0.04,
    "figure.titlesize": "medium",
    "image.cmap": "magma",
    "legend.frameon": False,
    "legend.fontsize": "small",
    "legend.handlelength": 2.6,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
}
_PANEL_INCHES = (4.4, 4.0)  # at a font size of 10 points
_NARROWEST = 6.4
_DOTS_PER_INCH = 150


def _user_set(key: Any) -> bool:
    return bool(mpl.rcParams[key] != mpl.rcParamsDefault[key])


@contextmanager
def styled(plot: Plot) -> Iterator[None]:
    """Draw and save inside this: `plot.style` and `plot.size`, then the user's matplotlib
    settings, and our defaults only for what is left."""
    with matplotlib.style.context(plot.style or {}):
        ours = {key: value for key, value in _DEFAULTS.items() if not _user_set(key)}
        with mpl.rc_context(ours | ({"figure.figsize": plot.size} if plot.size else {})):
            yield


def blank_figure(plot: Plot, columns: int, rows: float = 1, beside: float = 0) -> Figure:
    """A figure of the user's size, or else one with room for this many panels and for `beside`
    characters of legend. It grows with the font."""
    if plot.size or _user_set("figure.figsize"):
        return Figure(layout="constrained")
    scale = mpl.rcParams["font.size"] / 10
    width = max(_PANEL_INCHES[0] * columns + 0.5 + 0.065 * beside, _NARROWEST)
    height = _PANEL_INCHES[1] * rows
    return Figure(figsize=(scale * width, scale * height), layout="constrained")


def colours() -> list[Any]:
    return list(mpl.rcParams["axes.prop_cycle"].by_key().get("color", [ink()]))


def ink() -> Any:
    """The colour of text, which shows on the background of any style."""
    return mpl.rcParams["text.color"]


def _is_valid_mathematics(text: str) -> bool:
    try:
        for line in filter(is_math_text, text.splitlines()):
            MathTextParser("path").parse(line)
    except ValueError:
        return False
    return True


def _settled(label: Label) -> Label:
    """The user's words count as plain text if their dollar signs hold no valid mathematics."""
    valid = mpl.rcParams["text.usetex"] or _is_valid_mathematics(label.own)
    return label if valid else Label(str(label))


def markup(label: Label) -> str:
    """The label as matplotlib must be given it, so that only the user's part can be a formula."""
    label = _settled(label)
    return str(Label(label.plain.replace("$", r"\$"), label.own))


def write(text: Text, label: Label) -> None:
    """Put a label into a title, an axis label or a legend entry."""
    label = _settled(label)
    text.set_text(markup(label) if label.own else label.plain)
    text.set_parse_math(bool(label.own) and mpl.rcParams["text.parse_math"])
    suits_latex = not re.search(r"[^-A-Za-z0-9 ,.:;=()\n]", label.plain)  # it would run the rest
    text.set_usetex(suits_latex and mpl.rcParams["text.usetex"])


def save(
    figure: Figure, path: Path, opener: Callable[[Path], AbstractContextManager[Path]] = atomic
) -> None:
    """Write the figure, in the format that the name ends in, by way of `opener`."""
    dpi = None if _user_set("savefig.dpi") or _user_set("figure.dpi") else _DOTS_PER_INCH
    kind = path.suffix[1:].lower() or "png"
    speed: Any = {"pil_kwargs": {"compress_level": 3}} if kind == "png" else {}
    with opener(path) as scratch:
        figure.savefig(scratch, format=kind, dpi=dpi, **speed)
