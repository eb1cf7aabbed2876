"""Ridge regression with an intercept at every penalty, from one factorisation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ddtorch.lazy import torch
from ddtorch.linalg.columns import WORK_LIMIT, outer
from ddtorch.linalg.loo import left_out
from ddtorch.linalg.spectrum import Spectrum
from ddtorch.linalg.system import reflected
from ddtorch.linalg.tuning import is_steady

# Penalties as powers of ten times the largest eigenvalue of AᵀA. The Gram matrix is accurate down
# to the lowest, and at the highest the model is the mean, so no better penalty lies outside.
_LOWEST, _HIGHEST, _PER_DECADE = -10, 3, 4
_NO_SLACK = 1e-12


@dataclass(frozen=True)
class Losses:
    """How each of some penalties does. Errors are summed over outputs.

    A row's losses are weighted by how often it occurs, relative to the average row.
    """

    ridges: np.ndarray  # (penalties,)
    squared: np.ndarray  # (rows, penalties): each row's squared error when it is left out
    wrong: np.ndarray  # (rows, penalties): whether its largest output is then the wrong one
    train_mse: np.ndarray  # (penalties,)
    weight_norm: np.ndarray  # (penalties,)
    is_steady: np.ndarray  # (penalties,): see `linalg.tuning.is_steady`


class PenaltyPath:
    """The fits of min ‖y − Ax − b‖² + λ‖x‖² for (rows, width) A and (rows, outputs) y.

    With A centred, let U hold its left singular vectors and e their squared singular values. The
    residuals are those outside U plus U diag(λ/(e + λ)) Uᵀy, and leaving a row out, with the
    intercept refitted, divides its residual by one minus its leverage.

    `ridges` defaults to the whole range that can matter. `counts` says how often each row occurs.
    A row that is multiplied by the root of its count stands for all its copies: the fit is the
    same, and they are left out together.

    >>> A, y = torch.tensor([[0.0], [1], [2]]).double(), torch.tensor([[0.0], [1], [4]]).double()
    >>> PenaltyPath(A, y, [0]).losses().squared[:, 0].round(6)
    array([4., 1., 4.])
    """

    def __init__(
        self,
        columns: torch.Tensor,
        targets: torch.Tensor,
        ridges: Sequence[float] | None = None,
        counts: torch.Tensor | None = None,
    ) -> None:
        counts = targets.new_ones(len(targets)) if counts is None else counts
        self._shares, self._roots = counts / counts.sum(), counts.sqrt()[:, None]
        self.targets, self._samples = targets, float(counts.sum())
        self.means, self._mean_target = self._shares @ columns, self._shares @ targets
        self.centred = (columns - self.means).mul_(self._roots)
        self._centred_targets = (targets - self._mean_target) * self._roots
        self.values, self.basis = self._by_gram()
        largest = float(self.values.max()) if len(self.values) else 1.0
        if ridges is None:
            powers = np.arange(_LOWEST * _PER_DECADE, _HIGHEST * _PER_DECADE + 1) / _PER_DECADE
            ridges = [float(f"{ridge:.2g}") for ridge in largest * 10**powers]
        elif min(ridges) < largest * 10.0**_LOWEST:
            self.values, self.basis = self._by_svd()
        self.ridges = np.array(ridges, float)
        # No penalty is the limit of small ones, which also settles the rows of leverage one.
        self._penalties = targets.new_tensor(self.ridges).clamp(min=largest * 1e-60)
        self._projected = self.basis.T @ self._centred_targets

    def _independent_rows(self) -> torch.Tensor:
        """The centred columns in one row fewer: (1, rows − 1, width)."""
        return reflected(self.centred[None], self._shares)[:, :-1]

    def _to_rows(self, vectors: torch.Tensor) -> torch.Tensor:
        """Undo `_independent_rows` on (1, rows − 1, count) vectors."""
        return reflected(torch.nn.functional.pad(vectors, (0, 0, 0, 1)), self._shares)[0]

    def _by_gram(self) -> tuple[torch.Tensor, torch.Tensor]:
        rows, width = self.centred.shape
        if width >= rows - 1:
            values, vectors = torch.linalg.eigh(outer(self._independent_rows())[0])
            if values[-1] > 0:
                return values.clamp(min=0), self._to_rows(vectors[None])
        values, vectors = torch.linalg.eigh(outer(self.centred.T[None])[0])
        kept = values > values[-1] * 1e-15
        return values[kept], self.centred @ (vectors[:, kept] / values[kept].sqrt())

    def _by_svd(self) -> tuple[torch.Tensor, torch.Tensor]:
        spectrum = Spectrum.by_svd(self._independent_rows())
        kept = spectrum.values[0] > 0
        return spectrum.values[0, kept].square(), self._to_rows(spectrum.left[..., kept])

    def losses(self) -> Losses:
        """Score every penalty."""
        (rows, outputs), count = self.targets.shape, len(self.ridges)
        shifted = self.values[:, None] + self._penalties
        left_over = self._penalties / shifted  # the share of each mode that is not fitted
        unfitted = (left_over[..., None] * self._projected[:, None]).flatten(1)
        spare = rows - 1 - len(self.values)
        squared, wrong, train = [], [], 0.0
        size = max(1, WORK_LIMIT // 8 // max(count * outputs, len(self.values)))
        by_row = self.basis, self.targets, self._centred_targets, self._shares[:, None], self._roots
        parts = zip(*(each.split(size) for each in by_row), strict=True)
        for basis, targets, centred, shares, roots in parts:
            leverages = basis.square()
            slack = 1 - shares - leverages.sum(1, keepdim=True)
            has_slack = (slack > _NO_SLACK) & (spare > 0)
            outside = (centred - basis @ self._projected) * has_slack
            residuals = outside[:, None] + (basis @ unfitted).unflatten(1, (count, outputs))
            train = train + residuals.square().sum((0, 2))
            missed = left_out(residuals, (slack * has_slack + leverages @ left_over) * roots)
            weights = roots.square().round() * rows / self._samples
            is_wrong = (targets[:, None] - missed).argmax(2) != targets.argmax(1)[:, None]
            squared.append(missed.square().sum(2) * weights)
            wrong.append(is_wrong * weights)
        norms = self._projected.square().sum(1) @ (self.values[:, None] / shifted.square())
        return Losses(
            self.ridges,
            torch.cat(squared).nan_to_num(nan=torch.inf).cpu().numpy(),
            torch.cat(wrong).cpu().numpy(),
            torch.as_tensor(train / self._samples).cpu().numpy(),
            norms.sqrt().cpu().numpy(),
            is_steady(self.values[None], self._penalties[None], rows - 1)[0].cpu().numpy(),
        )

    def fit(self, position: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The (width, outputs) weights and (outputs,) intercept at `ridges[position]`."""
        scaled = self._projected / (self.values + self._penalties[position])[:, None]
        weights = self.centred.T @ (self.basis @ scaled)
        return weights, self._mean_target - self.means @ weights
