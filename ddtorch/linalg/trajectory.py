"""The iterates of gradient descent on least squares, in closed form."""

from __future__ import annotations

from collections.abc import Sequence

from ddtorch.lazy import torch
from ddtorch.linalg.spectrum import Spectrum, repeated_steps


class Trajectory:
    """Gradient descent on (‖y − Ax‖² + λ‖x‖²)/n, from the weights `start`.

    In the Hessian's eigenvectors, whose eigenvalues are h = 2(s² + λ)/n, t steps of size η move x
    by −(1 − (1 − ηh)^t)/h times the gradient. The gradient is formed from the residual in those
    coordinates: rounding in Aᵀ(Ax − y) would be divided by the smallest h.

    `start` is (trials, features, 1, outputs) and y is (trials, rows, outputs). `ridge` and `lr`
    have one number for each trial. The default step is 0.9 over the largest curvature.
    """

    def __init__(
        self,
        start: torch.Tensor,
        spectrum: Spectrum,
        y: torch.Tensor,
        ridge: torch.Tensor,
        n: int,
        lr: torch.Tensor | None = None,
    ) -> None:
        self.spectrum = spectrum
        values, penalty = spectrum.values[..., None, None], ridge[:, None, None, None]
        curvature = 2 * (values**2 + penalty) / n
        self.lr = 0.9 / curvature[:, 0, 0, 0].clamp(min=1e-300) if lr is None else lr
        step = self.lr[:, None, None, None]
        self.rates, self.unseen_rate = step * curvature, step * 2 * penalty / n
        self.pull = step * 2 / n * values * (spectrum.left.mT @ y)[:, :, None]
        # `unseen` is the part of the start that no row of A can see.
        self.coordinates, self.unseen = torch.zeros_like(self.pull), start
        if start.any():
            self.coordinates = spectrum.to_coordinates(start)
            self.unseen = start - spectrum.to_weights(self.coordinates)

    @property
    def steps_to_converge(self) -> int:
        """Until the slowest mode has shrunk to rounding level: the next of 1, 3, 7, 15, …."""
        rates = torch.cat([self.rates.flatten(), self.unseen_rate.flatten()])
        speeds = torch.minimum(rates, (2 - rates).abs())
        needed = 37 / float(speeds[speeds > 0].min().clamp(max=1)) if speeds.any() else 1
        return int(2 ** int(needed + 1).bit_length() - 1)

    def after(self, counts: Sequence[int]) -> torch.Tensor:
        """The weights after each of these numbers of steps: (trials, features, counts, outputs)."""
        steps = self.rates.new_tensor([float(count) for count in counts])[:, None]
        slope = self.pull - self.rates * self.coordinates
        left = 1 - self.unseen_rate * repeated_steps(self.unseen_rate, steps)
        coordinates = self.coordinates + repeated_steps(self.rates, steps) * slope
        return self.unseen * left + self.spectrum.to_weights(coordinates)
