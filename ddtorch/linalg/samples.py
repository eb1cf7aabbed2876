"""Fits of the same columns on more and more rows, from shared factorisations.

It is the path along the widths, transposed: one QR of Aᵀ while there are fewer rows than columns,
and then updates of AᵀA + λI.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from ddtorch.lazy import torch
from ddtorch.linalg.anchor import Update, block_end, longest_block
from ddtorch.linalg.columns import Columns, add_outer, identity, prefixes
from ddtorch.linalg.path import fit_one
from ddtorch.linalg.system import (
    PENALISED_QR_LIMIT,
    QR_LIMIT,
    Fits,
    System,
    apply,
    inverse_traces,
    known_rank,
    leading,
    solve_triangular,
    squared_lengths,
    squares,
    trusted_cholesky,
)


def _few_rows(
    system: System, counts: Sequence[int], ridge: float
) -> Iterator[tuple[int, torch.Tensor]]:
    """With [A, √λ I]ᵀ = QR, x_n = Q_n R_n⁻ᵀ y_{1..n}, and R_n⁻ᵀ y_{1..n} is a prefix."""
    stacked = system.columns.whole()[:, : counts[-1]].mT
    trials, width, rows = stacked.shape
    if ridge:
        penalty = math.sqrt(ridge) * identity(rows, stacked)
        stacked = torch.cat([stacked, penalty.expand(trials, -1, -1)], 1)
    q, r = torch.linalg.qr(stacked)
    condition = inverse_traces(r.mT) * squared_lengths(stacked.mT).cumsum(1)
    limit = PENALISED_QR_LIMIT if ridge else QR_LIMIT
    served = bisect_right(counts, leading((condition < limit).all(0)))
    solved = solve_triangular(r.mT, system.y[:, :rows], upper=False)
    for chunk in system.chunks(served, width):
        top = counts[chunk][-1]
        kept = solved[:, :top, None] * prefixes(top, counts[chunk], solved)
        yield chunk.start, apply(q[:, :width, :top], kept)


def _alone(system: System, count: int, ridge: float) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The weights and rank of the first `count` rows, by a route that shares nothing."""
    rows = System(Columns.of(system.columns.whole()[:, :count]), system.y[:, :count])
    weights, fits = fit_one(rows, system.y.new_full((len(system.y),), ridge))
    return weights[:, :, None], fits.rank


def _many_rows(
    system: System, counts: Sequence[int], first: int, ridge: float
) -> Iterator[tuple[int, torch.Tensor, torch.Tensor | None]]:
    """Recursive least squares from a Cholesky factor of AᵀA + λI, a block of rows at a time.

    Yields the position of the first fit, the weights, and the rank unless it is full.
    """
    matrix, y = system.columns.whole(), system.y
    trials, _, width = matrix.shape
    gram, moment = y.new_zeros(trials, width, width), y.new_zeros(trials, width, y.shape[2])
    gram.diagonal(dim1=1, dim2=2).add_(ridge)
    filled = 0
    while first < len(counts):
        count = counts[first]
        add_outer(gram, matrix[:, filled:count].mT)
        moment += matrix[:, filled:count].mT @ y[:, filled:count]
        filled, last = count, first + 1
        lower = trusted_cholesky(gram)
        if lower is not None:
            end = block_end(counts, last, count, width, longest_block(trials, width))
            update = Update(lower, matrix[:, count : counts[end - 1]].mT)
            last = bisect_right(counts, count + update.length, first, end)
            for chunk in system.chunks(last - first, width):
                lengths = [later - count for later in counts[first:last][chunk]]
                weights, _ = update.solve(moment, lengths, y[:, count:])
                yield first + chunk.start, weights, None
        else:
            yield first, *_alone(system, count, ridge)
        first = last


def sample_path(system: System, counts: Sequence[int], ridge: float) -> Iterator[Fits]:
    """Fit all the columns on the first `counts[j]` rows, for ascending counts."""
    width = system.columns.count

    def finished(first: int, weights: torch.Tensor, rank: torch.Tensor | None = None) -> Fits:
        index = range(first, first + weights.shape[2])
        used = counts[first : index.stop]
        fitted = apply(system.columns.whole()[:, : used[-1]], weights)
        residuals = (system.y[:, : used[-1], None] - fitted) * prefixes(used[-1], used, weights)
        train = squares(residuals)
        if rank is None:
            rank = known_rank(
                train.new_tensor(used).clamp(max=width), torch.full_like(train, ridge)
            )
        return Fits(index, [width] * len(index), train, weights, rank=rank)

    done = 0
    if few := counts[: bisect_right(counts, width)]:
        for first, weights in _few_rows(system, few, ridge):
            done = first + weights.shape[2]
            yield finished(first, weights)
    for first in range(done, len(few)):
        yield finished(first, *_alone(system, counts[first], ridge))
    if len(few) < len(counts):
        for first, weights, rank in _many_rows(system, counts, len(few), ridge):
            yield finished(first, weights, rank)
