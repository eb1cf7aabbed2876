"""The singular value decomposition: the reference answer, and its spectral filters."""

from __future__ import annotations

from dataclasses import dataclass

from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.linalg.loo import loo_sse, slack_outside
from ddtorch.linalg.system import EPS, GRAM_LIMIT, Fits, System, apply, squares


@dataclass(frozen=True)
class Spectrum:
    """A = U diag(s) Vᵀ, with the triples under eps · max(n, p) · s_max set to zero."""

    left: torch.Tensor  # (T, n, r)
    values: torch.Tensor  # (T, r)
    right: torch.Tensor | Columns  # (T, p, r), or A itself where V = Aᵀ U / s is accurate
    cutoff: torch.Tensor  # (T, 1)

    @staticmethod
    def by_svd(matrix: torch.Tensor) -> Spectrum:
        rows, count = matrix.shape[1:]
        if rows < count:  # LAPACK is twice as fast on the tall orientation
            right, values, left = torch.linalg.svd(matrix.mT, full_matrices=False)
            left = left.mT
        else:
            left, values, right = torch.linalg.svd(matrix, full_matrices=False)
            right = right.mT
        cutoff = EPS * max(rows, count) * values[:, :1]
        kept = values > cutoff
        return Spectrum(left * kept[:, None], values * kept, right * kept[:, None], cutoff)

    @staticmethod
    def of(columns: Columns, like: torch.Tensor) -> Spectrum:
        """Go through A Aᵀ if A is wide and well conditioned, so that A need not be held."""
        if columns.count >= 1.25 * columns.rows:
            gram = like.new_zeros(columns.trials, columns.rows, columns.rows)
            columns.add_gram(gram, 0, columns.count)
            squared, left = torch.linalg.eigh(gram)
            if (squared[:, 0] * GRAM_LIMIT > squared[:, -1]).all():
                values = squared.flip(1).sqrt()
                return Spectrum(left.flip(2), values, columns, EPS * columns.count * values[:, :1])
        return Spectrum.by_svd(columns.whole())

    def to_weights(self, coordinates: torch.Tensor) -> torch.Tensor:
        """V z: (T, r, W, k) to (T, p, W, k)."""
        if not isinstance(self.right, Columns):
            return apply(self.right, coordinates)
        duals = apply(self.left, coordinates / self.values[..., None, None])
        return self.right.transposed_times(duals, [self.right.count] * duals.shape[2])

    def to_coordinates(self, weights: torch.Tensor) -> torch.Tensor:
        """Vᵀ x: (T, p, W, k) to (T, r, W, k)."""
        if not isinstance(self.right, Columns):
            return apply(self.right.mT, weights)
        return apply(self.left.mT, self.right.times(weights)) / self.values[..., None, None]

    def fit(self, system: System, ridges: torch.Tensor) -> Fits:
        """x = V diag(s / (s² + λ)) Uᵀ y for each of the (T, W) penalties."""
        ridges = ridges[:, None]
        values = self.values[..., None]
        inverse = torch.where(values > 0, 1 / (values.square() + ridges), 0)
        projected = self.left.mT @ system.y
        outside = system.y - self.left @ projected
        scaled = inverse[..., None] * projected[:, :, None]
        weights = self.to_weights(values[..., None] * scaled)
        train = squares(outside[:, :, None]) + squares(ridges[..., None] * scaled)
        loo = None
        if system.loo:
            left = system.to_samples(self.left)
            duals, diagonal = apply(left, scaled), left.square() @ inverse
            loo = loo_sse(
                system.to_samples(outside)[:, :, None] + ridges[..., None] * duals,
                slack_outside(system, self.left)[..., None] + ridges * diagonal,
                duals,
                diagonal,
                self.cutoff[..., None],
            )
        fits = weights.shape[2]
        return Fits(range(fits), [weights.shape[1]] * fits, train, weights, loo)


def repeated_steps(rate: torch.Tensor, steps: float) -> torch.Tensor:
    """Σ_{i<steps} (1 − rate)^i = (1 − (1 − rate)^steps) / rate, accurate for tiny rates."""
    done = torch.where(rate < 1, -torch.expm1(steps * torch.log1p(-rate)), 1 - (1 - rate) ** steps)
    return torch.where(rate > 0, done / rate, steps)
