"""The linear law behind synthetic data, from which risks follow without a test sample."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ddtorch import theory
from ddtorch.lazy import torch
from ddtorch.linalg.columns import identity
from ddtorch.linalg.system import EPS, apply, squares, tail_sums

_HUGE_RIDGE = 1e30  # stands for λ* = ∞ when no signal is included


@dataclass(frozen=True)
class Truth:
    """y = aᵀx + noise, where the inputs have covariance Σ = L Lᵀ.

    L is lower triangular, so in the coordinates z = Lᵀx the first p entries are what the first
    p inputs can explain, and the rest is missing. Powers and variances are summed over outputs.

    >>> truth = Truth(torch.tensor([[[3.0], [1.0]]]), None, noise_var=0.1, tail=0.0, gaussian=True)
    >>> truth.missing_power.tolist()  # at the widths 0, 1 and 2
    [[10.0, 1.0, 0.0]]
    """

    coefficients: torch.Tensor  # (trials, inputs, outputs)
    root: torch.Tensor | None  # L, or None for the identity
    noise_var: float
    tail: float  # signal that lies beyond all d inputs
    gaussian: bool
    latent: int | None = None  # the dimension of z, if the inputs are nonlinear functions of it
    _eigen: dict[int, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict)

    @cached_property
    def whitened(self) -> torch.Tensor:
        return self.coefficients if self.root is None else self.root.T @ self.coefficients

    @cached_property
    def included_power(self) -> torch.Tensor:
        """(trials, inputs + 1): r_S, the signal that each width from 0 can explain."""
        return torch.nn.functional.pad(self.whitened.square().sum(2), (1, 0)).cumsum(1)

    @cached_property
    def missing_power(self) -> torch.Tensor:
        """(trials, inputs + 1): r_C, the signal that each width from 0 misses."""
        return tail_sums(self.whitened.square().sum(2), 1) + self.tail

    def whiten(self, weights: torch.Tensor) -> torch.Tensor:
        """Lᵀ x̂, for (trials, width, fits, outputs) weights on the first inputs."""
        size = weights.shape[1]
        return weights if self.root is None else apply(self.root[None, :size, :size].mT, weights)

    def best_predictor(self, width: int) -> torch.Tensor:
        """(trials, width, outputs): the weights of least risk on the first `width` inputs."""
        if self.root is None or width == len(self.root):
            return self.coefficients[:, :width]
        inverse: torch.Tensor = torch.linalg.pinv(self.root[:width, :width].T)
        return inverse @ self.whitened[:, :width]

    def included_error(self, weights: torch.Tensor, inside: torch.Tensor) -> torch.Tensor:
        """(trials, fits): the excess risk of (trials, width, fits, outputs) weights, over that of
        the best predictor on the inputs that the mask `inside` marks."""
        return squares(self.whiten(weights) - self.whitened[:, : weights.shape[1], None] * inside)

    def modes(
        self, width: int, fakes: int, prior_root: torch.Tensor | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues of the model's feature covariance, and each trial's power on each.

        With `prior_root` R, they are those of the features A R, fake columns first.
        """
        signal = self.whitened[:, :width]
        root = identity(width, signal) if self.root is None else self.root[:width, :width]
        if prior_root is not None:
            mixed = torch.block_diag(identity(fakes, root), root).T @ prior_root
            signal, fakes = torch.nn.functional.pad(signal, (0, 0, fakes, 0)), 0
            values, vectors = torch.linalg.eigh(mixed @ mixed.T)
        else:
            if width not in self._eigen:
                self._eigen.clear()
                self._eigen[width] = torch.linalg.eigh(root.T @ root)
            values, vectors = self._eigen[width]
        values = values * (values > EPS * len(values) * values[-1])
        powers = (vectors.T @ signal).square().sum(2).cpu().numpy()
        padded = np.pad(values.cpu().numpy(), (0, fakes), constant_values=1)
        return padded, np.pad(powers, ((0, 0), (0, fakes)))

    def optimal_ridge(self, n: int, width: int, fakes: int) -> np.ndarray:
        """For each trial, the λ of least asymptotic risk."""
        missing = self.missing_power[:, width].cpu().numpy()
        if self.root is not None:
            return theory.tuned_ridge(n, *self.modes(width, fakes), missing + self.noise_var)
        included = self.included_power[:, width].cpu().numpy()
        best = theory.optimal_ridge(width + fakes, included, missing, self.noise_var)
        return np.asarray(np.minimum(best, _HUGE_RIDGE))
