"""The fits that only an SVD gives accurately. Those of a tall matrix share one QR factorisation."""

from __future__ import annotations

from dataclasses import replace

from ddtorch.lazy import torch
from ddtorch.linalg.spectrum import Spectrum
from ddtorch.linalg.system import System

_PANEL = 64  # columns


class Spectra:
    """The SVD of a system's first columns, at any number of ascending widths.

    If A = QR is tall, the SVD of its first w columns is that of a (w, w) corner of R, with Q
    applied to the left vectors. R grows by panels of a fixed size. Its
    rounding, to which a singular fit is sensitive, then does not depend on the other widths.

    >>> from ddtorch.linalg.columns import Columns
    >>> ones = torch.ones(1, 8, 3, dtype=torch.float64)
    >>> spectra = Spectra(System(Columns.of(ones), y=ones[..., :1]), widest=3)
    >>> spectra.at(3)[0].rank.item()
    1.0
    """

    def __init__(self, system: System, widest: int) -> None:
        self.system, self.widest = system, min(widest, system.rows // 2)
        self.panels: list[tuple[torch.Tensor, torch.Tensor]] = []  # as `torch.geqrf` gives them
        self.rotated = system.y  # Qᵀy, for the square Q of the panels so far
        self.upper: torch.Tensor | None = None
        self.basis = system.y[..., :0]  # Q's first columns, which only leave-one-out needs

    def _rotate(self, vectors: torch.Tensor, panels: range, *, back: bool = False) -> torch.Tensor:
        """Overwrite (trials, rows, ·) vectors with Qᵀ times them, or Q times them if `back`."""
        for panel in reversed(panels) if back else panels:
            below = vectors[:, panel * _PANEL :]
            below.copy_(torch.ormqr(*self.panels[panel], below, transpose=not back))
        return vectors

    def _corner(self, width: int) -> torch.Tensor:
        """R's first `width` rows and columns."""
        trials, rows, _ = self.system.y.shape
        if self.upper is None:
            self.upper = self.system.y.new_zeros(trials, self.widest, self.widest)
        for low in range(len(self.panels) * _PANEL, width, _PANEL):
            high, done = min(low + _PANEL, self.widest), len(self.panels)
            # Ones fill the last panel: LAPACK would skip zeros, and then round differently.
            block = self.system.y.new_ones(trials, _PANEL, rows).mT
            block[..., : high - low] = self.system.columns.block(low, high)
            self.panels.append(torch.geqrf(self._rotate(block, range(done))[:, low:]))
            block[:, low:] = self.panels[-1][0]
            self.upper[:, :high, low:high] = block[:, :high, : high - low].triu(-low)
            self.rotated = self._rotate(self.rotated.clone(), range(done, done + 1))
            if self.system.loo:
                block.zero_()[:, low:].diagonal(dim1=1, dim2=2).fill_(1)
                new = self._rotate(block, range(done + 1), back=True)
                self.basis = torch.cat([self.basis, new], 2)
        return self.upper[:, :width, :width]

    def at(self, width: int) -> tuple[Spectrum, System]:
        """The spectrum at this width, and the system to give to its `fit`.

        Unless leave-one-out needs the samples apart, both have their rows rotated by Qᵀ.
        """
        system = self.system
        if width > self.widest:
            return Spectrum.by_svd(system.columns.gather(0, width)), system
        spectrum = Spectrum.by_svd(self._corner(width), system.rows)
        if system.loo:
            return replace(spectrum, left=self.basis[..., :width] @ spectrum.left), system
        # No weights reach the later rows, so one row with their length stands for them.
        rest = torch.linalg.vector_norm(self.rotated[:, width:], dim=1, keepdim=True)
        left = torch.nn.functional.pad(spectrum.left, (0, 0, 0, 1))
        y = torch.cat([self.rotated[:, :width], rest], 1)
        return replace(spectrum, left=left), replace(system, y=y)
