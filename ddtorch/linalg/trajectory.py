"""The iterates of gradient descent on least squares, in closed form."""

from __future__ import annotations

from collections.abc import Sequence

from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns, product
from ddtorch.linalg.rounds import sums_by_products
from ddtorch.linalg.spectrum import Spectrum, repeated_steps
from ddtorch.linalg.system import solve_triangular


class Trajectory:
    """Gradient descent on (‖y − Ax‖² + λ‖x‖²)/n, from the weights `start`.

    In the Hessian's eigenvectors, whose eigenvalues are h = 2(s² + λ)/n, t steps of size η move x
    by −(1 − (1 − ηh)^t)/h times the gradient. The gradient is formed from the residual in those
    coordinates: rounding in Aᵀ(Ax − y) would be divided by the smallest h.

    `start` is (trials, features, 1, outputs) and y is (trials, rows, outputs). `ridge` and `lr`
    have one number for each trial.
    """

    def __init__(
        self,
        start: torch.Tensor,
        spectrum: Spectrum,
        y: torch.Tensor,
        ridge: torch.Tensor,
        n: int,
        lr: torch.Tensor,
    ) -> None:
        self.spectrum, self.y, self.lr = spectrum, y, lr
        values, penalty = spectrum.values[..., None, None], ridge[:, None, None, None]
        curvature = 2 * (values**2 + penalty) / n
        step = lr[:, None, None, None]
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

    def ridge_solution(self, ridge: torch.Tensor) -> torch.Tensor:
        """The (trials, features, 1, outputs) minimiser under other (trials,) penalties, above 0."""
        values, projected = self.spectrum.values[..., None], self.spectrum.left.mT @ self.y
        coordinates = values / (values**2 + ridge[:, None, None]) * projected
        return self.spectrum.to_weights(coordinates[:, :, None])


class ShortTrajectory:
    """`Trajectory` from zero weights, with no decomposition: t steps take 6√t products at most.

    After t steps the weights are a polynomial in `gram`, the smaller of AᵀA and A Aᵀ, whose
    largest `eigenvalue` is given. `top` is the step size times the largest curvature, and must be
    at most 2 for that saving.

    >>> A = torch.tensor([[[1.0, 1.0]]], dtype=torch.float64)
    >>> eigenvalue, ridge, lr = A.new_tensor([[2], [0], [0.225]])
    >>> path = ShortTrajectory(Columns.of(A), A @ A.mT, eigenvalue, 2 * A[..., :1], ridge, 1, lr)
    >>> path.after([1, 2, 100])[0, 0, :, 0].numpy()
    array([0.9 , 0.99, 1.  ])
    """

    def __init__(
        self,
        columns: Columns,
        gram: torch.Tensor,
        eigenvalue: torch.Tensor,
        y: torch.Tensor,
        ridge: torch.Tensor,
        n: int,
        lr: torch.Tensor,
    ) -> None:
        self.columns, self.gram, self.ridge = columns, gram, ridge[:, None, None]
        self.lr, self.step = lr, (2 * lr / n)[:, None, None]
        self.top = float((2 * lr * (eigenvalue + ridge) / n).max()) * (1 + 1e-6)
        # A wide problem's weights stay Aᵀα, so it steps on α, which has one entry for each row.
        self.is_wide = gram.shape[1] == columns.rows
        self.right = y if self.is_wide else self._transposed_times(y[:, :, None])[:, :, 0]

    def _transposed_times(self, values: torch.Tensor) -> torch.Tensor:
        return self.columns.transposed_times(values, [self.columns.count] * values.shape[2])

    def _to_weights(self, values: torch.Tensor) -> torch.Tensor:
        return self._transposed_times(values) if self.is_wide else values

    def after(self, counts: Sequence[int]) -> torch.Tensor:
        """The weights after these ascending numbers of steps, as in `Trajectory.after`."""

        def times(values: torch.Tensor) -> torch.Tensor:
            return product(self.gram, values).addcmul_(self.ridge, values).mul_(self.step)

        return self._to_weights(sums_by_products(times, self.step * self.right, counts, self.top))

    def ridge_solution(self, ridge: torch.Tensor) -> torch.Tensor:
        """As `Trajectory.ridge_solution`, for penalties that leave the matrix well conditioned."""
        shifted = self.gram.clone()
        shifted.diagonal(dim1=1, dim2=2).add_(ridge[:, None])
        failed = shifted.new_empty(len(shifted), dtype=torch.int32)
        torch.linalg.cholesky_ex(shifted.mT, upper=True, out=(shifted.mT, failed))
        half = solve_triangular(shifted, self.right[:, :, None], upper=False)
        return self._to_weights(solve_triangular(shifted.mT, half, upper=True))
