"""Low-rank updates of a factorised Gram matrix, for every prefix of a block at once.

A path along the widths, or along the sample counts, takes a Cholesky factor at some of its sizes,
the *anchors*, and reaches the sizes that follow each by an update.
"""

from __future__ import annotations

from collections.abc import Sequence

from ddtorch.lazy import torch
from ddtorch.linalg.columns import PIECE_LIMIT, outer, prefixes
from ddtorch.linalg.system import apply, leading, solve_triangular, squared_lengths

# A column with bᵀG⁻¹b = c shrinks the inverse c times, by subtraction, and that can lose c² · eps.
_LARGEST_UPDATE = 1e4
_LARGEST_GROWTH = 10  # of G's trace, after which its condition number must be checked again


def longest_block(trials: int, order: int, share: int = 2) -> int:
    """The most columns in one update of a factor of this `order`: 1/`share` of it for speed, but
    an eighth where memory matters, as the block is held twice beside the factor and its matrix."""
    return max(64, order // 8, min(order // share, 2 * PIECE_LIMIT // (trials * order)))


def block_end(sizes: Sequence[int], first: int, anchor: int, order: int, longest: int) -> int:
    """One past the last of `sizes[first:]` that is cheaper to reach from `anchor` by updates
    than by a fresh Cholesky factor of this `order`."""
    last = first
    while last < len(sizes) and sizes[last] - anchor <= longest:
        last += 1
    while last > first and sizes[last - 1] - anchor > max(32, order // 4) * (last - first):
        last -= 1
    return last


class Update:
    """G + B_j B_jᵀ for each prefix B_j of a (trials, order, columns) block, given G = L Lᵀ.

    With V = L⁻¹B and C Cᵀ = I + VᵀV, Woodbury's identity needs only leading blocks of C.
    The block is cut before the first column that is too large; `length` columns remain.
    """

    def __init__(self, lower: torch.Tensor, block: torch.Tensor) -> None:
        self.lower, self.length = lower, 0
        if not block.shape[2]:
            self.whitened, self.factor = block, block[:, :0]
            return
        whitened = solve_triangular(lower, block, upper=False)
        added = squared_lengths(block.mT).cumsum(1)
        modest = added < _LARGEST_GROWTH * squared_lengths(lower).sum(1, keepdim=True)
        self.length = leading((modest & (squared_lengths(whitened.mT) < _LARGEST_UPDATE)).all(0))
        self.whitened = whitened[..., : self.length]
        capacitance = outer(self.whitened.mT)
        capacitance.diagonal(dim1=1, dim2=2).add_(1)
        self.factor = torch.linalg.cholesky_ex(capacitance).L

    def solve(
        self, right: torch.Tensor, lengths: Sequence[int], targets: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """u_j = (G + B_j B_jᵀ)⁻¹ (right + B_j t_j) and B_jᵀ u_j − t_j, for j in `lengths`.

        `right` is (trials, order, outputs), and the targets t are (trials, columns, outputs) or
        zero. The results are (trials, order, fits, outputs) and (trials, columns, fits, outputs).
        """
        start = solve_triangular(self.lower, right, upper=False)
        if not self.length:
            solved = solve_triangular(self.lower.mT, start, upper=True)
            solved = solved[:, :, None].expand(-1, -1, len(lengths), -1)
            return solved, solved[:, :0]
        surprise = self.whitened.mT @ start
        if targets is not None:
            surprise -= targets[:, : self.length]
        surprise = solve_triangular(self.factor, surprise, upper=False)
        kept = surprise[:, :, None] * prefixes(surprise.shape[1], lengths, surprise)
        on_block = solve_triangular(self.factor.mT, kept, upper=True)
        reduced = start[:, :, None] - apply(self.whitened, on_block)
        return solve_triangular(self.lower.mT, reduced, upper=True), on_block

    def downdates(self) -> torch.Tensor:
        """(trials, order, columns): as B's column i comes, G⁻¹ loses column i's outer product."""
        inner = solve_triangular(self.factor, self.whitened.mT, upper=False)
        return solve_triangular(self.lower.mT, inner.mT, upper=True)
