"""Fits whose penalties differ: widths share the Gram matrix, and penalties its eigenvectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ddtorch.lazy import torch
from ddtorch.linalg.columns import identity, outer
from ddtorch.linalg.spectrum import Spectrum
from ddtorch.linalg.system import (
    GRAM_LIMIT,
    Fits,
    System,
    apply,
    inverse_traces,
    known_rank,
    solve_triangular,
    squares,
    trusted_cholesky,
)

EIGH_COST = 10  # in Cholesky factorisations
_LEAST_SLACK = 1e-5
_MOST_GROWTH = 10 * GRAM_LIMIT  # of rounding errors
_STEADY_MODES = 30


class _Solved(NamedTuple):
    solution: torch.Tensor  # (trials, order, fits, outputs)
    diagonal: torch.Tensor | None  # (trials, samples, fits): that of P (G + λI)⁻¹ Pᵀ
    smallest: torch.Tensor  # (trials, fits): about the least eigenvalue of G + λI, or under it
    largest: torch.Tensor  # (trials, fits): about the greatest


class _Shifted:
    """(G + λI)⁻¹ for several λ: one eigendecomposition, or a Cholesky factor each for a few.

    `probe(M)` is P M, for the matrix P whose quadratic forms leave-one-out needs.
    """

    def __init__(
        self, gram: torch.Tensor, many: bool, probe: Callable[[torch.Tensor], torch.Tensor] | None
    ) -> None:
        self.gram, self.probe = gram, None
        self.eigen = torch.linalg.eigh(gram) if many else None
        if probe:
            units = identity(gram.shape[1], gram)[None]
            self.probe = probe(self.eigen[1]).square() if self.eigen else probe(units)

    def solve(self, right: torch.Tensor, ridges: torch.Tensor) -> _Solved | None:
        """(G + λI)⁻¹ right for the (trials, fits) penalties, unless rounding would spoil it."""
        if self.eigen:
            values, vectors = self.eigen
            shifted = values[..., None] + ridges[:, None]
            if not (shifted[:, 0] * _MOST_GROWTH > shifted[:, -1]).all():
                return None
            solved = apply(vectors, (vectors.mT @ right)[:, :, None] / shifted[..., None])
            diagonal = None if self.probe is None else self.probe @ shifted.reciprocal()
            return _Solved(solved, diagonal, shifted[:, 0], shifted[:, -1])
        solutions, diagonals, traces = [], [], []
        for ridge in ridges.T:
            shifted = self.gram.clone()
            shifted.diagonal(dim1=1, dim2=2).add_(ridge[:, None])
            lower = trusted_cholesky(shifted)
            if lower is None:
                return None
            half = solve_triangular(lower, right, upper=False)
            solutions.append(solve_triangular(lower.mT, half, upper=True))
            if self.probe is not None:
                traces.append(inverse_traces(lower)[:, -1])
                diagonals.append(
                    solve_triangular(lower, self.probe.mT, upper=False).square().sum(1)
                )
        largest = self.gram.diagonal(dim1=1, dim2=2).amax(1, keepdim=True) + ridges
        solved = _Solved(torch.stack(solutions, 2), None, ridges, largest)
        if not diagonals:
            return solved
        smallest = 1 / torch.stack(traces, 1)
        return solved._replace(diagonal=torch.stack(diagonals, 2), smallest=smallest)


class _Width:
    """The fits at one width, through its Gram matrix where that is accurate, else its SVD."""

    def __init__(self, system: System, width: int, gram: torch.Tensor, penalties: int) -> None:
        self.system, self.width, self.tall = system, width, width < system.rows
        self.spectrum: Spectrum | None = None
        if self.tall:
            self.matrix = system.columns.block(0, width)
        many = penalties * (3 if system.loo else 1) > EIGH_COST
        self.shifted = _Shifted(gram, many, self._by_sample if system.loo else None)

    def _by_sample(self, vectors: torch.Tensor) -> torch.Tensor:
        return self.system.to_samples(self.matrix @ vectors if self.tall else vectors)

    def _by_gram(self, ridges: torch.Tensor) -> Fits | None:
        system, count = self.system, ridges.shape[1]
        answer = self.shifted.solve(
            apply(self.matrix.mT, system.y) if self.tall else system.y, ridges
        )
        if answer is None:
            return None
        solved, diagonal, smallest, largest = answer
        widths, loo = [self.width] * count, None
        if self.tall:
            weights, residuals = solved, system.y[:, :, None] - apply(self.matrix, solved)
            if diagonal is not None:
                slack = system.rows / diagonal.shape[1] - diagonal
                # The slack's relative error is eps · largest / max(λ, smallest · slack).
                least = slack.amin(1)
                lost = torch.maximum(ridges, smallest * least) * _MOST_GROWTH < largest
                if (lost | (least < _LEAST_SLACK)).any():
                    return None
                loo = squares(system.to_samples(residuals) / slack[..., None])
        else:
            weights = system.columns.transposed_times(solved, widths)
            residuals = ridges[:, None, :, None] * solved
            if diagonal is not None:
                loo = squares(system.to_samples(solved) / diagonal[..., None])
        rank = known_rank(min(self.width, system.rows), ridges)
        return Fits(range(count), widths, squares(residuals), weights, loo, rank=rank)

    def modes_in_use(self, ridges: torch.Tensor) -> torch.Tensor:
        """(Σw)²/Σw² for the n weights w = λ/(s² + λ) that leave-one-out gives A's modes."""
        assert self.shifted.eigen
        values = self.shifted.eigen[0].clamp(min=0)
        weights = ridges[:, None] / (values[..., None] + ridges[:, None])
        empty = self.system.rows - values.shape[1]
        return (weights.sum(1) + empty).square() / (weights.square().sum(1) + empty)

    def fit(self, ridges: torch.Tensor) -> Fits:
        if self.spectrum is None:
            if fits := self._by_gram(ridges):
                return fits
            self.spectrum = Spectrum.by_svd(self.system.columns.block(0, self.width))
        return self.spectrum.fit(self.system, ridges)


def _grams(system: System, widths: Sequence[int]) -> Iterator[tuple[int, torch.Tensor]]:
    """Each ascending width with the lower triangle of the smaller of AᵀA and A Aᵀ."""
    tall = [width for width in widths if width < system.rows]
    if tall:
        gram = outer(system.columns.block(0, tall[-1]).mT)
        yield from ((width, gram[:, :width, :width]) for width in tall)
    if len(tall) < len(widths):
        gram, filled = system.y.new_zeros(len(system.y), system.rows, system.rows), 0
        for width in widths[len(tall) :]:
            system.columns.add_gram(gram, filled, width)
            filled = width
            yield width, gram


def _merged(batch: list[Fits]) -> Fits:
    """Join fits of ascending widths, so that one pass over the test columns scores them."""
    weights = [fits.weights for fits in batch if fits.weights is not None]
    widest = weights[-1].shape[1]
    padded = [torch.nn.functional.pad(w, (0, 0, 0, 0, 0, widest - w.shape[1])) for w in weights]
    loo = [fits.loo_sse for fits in batch if fits.loo_sse is not None]
    return Fits(
        [position for fits in batch for position in fits.index],
        [width for fits in batch for width in fits.widths],
        torch.cat([fits.train_sse for fits in batch], 1),
        torch.cat(padded, 2),
        torch.cat(loo, 1) if loo else None,
        rank=torch.cat([fits.rank for fits in batch if fits.rank is not None], 1),
    )


def penalty_path(
    system: System, positions: Mapping[int, Sequence[int]], ridges: torch.Tensor
) -> Iterator[Fits]:
    """Fit each width at the penalties `ridges[:, positions[width]]`; `ridges` is (T, W)."""
    batch: list[Fits] = []
    capacity = next(system.chunks(ridges.shape[1], max(positions))).stop
    for width, gram in _grams(system, sorted(positions)):
        wanted = positions[width]
        solver = _Width(system, width, gram, len(wanted))
        for chunk in system.chunks(len(wanted), width):
            if batch and sum(len(fits.index) for fits in batch) + len(wanted[chunk]) > capacity:
                yield _merged(batch)
                batch = []
            batch.append(solver.fit(ridges[:, wanted[chunk]]).at(wanted[chunk]))
    yield _merged(batch)


def tuned_path(system: System, widths: Sequence[int]) -> Iterator[Fits]:
    """At each ascending width, the penalty of least leave-one-out error in each trial.

    The candidates are 10^(−6…3), six to a decade, times the Gram matrix's mean eigenvalue. At
    the threshold, a tiny penalty's estimate rests on a few modes and is sometimes far too low by
    chance, so a candidate must spread it over 30 modes, or over n/4 if that is fewer.
    """
    system = replace(system, loo=True)
    grid = torch.logspace(-6, 3, 55, dtype=system.y.dtype, device=system.y.device)
    for position, (width, gram) in enumerate(_grams(system, widths)):
        ridges = gram.diagonal(dim1=1, dim2=2).mean(1, keepdim=True).clamp(min=1e-300) * grid
        solver = _Width(system, width, gram, len(grid))
        errors = [solver.fit(ridges[:, c]).loo_sse for c in system.chunks(len(grid), width)]
        steady = solver.modes_in_use(ridges) >= min(_STEADY_MODES, system.rows / 4)
        estimates = torch.where(
            steady, torch.cat([e for e in errors if e is not None], 1), torch.inf
        )
        chosen = ridges.gather(1, estimates.argmin(1, keepdim=True))
        yield replace(solver.fit(chosen), ridge=chosen).at([position])
