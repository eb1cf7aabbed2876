"""The singular value decomposition: the reference answer, and its spectral filters."""

from __future__ import annotations

from dataclasses import dataclass

from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.linalg.grams import Grams, squares_are_safe
from ddtorch.linalg.loo import loo_sse, slack_outside
from ddtorch.linalg.system import EPS, GRAM_LIMIT, Fits, System, apply, squares

SQUARE = 1.05  # a matrix that is closer than this to square is often too ill-conditioned
_TINY = 2**15  # operations under which the SVD is as quick


def _inverted(values: torch.Tensor) -> torch.Tensor:
    return torch.where(values > 0, 1 / values, 0)


@dataclass(frozen=True)
class Spectrum:
    """A = U diag(s) Vᵀ, which has min(rows, columns) modes: singular values with their vectors.

    A mode whose value is under the cut-off, eps · max(rows, columns) · s_max, cannot be told from
    rounding. Its value and its vectors are set to zero.

    >>> twice = torch.tensor([[[3.0, 4.0], [3.0, 4.0]]], dtype=torch.float64)
    >>> Spectrum.by_svd(twice).rank.item()
    1.0
    """

    left: torch.Tensor  # U: (trials, rows, modes)
    values: torch.Tensor  # s: (trials, modes), descending
    right: torch.Tensor | Columns  # V: (trials, columns, modes), or A where AᵀU/s is accurate
    cutoff: torch.Tensor  # (trials, 1)

    @staticmethod
    def by_svd(matrix: torch.Tensor, original_rows: int = 0) -> Spectrum:
        """Of a (trials, rows, columns) matrix. If it is the R of a taller one, `original_rows`
        gives it that one's cut-off."""
        rows, count = matrix.shape[1:]
        # CUDA's default, Jacobi's method, is less accurate on the ill-conditioned input that
        # comes here. torch accepts a driver only on CUDA.
        driver = "gesvd" if matrix.is_cuda else None
        if rows < count:  # LAPACK is twice as fast on the tall orientation
            right, values, left = torch.linalg.svd(matrix.mT, full_matrices=False, driver=driver)
            left = left.mT
        else:
            left, values, right = torch.linalg.svd(matrix, full_matrices=False, driver=driver)
            right = right.mT
        cutoff = EPS * max(rows, count, original_rows) * values[:, :1]
        kept = values > cutoff
        return Spectrum(left.mul_(kept[:, None]), values * kept, right.mul_(kept[:, None]), cutoff)

    @staticmethod
    def by_gram(columns: Columns, gram: torch.Tensor) -> Spectrum | None:
        """From the smaller of A Aᵀ and AᵀA, unless squaring has blurred the singular values.

        Each must be large enough to survive it, or else be shown by A itself to lie under the
        cut-off, as those of repeated rows and zero columns do. A wide A need not be held.
        """
        if not squares_are_safe(gram):
            return None
        squared, vectors = (part.flip(-1) for part in torch.linalg.eigh(gram))
        kept = squared * GRAM_LIMIT > squared[:, :1]
        values = (squared * kept).sqrt()
        cutoff = EPS * max(columns.rows, columns.count) * values[:, :1]
        wide = gram.shape[1] == columns.rows
        if spare := int((~kept).sum(1).max()):
            if (squared * ~kept > cutoff * values[:, :1]).any():
                return None
            dropped = (vectors * ~kept[:, None])[..., -spare:, None]
            image = (
                columns.transposed_times(dropped, [columns.count] * spare)
                if wide
                else columns.times(dropped)
            )
            if (squares(image).sum(1) > cutoff[:, 0] ** 2).any():
                return None
            vectors = vectors * kept[:, None]
        if wide:
            return Spectrum(vectors, values, columns, cutoff)
        left = columns.whole() @ (vectors * _inverted(values)[:, None])
        return Spectrum(left, values, vectors, cutoff)

    @staticmethod
    def of(columns: Columns, like: torch.Tensor, grams: Grams | None = None) -> Spectrum:
        """By the Gram matrix where that is accurate, which takes a third of the SVD's time.

        `like` is any tensor with the columns' type and device. `grams` may be those of a wider
        matrix that starts with these columns.
        """
        rows, count, found = columns.rows, columns.count, None
        if count > SQUARE * rows or (rows > SQUARE * count and rows * count**2 > _TINY):
            found = Spectrum.by_gram(columns, (grams or Grams(columns, like)).at(count))
        return found or Spectrum.by_svd(columns.whole())

    @property
    def rank(self) -> torch.Tensor:
        """How many singular values lie above the cut-off: (trials,), as float64."""
        return (self.values > 0).sum(1).to(self.values)

    def to_weights(self, coordinates: torch.Tensor) -> torch.Tensor:
        """V z: (trials, modes, fits, outputs) to (trials, columns, fits, outputs)."""
        if not isinstance(self.right, Columns):
            return apply(self.right, coordinates)
        duals = apply(self.left, coordinates * _inverted(self.values)[..., None, None])
        return self.right.transposed_times(duals, [self.right.count] * duals.shape[2])

    def to_coordinates(self, weights: torch.Tensor) -> torch.Tensor:
        """Vᵀ x: (trials, columns, fits, outputs) to (trials, modes, fits, outputs)."""
        if not isinstance(self.right, Columns):
            return apply(self.right.mT, weights)
        projected = apply(self.left.mT, self.right.times(weights))
        return projected * _inverted(self.values)[..., None, None]

    def fit(self, system: System, ridges: torch.Tensor) -> Fits:
        """x = V diag(s / (s² + λ)) Uᵀ y for each of the (trials, fits) penalties."""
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
                system.to_samples(outside)[:, :, None],
                slack_outside(system, self.left)[..., None],
                duals,
                diagonal,
                ridges,
                self.cutoff[..., None],
            )
        fits = weights.shape[2]
        rank = self.rank[:, None].expand(-1, fits)
        return Fits(range(fits), [weights.shape[1]] * fits, train, weights, loo, rank=rank)


def repeated_steps(rate: torch.Tensor, steps: float | torch.Tensor) -> torch.Tensor:
    """Σ_{i<steps} (1 − rate)^i = (1 − (1 − rate)^steps) / rate, accurate for tiny rates."""
    done = torch.where(rate < 1, -torch.expm1(steps * torch.log1p(-rate)), 1 - (1 - rate) ** steps)
    return torch.where(rate > 0, done / rate, steps)
