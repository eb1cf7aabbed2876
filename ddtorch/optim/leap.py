"""Gradient descent that leaps along its own trajectory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ddtorch.linalg.spectrum import Spectrum, repeated_steps


class LeapingGD(torch.optim.Optimizer):
    """`count` exact steps of gradient descent on (‖y − Ax‖² + λ‖x‖²)/n in one call.

    In the Hessian's eigenvectors, whose eigenvalues are h = 2(s² + λ)/n, `count` steps move x by
    −(1 − (1 − ηh)^count)/h times the gradient. The gradient is formed from the residual in those
    coordinates: rounding in Aᵀ(Ax − y) would be divided by the smallest h.

    `weights` is (T, p, 1, k) and `ridge` is (T,). The default step is 0.9/max h in each trial.
    """

    def __init__(
        self,
        weights: Tensor,
        spectrum: Spectrum,
        y: Tensor,
        ridge: Tensor,
        n: int,
        lr: float | None,
    ) -> None:
        super().__init__([weights], {})
        self.spectrum = spectrum
        values, penalty = spectrum.values[..., None, None], ridge[:, None, None, None]
        curvature = 2 * (values**2 + penalty) / n
        stable = 0.9 / curvature[:, :1].clamp(min=1e-300)
        self.lr = step = stable if lr is None else torch.full_like(stable, lr)
        self.rates, self.unseen_rate = step * curvature, step * 2 * penalty / n
        self.pull = step * 2 / n * values * (spectrum.left.mT @ y)[:, :, None]
        self.coordinates, self.unseen = torch.zeros_like(self.pull), weights.detach().clone()
        if weights.any():
            self.coordinates = spectrum.to_coordinates(self.unseen)
            self.unseen -= spectrum.to_weights(self.coordinates)

    @property
    def steps_to_converge(self) -> float:
        """Until the slowest mode has shrunk to rounding level."""
        rates = torch.cat([self.rates.flatten(), self.unseen_rate.flatten()])
        speeds = torch.minimum(rates, (2 - rates).abs())
        return 37 / float(speeds[speeds > 0].min().clamp(max=1)) if speeds.any() else 1

    def _moved(self, counts: Sequence[int]) -> tuple[Tensor, Tensor]:
        steps = self.rates.new_tensor([float(count) for count in counts])[:, None]
        slope = self.pull - self.rates * self.coordinates
        left = 1 - self.unseen_rate * repeated_steps(self.unseen_rate, steps)
        return self.coordinates + repeated_steps(self.rates, steps) * slope, self.unseen * left

    def after(self, counts: Sequence[int]) -> Tensor:
        """The (T, p, len(counts), k) weights that so many more steps would reach."""
        coordinates, unseen = self._moved(counts)
        return unseen + self.spectrum.to_weights(coordinates)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None, count: int = 1) -> None:  # type: ignore[override]
        if closure:
            closure()
        self.coordinates, self.unseen = self._moved([count])
        weights = self.unseen + self.spectrum.to_weights(self.coordinates)
        self.param_groups[0]["params"][0].copy_(weights)
