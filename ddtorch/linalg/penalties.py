"""Fits whose penalties differ: widths share the Gram matrix, and penalties its eigenvectors."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns, outer
from ddtorch.linalg.loo import inverse_forms, left_out
from ddtorch.linalg.primal import gram_may_do
from ddtorch.linalg.singular import Spectra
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
from ddtorch.linalg.tuning import CANDIDATES, best_penalty, candidate_penalties

EIGH_COST = 10  # in Cholesky factorisations
_LEAST_SLACK = 1e-5
_MOST_GROWTH = 10 * GRAM_LIMIT  # of rounding errors


class _Solved(NamedTuple):
    """What one Gram matrix G gives at several penalties."""

    solution: torch.Tensor  # (trials, order, fits, outputs): (G + λI)⁻¹ times the right side
    forms: torch.Tensor | None  # (trials, samples, fits): the diagonal of P (G + λI)⁻¹ Pᵀ
    smallest: torch.Tensor  # (trials, fits): about the least eigenvalue of G + λI
    largest: torch.Tensor  # (trials, fits): about the greatest


class _Width:
    """The fits of some columns, through their Gram matrix G where that is accurate, else an SVD.

    G is AᵀA if A is tall, and A Aᵀ otherwise. Leave-one-out needs a quadratic form of
    (G + λI)⁻¹ for each sample, in the rows of P: P is A if it is tall, else the identity.
    """

    def __init__(
        self, system: System, gram: torch.Tensor, penalties: int, spectra: Spectra
    ) -> None:
        self.system, self.gram, self.width = system, gram, system.columns.count
        self.tall = self.width < system.rows
        self.spectra = spectra
        self.by_svd: tuple[Spectrum, System] | None = None
        self.eigen = torch.linalg.eigh(gram) if many_penalties(penalties, system.loo) else None
        self.right = system.y
        if self.tall:
            self.right = system.columns.transposed_times(system.y[:, :, None], [self.width])[
                :, :, 0
            ]

    def _by_sample(self, vectors: torch.Tensor) -> torch.Tensor:
        """P times (trials, order, ·) vectors."""
        return self.system.to_samples(
            self.system.columns.whole() @ vectors if self.tall else vectors
        )

    @cached_property
    def _shares(self) -> torch.Tensor:
        """(trials, samples, order): each sample's squared part along each eigenvector."""
        assert self.eigen
        parts = self._by_sample(self.eigen[1])
        return parts.square_() if self.tall else parts.square()

    def _by_eigenvectors(self, ridges: torch.Tensor) -> _Solved | None:
        assert self.eigen
        values, vectors = self.eigen
        shifted = values[..., None] + ridges[:, None]
        if not (shifted[:, 0] * _MOST_GROWTH > shifted[:, -1]).all():
            return None
        solution = apply(vectors, (vectors.mT @ self.right)[:, :, None] / shifted[..., None])
        forms = self._shares @ shifted.reciprocal() if self.system.loo else None
        return _Solved(solution, forms, shifted[:, 0], shifted[:, -1])

    def _by_cholesky(self, ridges: torch.Tensor) -> _Solved | None:
        solutions, forms, traces = [], [], []
        shifted = self.gram.new_empty(self.gram.shape)
        for ridge in ridges.T:
            shifted.copy_(self.gram).diagonal(dim1=1, dim2=2).add_(ridge[:, None])
            lower = trusted_cholesky(shifted, overwrite=True)
            if lower is None:
                return None
            half = solve_triangular(lower, self.right, upper=False)
            solutions.append(solve_triangular(lower.mT, half, upper=True))
            if self.system.loo:
                forms.append(inverse_forms(lower, self._by_sample))
                traces.append(inverse_traces(lower)[:, -1])
        solution = torch.stack(solutions, 2)
        largest = self.gram.diagonal(dim1=1, dim2=2).amax(1, keepdim=True) + ridges
        if not forms:
            return _Solved(solution, None, ridges, largest)
        return _Solved(solution, torch.stack(forms, 2), 1 / torch.stack(traces, 1), largest)

    def _by_gram(self, ridges: torch.Tensor) -> Fits | None:
        solved = self._by_eigenvectors(ridges) if self.eigen else self._by_cholesky(ridges)
        if solved is None:
            return None
        system, widths, loo = self.system, [self.width] * ridges.shape[1], None
        if self.tall:
            weights = solved.solution
            residuals = system.y[:, :, None] - system.columns.times(weights)
            if solved.forms is not None:
                slack = (system.most_slack - solved.forms.mT).mT
                # The slack's relative error is eps · largest / max(λ, smallest · slack).
                least = slack.amin(1)
                growth = solved.largest / torch.maximum(ridges, solved.smallest * least)
                if ((growth > _MOST_GROWTH) | (least < _LEAST_SLACK)).any():
                    return None
                loo = squares(left_out(system.to_samples(residuals), slack))
        else:
            weights = system.columns.transposed_times(solved.solution, widths)
            residuals = ridges[:, None, :, None] * solved.solution
            if solved.forms is not None:
                loo = squares(left_out(system.to_samples(solved.solution), solved.forms))
        rank = known_rank(min(self.width, system.rows), ridges)
        return Fits(range(len(widths)), widths, squares(residuals), weights, loo, rank=rank)

    def fit(self, ridges: torch.Tensor) -> Fits:
        if self.by_svd is None:
            if fits := self._by_gram(ridges):
                return fits
            self.by_svd = self.spectra.at(self.width)
        spectrum, system = self.by_svd
        return spectrum.fit(system, ridges)


def many_penalties(count: int, loo: bool) -> bool:
    """Whether one eigendecomposition is quicker than a Cholesky factor for each penalty."""
    return count * (3 if loo else 1) > EIGH_COST


def _tall_grams(system: System, widths: Sequence[int]) -> Iterator[tuple[System, torch.Tensor]]:
    """Each ascending width's system, with a corner of the widest one's AᵀA."""
    columns = Columns.of(system.columns.gather(0, widths[-1]))
    gram = outer(columns.whole().mT)
    if not (gram_may_do(system.rows, widths[-1]) or system.loo):
        columns = system.columns  # a third matrix of this size costs more than making it again
    for width in widths:
        yield replace(system, columns=columns.first(width)), gram[:, :width, :width]


def _grams(system: System, widths: Sequence[int]) -> Iterator[tuple[System, torch.Tensor]]:
    """Each ascending width's system, with the lower triangle of the smaller of AᵀA and A Aᵀ."""
    tall = bisect_left(widths, system.rows)
    if tall:
        yield from _tall_grams(system, widths[:tall])
    if tall < len(widths):
        gram = system.y.new_zeros(len(system.y), system.rows, system.rows)
        for filled, width in pairwise([0, *widths[tall:]]):
            system.columns.add_gram(gram, filled, width)
            yield replace(system, columns=system.columns.first(width)), gram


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
    """Fit each width at the penalties `ridges[:, positions[width]]`, of (trials, fits)."""
    batch: list[Fits] = []
    capacity = next(system.chunks(ridges.shape[1], max(positions))).stop
    spectra = Spectra(system, max(positions))
    for narrow, gram in _grams(system, sorted(positions)):
        wanted = positions[narrow.columns.count]
        solver = _Width(narrow, gram, len(wanted), spectra)
        for chunk in system.chunks(len(wanted), solver.width):
            if batch and sum(len(fits.index) for fits in batch) + len(wanted[chunk]) > capacity:
                yield _merged(batch)
                batch = []
            batch.append(solver.fit(ridges[:, wanted[chunk]]).at(wanted[chunk]))
        del solver, narrow, gram  # before the next width's are made
    yield _merged(batch)


def tuned_path(system: System, widths: Sequence[int]) -> Iterator[Fits]:
    """At each ascending width, the penalty of least leave-one-out error in each trial."""
    system = replace(system, loo=True)
    spectra = Spectra(system, widths[-1])
    for position, (narrow, gram) in enumerate(_grams(system, widths)):
        ridges = candidate_penalties(gram.diagonal(dim1=1, dim2=2).mean(1, keepdim=True))
        solver = _Width(narrow, gram, CANDIDATES, spectra)
        chunks = system.chunks(CANDIDATES, solver.width)
        each = (solver.fit(ridges[:, chunk]).loo_sse for chunk in chunks)
        errors = torch.cat([own for own in each if own is not None], 1)
        assert solver.eigen
        chosen = best_penalty(ridges, errors, solver.eigen[0], system.rows)
        yield replace(solver.fit(chosen), ridge=chosen).at([position])
        del solver
