"""The `plot.*` keys. They change how results are drawn, and never the results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from ddtorch.errors import InputError
from ddtorch.settings import Settings, require, setting


@dataclass(frozen=True, kw_only=True)
class Plot(Settings):
    r"""What the figures show, and how they look. Titles and labels may hold mathematics.

    >>> Plot(y=["test_error", "test_loss"], xlabel=r"channels $k$").scores
    ('test_error', 'test_loss')
    """

    prefix: ClassVar[str] = "plot."

    x: str | None = setting(None, "column on the horizontal axis; null picks a swept key")
    y: str | tuple[str, ...] | None = setting(None, "columns to draw, a panel for each")
    title: str | None = setting(None, "above the figure")
    xlabel: str | None = setting(None, "under the horizontal axis")
    ylabel: str | tuple[str, ...] | None = setting(None, "beside each panel, in order")
    ylim: tuple[float, ...] | None = setting(None, "[bottom, top] of the first panel")
    chosen: str | None = setting(None, "id of a point to star; null: what leave-one-out chose")
    labels: tuple[str, ...] = setting((), "for `ddtorch plot`: each run's name in the legend")
    style: str | None = setting(None, "a Matplotlib style: its name or file")
    size: tuple[float, ...] | None = setting(None, "[width, height] in inches", least=1, most=100)
    section: str | None = setting(None, "the recipe's heading in the gallery")
    question: str | None = setting(None, "what the recipe asks; the gallery is indexed by it")
    claim: str | None = setting(None, "what the recipe is expected to show; printed at the end")
    fits: tuple[int, ...] = setting(
        (), "widths whose fitted functions to draw, for one input", least=1
    )
    pdf: bool = setting(False, "write a PDF beside each PNG")

    def validate(self) -> None:
        require(self.size is None or len(self.size) == 2, "plot.size must be [width, height].")
        require(
            self.ylim is None or (len(self.ylim) == 2 and self.ylim[0] < self.ylim[1]),
            "plot.ylim must be [bottom, top].",
        )
        if self.style is not None:
            import matplotlib.style

            try:
                with matplotlib.style.context(self.style):
                    pass
            except (OSError, ValueError) as error:
                raise InputError(
                    f"plot.style={self.style} is neither a matplotlib style nor a style file."
                ) from error

    @property
    def scores(self) -> tuple[str, ...]:
        """The names in `y`; none if the figure is left to choose."""
        return _listed(self.y)

    @property
    def ylabels(self) -> tuple[str, ...]:
        return _listed(self.ylabel)


def _listed(names: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names or ()
