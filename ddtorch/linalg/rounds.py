"""Many repetitions of one linear step, by whichever route is cheapest by then."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from ddtorch.lazy import torch
from ddtorch.linalg.columns import outer, product
from ddtorch.linalg.spectrum import repeated_steps

_CALL = 2**15  # one torch call takes as long as reading this many entries


class Repetition:
    """Σ_{i<count} (I − H)^i v, for H = F Fᵀ + diag(d).

    F is (T, size, depth). Forming H makes each step cheaper if F is deep, and H's eigenvectors
    give any count at once. Each is found when the steps asked for so far would have paid for it.
    """

    def __init__(
        self,
        factor: Callable[[], torch.Tensor],
        diagonal: torch.Tensor | float,
        shape: tuple[int, int, int],
    ) -> None:
        self.factor, self.diagonal, self.shape = factor, diagonal, shape
        self.asked, self.by_eigenvectors = 0, False

    def pays(self, count: int, outputs: int) -> bool:
        """Note `count` more steps, and say whether `summed` beats taking them through F."""
        trials, size, depth = self.shape
        self.asked += count
        passes = max(1, outputs / 6)
        through_factor = 2 * size * depth * passes + 4 * _CALL / trials
        through_matrix = size**2 * passes + 2 * _CALL / trials
        forming, diagonalising = size**2 * depth / 24, size**2 * (size / 2 + 400)
        cheaper = min(through_factor, through_matrix)
        self.by_eigenvectors = self.asked * cheaper > forming + diagonalising
        return self.by_eigenvectors or self.asked * (through_factor - through_matrix) > forming

    @cached_property
    def _matrix(self) -> torch.Tensor:
        matrix = outer(self.factor()).tril_()
        matrix += matrix.tril(-1).mT
        matrix.diagonal(dim1=1, dim2=2).add_(self.diagonal)
        return matrix

    @cached_property
    def _eigen(self) -> tuple[torch.Tensor, torch.Tensor]:
        rates, vectors = torch.linalg.eigh(self._matrix)
        del self._matrix
        return rates[..., None], vectors

    def summed(self, start: torch.Tensor, count: int) -> torch.Tensor:
        if self.by_eigenvectors:
            rates, vectors = self._eigen
            return product(vectors, repeated_steps(rates, count) * product(vectors.mT, start))
        total = start.clone()
        for _ in range(count - 1):
            total.sub_(product(self._matrix, total)).add_(start)
        return total
