"""Every width up to and just past the threshold, from one QR factorisation.

The independent columns give A_I = QR and the basic solution R_j⁻¹ (Qᵀy)_{1..j} at each width.
Each dependent column d gives a null vector of every wider A. The minimum-norm solution is the
basic one less its projection on the null vectors so far, and their QR is nested too.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns, outer, pieces, prefixes
from ddtorch.linalg.loo import SMALL_SLACK, left_out, loo_sse, slack_outside
from ddtorch.linalg.system import (
    EPS,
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
    tail_sums,
    trusted_cholesky,
)

_PER_TRIAL = ("train_sse", "weights", "loo_sse", "rank")
_LEAST_SLACK = 1e-7
_CLEAR_SLACK = 0.01  # 1 − leverage, far above what a Gram matrix's rounding adds to it


def _margin(rows: int) -> int:
    """How far past the threshold A Aᵀ is usually too ill-conditioned to factorise."""
    return max(16, rows // 8)


def primal_reach(rows: int, ridge: float) -> int:
    """The last width to fit here. Under a penalty, A Aᵀ is fit to use from the threshold on."""
    return rows + (0 if ridge else _margin(rows))


def gram_may_do(rows: int, count: int) -> bool:
    """Whether a matrix is so tall that AᵀA is usually well conditioned, and small beside it."""
    return 5 * count <= 4 * rows


def independent_columns(matrix: torch.Tensor, original_rows: int) -> list[int]:
    """The columns of one matrix that lie outside the span of those before them.

    It may be the R of a matrix with more rows, whose number sets what counts as rounding.
    """
    rows, count = matrix.shape
    floors = EPS * max(original_rows, count) * matrix.norm(dim=0).cummax(0).values
    basis = matrix.new_empty(rows, min(rows, count))
    found: list[int] = []
    for low in range(0, count, 32):
        index = torch.arange(low, min(low + 32, count), device=matrix.device)
        block = matrix[:, index]
        while len(index) and len(found) < rows:
            known = basis[:, : len(found)]
            for _ in range(2):  # one pass leaves rounding errors along the basis
                block = block - known @ (known.T @ block)
            alive = block.norm(dim=0) > floors[index]
            block, index = block[:, alive], index[alive]
            q, r = torch.linalg.qr(block)
            # Columns after a dependent one were reduced against noise, so they go round again.
            good = leading(r.diagonal().abs() > floors[index[: len(r)]])
            good = min(good, rows - len(found))
            basis[:, len(found) : len(found) + good] = q[:, :good]
            found += index[:good].tolist()
            block, index = block[:, good + 1 :], index[good + 1 :]
    return found


def _reflect(matrix: torch.Tensor) -> torch.Tensor:
    """QR in place, for a column-major matrix: its upper triangle becomes R, and the rest holds
    Householder vectors, whose scales are returned."""
    scales = matrix.new_empty(len(matrix), min(matrix.shape[1:]))
    torch.geqrf(matrix, out=(matrix, scales))
    return scales


def _expand(reflected: torch.Tensor, scales: torch.Tensor, count: int) -> torch.Tensor:
    """The first `count` columns of Q, written over the result of `_reflect`."""
    vectors = reflected[..., :count]
    torch.linalg.householder_product(vectors, scales[:, :count], out=vectors)
    return vectors


class _Factor:
    """The factorisation of a system's first `count` columns, which serves every narrower width.

    `independent` lists the columns that lie outside the span of those before them. None takes
    them to be the first min(rows, count), or all of them under a penalty; `trusted` then shows
    where that was wrong.
    """

    upper: torch.Tensor  # (trials, rank, rank): R in the upper triangle; the rest means nothing
    projected: torch.Tensor  # (trials, rank, outputs): Qᵀy
    floor: torch.Tensor  # (trials,): the least objective, with all the columns
    energy: torch.Tensor  # (trials, count): the squared Frobenius norm at each width
    basis: torch.Tensor  # (trials, samples, rank): Q, for leave-one-out only
    slack: torch.Tensor  # (trials, samples): 1 − leverage with all the columns, likewise

    def __init__(
        self, system: System, count: int, ridge: float, independent: Sequence[int] | None = None
    ) -> None:
        self.system, self.columns, self.ridge = system, system.columns.first(count), ridge
        if independent is None:
            independent = range(count if ridge else min(system.rows, count))
        self.independent = independent
        dependent = sorted(set(range(count)).difference(independent))
        self.order = torch.as_tensor([*independent, *dependent], device=system.y.device)
        self.restore = None if isinstance(independent, range) else self.order.argsort()
        self.null: torch.Tensor | None = None  # (trials, count, dependent), in `order`
        if dependent or not ((ridge or gram_may_do(system.rows, count)) and self._by_cholesky()):
            self._by_qr()
        self.traces = inverse_traces(self.upper.mT)

    def _by_cholesky(self) -> bool:
        system, matrix = self.system, self.columns.gather(0, self.columns.count)
        gram = outer(matrix.mT)
        self.energy = gram.diagonal(dim1=1, dim2=2).add_(self.ridge).cumsum(1)
        lower = trusted_cholesky(gram, overwrite=True)
        if lower is None:
            return False
        if system.loo:
            basis = system.to_samples(solve_triangular(lower, matrix.mT, upper=False).mT)
            slack = system.most_slack - squared_lengths(basis)
            if slack.min() < _CLEAR_SLACK:
                return False
            self.basis, self.slack = basis, slack
        self.upper = lower.mT
        self.projected = solve_triangular(lower, apply(matrix.mT, system.y), upper=False)
        weights = solve_triangular(self.upper, self.projected, upper=True)
        self.floor = system.y.square().sum((1, 2)) - self.projected.square().sum((1, 2))
        # That difference is good to about eps · ‖A‖²‖x‖², and saves a pass over A.
        if (self.floor > 1e-4 * self.energy[:, -1] * weights.square().sum((1, 2))).all():
            return True
        residuals = system.y - apply(matrix, weights)
        self.floor = residuals.square().sum((1, 2)) + self.ridge * weights.square().sum((1, 2))
        return True

    def _stacked(self) -> torch.Tensor:
        """[A y] over [√λ I 0], with the independent columns first, column-major for LAPACK."""
        (trials, rows, outputs), count = self.system.y.shape, self.columns.count
        height = rows + count * bool(self.ridge)
        stacked = self.system.y.new_empty(trials, count + outputs, height).mT
        for low, high in self.columns.spans(0, count):
            places = slice(low, high) if self.restore is None else self.restore[low:high]
            stacked[:, :rows, places] = self.columns.block(low, high)
        stacked[:, :rows, count:] = self.system.y
        stacked[:, rows:].zero_().diagonal(dim1=1, dim2=2).fill_(math.sqrt(self.ridge))
        return stacked

    def _by_qr(self) -> None:
        rank, count, stacked = len(self.independent), self.columns.count, self._stacked()
        energy = squared_lengths(stacked.mT[:, :count])
        self.energy = (energy if self.restore is None else energy[:, self.restore]).cumsum(1)
        scales = _reflect(stacked)
        self.upper = stacked[:, :rank, :rank]
        self.projected = stacked[:, :rank, count:].clone()
        self.floor = stacked[..., count:].triu(-count)[:, rank:].square().sum((1, 2))
        if rank < count:
            self.null = self._null_vectors(stacked[:, :rank, rank:count])
        if self.system.loo:
            self.upper = self.upper.clone()
            orthonormal = _expand(stacked, scales, rank)
            self.slack = slack_outside(self.system, orthonormal)
            self.basis = self.system.to_samples(orthonormal[:, : self.system.rows])

    def _null_vectors(self, coupling: torch.Tensor) -> torch.Tensor:
        """An orthonormal basis whose first j vectors span the null space once j dependent columns
        have come. `coupling` is Qᵀ times those columns, and is overwritten."""
        trials, rank, nulls = coupling.shape
        coupling *= self.order[:rank, None] < self.order[rank:]
        vectors = coupling.new_zeros(trials, nulls, rank + nulls).mT
        vectors[:, :rank] = solve_triangular(self.upper, coupling, upper=True)
        vectors[:, rank:].diagonal(dim1=1, dim2=2).fill_(-1)
        return _expand(vectors, _reflect(vectors), nulls)

    @property
    def has_dependent_column(self) -> bool:
        """Whether a column that was taken for independent is, within rounding, not."""
        pivots = self.upper.diagonal(dim1=1, dim2=2).square()
        floors = (EPS * max(self.columns.rows, self.columns.count)) ** 2 * self.energy
        return bool((pivots <= floors[:, : pivots.shape[1]]).any())

    def trusted(self, widths: Sequence[int]) -> int:
        """How many of the leading widths are well enough conditioned in every trial."""
        ranks = self._ranks(widths)
        traces = torch.cat([self.traces.new_zeros(len(self.traces), 1), self.traces], 1)
        condition = traces[:, ranks] * self.energy[:, [w - 1 for w in widths]]
        if not self.ridge:
            # With no null vectors to remove, an SVD would be no more accurate until it cuts off.
            full = min(100 * QR_LIMIT, 0.01 / (EPS * self.system.rows) ** 2)
            limits = [full if r == w else QR_LIMIT for r, w in zip(ranks, widths, strict=True)]
            return leading((condition < condition.new_tensor(limits)).all(0))
        good = (condition < PENALISED_QR_LIMIT).all(0)
        if self.system.loo:
            # A residual is good to about eps, and leave-one-out divides it by the slack.
            doubtful = (self.slack < _LEAST_SLACK).any(0).nonzero()[:, 0]
            for piece in pieces(len(doubtful), len(traces) * self.columns.count):
                good &= (self._slack_at(doubtful[piece], ranks) >= _LEAST_SLACK).all(1).all(0)
        return leading(good)

    def _ranks(self, widths: Sequence[int]) -> list[int]:
        return [bisect_left(self.independent, width) for width in widths]

    def _padded(self, basic: torch.Tensor) -> torch.Tensor:
        """Weights on the independent columns, with zeros added for the dependent ones."""
        spare = self.columns.count - basic.shape[1]
        return torch.cat([basic, basic.new_zeros(len(basic), spare, *basic.shape[2:])], 1)

    def _slack_at(self, samples: slice | torch.Tensor, ranks: Sequence[int]) -> torch.Tensor:
        """(trials, samples, fits): a narrower fit's slack also holds each sample's part along the
        later basis vectors."""
        basis, low, top = self.basis[:, samples], ranks[0], ranks[-1]
        unused = ~prefixes(top - low, [rank - low for rank in ranks], basis)[..., 0]
        slack = (self.slack[:, samples] + squared_lengths(basis[..., top:]))[..., None]
        return slack + basis[..., low:top].square() @ unused.to(basis)

    def fits(self, index: range, widths: Sequence[int]) -> Fits:
        """The fits at these ascending widths, which must be trusted."""
        ranks = self._ranks(widths)
        top, widest = ranks[-1], widths[-1]
        nulls = [width - rank for width, rank in zip(widths, ranks, strict=True)]
        kept = self.projected[:, :top, None] * prefixes(top, ranks, self.projected)
        ordered = solve_triangular(self.upper[:, :top, :top], kept, upper=True)
        weights = ordered
        if self.null is not None:
            ordered = self._padded(ordered)
            null = self.null[..., : nulls[-1]]
            ordered -= apply(null, apply(null.mT, ordered) * prefixes(nulls[-1], nulls, null))
            weights = ordered if self.restore is None else ordered[:, self.restore]
            weights = weights[:, :widest] * prefixes(widest, widths, null)
        train = self.floor[:, None] + tail_sums(self.projected.square().sum(2), 1)[:, ranks]
        if self.ridge:  # that is the whole objective; subtract the penalty unless little is left
            objective, train = train, train - self.ridge * squares(weights)
            if (train < 1e-3 * objective).any():
                train = squares(self.system.y[:, :, None] - self.columns.times(weights))
        loo = self._loo(kept, ordered, widths, ranks, nulls) if self.system.loo else None
        rank = known_rank(train.new_tensor(ranks), torch.full_like(train, self.ridge))
        return Fits(index, widths, train, weights, loo, rank=rank)

    def _loo(
        self,
        kept: torch.Tensor,
        ordered: torch.Tensor,
        widths: Sequence[int],
        ranks: list[int],
        nulls: list[int],
    ) -> torch.Tensor:
        """`kept` is each fit's part of Qᵀy, and `ordered` its weights in `order`."""
        (trials, top, fits, _), targets = kept.shape, self.system.to_samples(self.system.y)
        counts = kept.new_tensor(widths)
        scale = (self.energy[:, [w - 1 for w in widths]] / counts).sqrt()[:, None]
        cutoff = EPS * counts.clamp(min=self.system.rows) * scale
        total = kept.new_zeros(trials, fits)
        for piece in pieces(targets.shape[1], trials * self.columns.count):
            basis, slack = self.basis[:, piece, :top], self._slack_at(piece, ranks)
            residuals = targets[:, piece, None] - apply(basis, kept)
            near_one = (slack[..., -1] < (0 if self.ridge else SMALL_SLACK)).any(0)
            total += squares(left_out(residuals[:, ~near_one], slack[:, ~near_one]))
            if near_one.any():
                duals, diagonal = self._duals(basis[:, near_one], ordered, nulls)
                outside = residuals[:, near_one]
                total += loo_sse(outside, slack[:, near_one], duals, diagonal, 0, cutoff)
        return total

    def _duals(
        self, basis: torch.Tensor, ordered: torch.Tensor, nulls: list[int]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """[G⁺y]_i and [G⁺]_ii of each fit, for G = A Aᵀ and the samples with these rows of Q.

        Once a sample has leverage one, its column of the basic inverse R⁻¹Qᵀ stops changing.
        """
        top = basis.shape[2]
        inverse = solve_triangular(self.upper[:, :top, :top], basis.mT, upper=True)
        if self.null is None:
            return apply(inverse.mT, ordered), squared_lengths(inverse.mT)[..., None]
        inverse, null = self._padded(inverse), self.null[..., : nulls[-1]]
        along = null.mT @ inverse
        inverse -= null @ along
        diagonal = inverse.square().sum(1)[..., None] + tail_sums(along.square(), 1)[:, nulls].mT
        # A fit is orthogonal to its own null vectors but for rounding, which `along` magnifies.
        later = apply(null.mT, ordered) * ~prefixes(nulls[-1], nulls, null)
        return apply(inverse.mT, ordered) + apply(along.mT, later), diagonal


def _joined(parts: list[Fits]) -> Fits:
    if len(parts) == 1:
        return parts[0]
    columns = {name: [getattr(part, name) for part in parts] for name in _PER_TRIAL}
    joined: dict[str, Any] = {
        name: torch.cat(each) for name, each in columns.items() if each[0] is not None
    }
    return replace(parts[0], **joined)


def _factorise(system: System, widths: Sequence[int], ridge: float) -> tuple[list[_Factor], int]:
    """One factor for the batch or, if ranks differ, one per trial; and the widths they serve."""
    reach = primal_reach(system.rows, ridge)
    near = widths[: bisect_right(widths, reach)]
    if not near:
        return [], 0
    factor = _Factor(system, near[-1], ridge)
    served = factor.trusted(near)
    if served == len(near) or ridge or not factor.has_dependent_column:
        return [factor], served
    # Zero or repeated columns: the rank keeps growing past p = n.
    matrix = system.columns.gather(0, min(widths[-1], 3 * reach))
    searched = factor.upper.triu() if widths[-1] <= system.rows else matrix
    found = [independent_columns(trial, system.rows) for trial in searched]
    last = max((columns[-1] for columns in found if columns), default=0)
    near = widths[: bisect_right(widths, min(matrix.shape[2], max(reach, last + _margin(last))))]
    factors = []
    for trial, columns in enumerate(found):
        own = matrix[trial : trial + 1, :, : near[-1]]
        single = replace(system, columns=Columns.of(own), y=system.y[trial : trial + 1])
        factors.append(_Factor(single, near[-1], ridge, columns[: bisect_left(columns, near[-1])]))
    improved = min(each.trusted(near) for each in factors)
    return (factors, improved) if improved > served else ([factor], served)


def primal_path(system: System, widths: Sequence[int], ridge: float) -> Iterator[Fits]:
    """Fit as many of the ascending `widths`, from the first on, as can be done accurately."""
    factors, served = _factorise(system, widths, ridge)
    for chunk in system.chunks(served, widths[served - 1]):
        index = range(chunk.start, chunk.stop)
        yield _joined([factor.fits(index, widths[chunk]) for factor in factors])
