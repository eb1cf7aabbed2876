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
from ddtorch.linalg.columns import Columns, identity, outer, prefixes
from ddtorch.linalg.loo import SMALL_SLACK, loo_sse, slack_outside
from ddtorch.linalg.system import (
    EPS,
    GRAM_LIMIT,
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


def margin(rows: int) -> int:
    """How far past the threshold A Aᵀ is usually too ill-conditioned to factorise."""
    return max(16, rows // 8)


def independent_columns(matrix: torch.Tensor) -> list[int]:
    """The columns of an (n, p) matrix that lie outside the span of those before them."""
    rows, count = matrix.shape
    floors = EPS * max(rows, count) * matrix.norm(dim=0).cummax(0).values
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


class _Factor:
    """The nested factorisation of `matrix`, given which of its columns are independent."""

    def __init__(
        self, system: System, matrix: torch.Tensor, ridge: float, independent: Sequence[int] | None
    ) -> None:
        self.system, self.matrix, self.ridge = system, matrix, ridge
        trials, rows, count = matrix.shape
        if independent is None:
            independent = range(count if ridge else min(rows, count))
        self.independent, rank = independent, len(independent)
        dependent = sorted(set(range(count)).difference(independent))
        order = torch.as_tensor([*independent, *dependent], device=matrix.device)
        self.restore = None if isinstance(independent, range) else order.argsort()
        ordered = matrix if self.restore is None else matrix[..., order]
        gram_may_do = bool(ridge) or 5 * count <= 4 * rows
        if dependent or not (gram_may_do and self._by_cholesky()):
            self._by_qr(ordered, rank)
        self.null = None
        if dependent:
            earlier = order[:rank, None] < order[rank:]
            combination = solve_triangular(self.upper, self.coupling * earlier, upper=True)
            own = identity(len(dependent), matrix).expand(trials, -1, -1)
            self.null = torch.linalg.qr(torch.cat([-combination, own], 1)).Q
        self.traces = inverse_traces(self.upper.mT)

    def _by_cholesky(self) -> bool:
        gram = outer(self.matrix.mT)
        gram.diagonal(dim1=1, dim2=2).add_(self.ridge)
        lower = trusted_cholesky(gram)
        if lower is None:
            return False
        if self.system.loo:
            basis = solve_triangular(lower, self.matrix.mT, upper=False).mT
            self.basis = self.system.to_samples(basis)
            self.slack = self.system.rows / self.basis.shape[1] - squared_lengths(self.basis)
            if self.slack.min() < _CLEAR_SLACK:
                return False
        self.upper, self.energy = lower.mT, gram.diagonal(dim1=1, dim2=2).cumsum(1)
        self.projected = solve_triangular(lower, apply(self.matrix.mT, self.system.y), upper=False)
        weights = solve_triangular(self.upper, self.projected, upper=True)
        self.floor = self.system.y.square().sum((1, 2)) - self.projected.square().sum((1, 2))
        # That difference is good to about eps · ‖A‖²‖x‖², and saves a pass over A.
        if (self.floor > 1e-4 * self.energy[:, -1] * weights.square().sum((1, 2))).all():
            return True
        residuals = self.system.y - apply(self.matrix, weights)
        self.floor = residuals.square().sum((1, 2)) + self.ridge * weights.square().sum((1, 2))
        return True

    def _by_qr(self, ordered: torch.Tensor, rank: int) -> None:
        trials, _, count = ordered.shape
        joined = torch.cat([ordered, self.system.y], 2)
        if self.ridge:
            penalty = math.sqrt(self.ridge) * identity(count, joined, joined.shape[2])
            joined = torch.cat([joined, penalty.expand(trials, -1, -1)], 1)
        q, r = torch.linalg.qr(joined, mode="reduced" if self.system.loo else "r")
        energy = torch.linalg.vector_norm(r[..., :count], dim=1).square()
        self.energy = (energy if self.restore is None else energy[:, self.restore]).cumsum(1)
        self.upper = r[:, :rank, :rank].mT.contiguous().mT
        self.coupling = r[:, :rank, rank:count].clone()
        self.projected = r[:, :rank, count:].clone()
        self.floor = r[:, rank:, count:].square().sum((1, 2))
        if self.system.loo:
            self.basis = self.system.to_samples(q[:, : self.system.rows, :rank])
            self.slack = slack_outside(self.system, q[..., :rank])

    def trusted(self, widths: Sequence[int]) -> int:
        """How many of the leading widths are well enough conditioned in every trial."""
        traces = torch.cat([self.traces.new_zeros(len(self.traces), 1), self.traces], 1)
        condition = traces[:, self._ranks(widths)] * self.energy[:, [w - 1 for w in widths]]
        # A tiny penalty would amplify rounding in directions that the SVD cuts off.
        limit = 100 * GRAM_LIMIT if self.ridge else QR_LIMIT
        good = (condition < limit).all(0)
        if self.ridge and self.system.loo:
            # A residual is good to about eps, and leave-one-out divides it by the slack.
            close = (self.slack < _LEAST_SLACK).any(0)
            later = tail_sums(self.basis[:, close].square(), 2)[..., self._ranks(widths)]
            good &= (self.slack[:, close, None] + later >= _LEAST_SLACK).flatten(0, 1).all(0)
        return leading(good)

    def _ranks(self, widths: Sequence[int]) -> list[int]:
        return [bisect_left(self.independent, width) for width in widths]

    def _padded(self, basic: torch.Tensor) -> torch.Tensor:
        spare = self.matrix.shape[2] - basic.shape[1]
        return torch.cat([basic, basic.new_zeros(len(basic), spare, *basic.shape[2:])], 1)

    def fits(self, index: range, widths: Sequence[int]) -> Fits:
        ranks = self._ranks(widths)
        top, widest = ranks[-1], widths[-1]
        nulls = [width - rank for width, rank in zip(widths, ranks, strict=True)]
        kept = self.projected[:, :top, None] * prefixes(top, ranks, self.matrix)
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
                train = squares(
                    self.system.y[:, :, None] - apply(self.matrix[..., :widest], weights)
                )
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
        top = ranks[-1]
        targets = self.system.to_samples(self.system.y)
        residuals = targets[:, :, None] - apply(self.basis[..., :top], kept)
        # A narrower fit's slack also holds each row's part along the later basis vectors.
        low = ranks[0]
        unused = ~prefixes(top - low, [rank - low for rank in ranks], kept)[..., 0]
        slack = (self.slack + squared_lengths(self.basis[..., top:]))[..., None]
        slack = slack + self.basis[..., low:top].square() @ unused.to(kept)
        near_one = (slack[..., -1] < (0 if self.ridge else SMALL_SLACK)).any(0)
        plain = squares(residuals[:, ~near_one] / slack[:, ~near_one, :, None])
        if not near_one.any():
            return plain
        # Once a row has leverage one, its column of the basic inverse R⁻¹Qᵀ stops changing.
        inverse = self.basis[:, near_one, :top].mT
        inverse = solve_triangular(self.upper[:, :top, :top], inverse, upper=True)
        if self.null is None:
            diagonal, duals = inverse.square().sum(1)[..., None], apply(inverse.mT, ordered)
        else:
            inverse, null = self._padded(inverse), self.null[..., : nulls[-1]]
            along = null.mT @ inverse
            inverse -= null @ along
            diagonal = inverse.square().sum(1)[..., None]
            diagonal = diagonal + tail_sums(along.square(), 1)[:, nulls].mT
            # A fit is orthogonal to its own null vectors but for rounding, which `along` magnifies.
            later = apply(null.mT, ordered) * ~prefixes(nulls[-1], nulls, null)
            duals = apply(inverse.mT, ordered) + apply(along.mT, later)
        counts = kept.new_tensor(widths)
        scale = (self.energy[:, [w - 1 for w in widths]] / counts).sqrt()[:, None]
        cutoff = EPS * counts.clamp(min=self.system.rows) * scale
        return plain + loo_sse(
            residuals[:, near_one], slack[:, near_one], duals, diagonal, 0, cutoff
        )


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
    reach = system.rows + margin(system.rows)
    near = widths[: bisect_right(widths, reach)]
    if not near:
        return [], 0
    factor = _Factor(system, system.columns.block(0, near[-1]), ridge, None)
    served = factor.trusted(near)
    if served == len(near) or ridge:
        return [factor], served
    # Zero or repeated columns: the rank keeps growing past p = n.
    matrix = system.columns.block(0, min(widths[-1], 3 * reach))
    found = [independent_columns(trial) for trial in matrix]
    last = max((columns[-1] for columns in found if columns), default=0)
    near = widths[: bisect_right(widths, min(matrix.shape[2], max(reach, last + margin(last))))]
    factors = []
    for trial, columns in enumerate(found):
        own = matrix[trial : trial + 1, :, : near[-1]]
        single = replace(system, columns=Columns.of(own), y=system.y[trial : trial + 1])
        factors.append(_Factor(single, own, ridge, columns[: bisect_left(columns, near[-1])]))
    improved = min(each.trusted(near) for each in factors)
    return (factors, improved) if improved > served else ([factor], served)


def primal_path(system: System, widths: Sequence[int], ridge: float) -> Iterator[Fits]:
    """Fit as many of the ascending `widths`, from the first on, as can be done accurately."""
    factors, served = _factorise(system, widths, ridge)
    for chunk in system.chunks(served, widths[served - 1]):
        index = range(chunk.start, chunk.stop)
        yield _joined([factor.fits(index, widths[chunk]) for factor in factors])
