"""A full-rank matrix's range from a Cholesky factor: all that an unpenalised solve needs."""

from __future__ import annotations

from dataclasses import dataclass

from ddtorch.lazy import torch
from ddtorch.linalg.columns import outer
from ddtorch.linalg.system import apply, solve_triangular, trusted_cholesky


@dataclass(frozen=True)
class Projection:
    """Stands in for a `Spectrum` whose values are all one. The coordinates of x are Uᵀ A x, for
    an orthonormal basis U of the range: A L⁻ᵀ if A is tall, and the identity if it is wide.

    >>> tall = torch.tensor([[[3.0], [4.0]]], dtype=torch.float64)
    >>> Projection.of(tall).left.flatten().numpy()
    array([0.6, 0.8])
    """

    matrix: torch.Tensor  # A: (trials, rows, columns)
    lower: torch.Tensor  # L Lᵀ is the smaller of AᵀA and A Aᵀ

    @staticmethod
    def of(matrix: torch.Tensor) -> Projection | None:
        """None unless the matrix is well conditioned in every trial."""
        gram = outer(matrix.mT if matrix.shape[1] > matrix.shape[2] else matrix)
        lower = trusted_cholesky(gram, overwrite=True)
        return None if lower is None else Projection(matrix, lower)

    @property
    def is_tall(self) -> bool:
        return self.matrix.shape[1] > self.matrix.shape[2]

    @property
    def values(self) -> torch.Tensor:
        return torch.ones_like(self.lower[:, 0])

    @property
    def left(self) -> torch.Tensor:
        if self.is_tall:
            return solve_triangular(self.lower, self.matrix.mT, upper=False).mT
        return torch.diag_embed(self.values)

    def to_coordinates(self, weights: torch.Tensor) -> torch.Tensor:
        return apply(self.lower.mT if self.is_tall else self.matrix, weights)

    def to_weights(self, coordinates: torch.Tensor) -> torch.Tensor:
        if self.is_tall:
            return solve_triangular(self.lower.mT, coordinates, upper=True)
        half = solve_triangular(self.lower, coordinates, upper=False)
        return apply(self.matrix.mT, solve_triangular(self.lower.mT, half, upper=True))
