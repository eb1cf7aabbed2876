"""The `plot.*` keys. They change how results are drawn, and never the results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from ddtorch.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class Plot(Settings):
    """How the figure is drawn."""

    prefix: ClassVar[str] = "plot."

    x: str | None = setting(None, "column on the horizontal axis; null picks a swept key")
    y: str | tuple[str, ...] | None = setting(None, "columns to draw, a panel for each")
    title: str | None = setting(None, "above the figure")
    question: str | None = setting(None, "what the experiment asks; the gallery is indexed by it")
    claim: str | None = setting(None, "what the experiment should show; printed at the end")
    fits: tuple[int, ...] = setting(
        (), "widths whose fitted functions to draw, for one input", least=1
    )
    pdf: bool = setting(False, "write a PDF beside each PNG")
