"""Gradient descent that leaps along its own trajectory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from torch import Tensor

from ddtorch.linalg.columns import Columns
from ddtorch.linalg.spectrum import Spectrum
from ddtorch.linalg.trajectory import Trajectory
from ddtorch.optim.step_sizes import full_batch_steps
from ddtorch.optim.whole_problem import WholeProblemOptimizer, same
from ddtorch.settings import require


class LeapingGD(WholeProblemOptimizer):
    """Plain gradient descent on (‖y − Ax‖² + λ‖x‖²)/n that takes any number of steps at once.

    Near the interpolation threshold, gradient descent needs billions of steps. On a quadratic
    loss they have a closed form, so each call to `step()` doubles the steps taken: 1, 3, 7, 15,
    and so on, up to `steps`. `step(count=k)` takes exactly k. From zero, it ends at the ridge or
    minimum-norm solution.

    `params` is one tensor. `lr` defaults to one over the largest curvature, and n is `samples`,
    by default the number of rows.

    >>> import torch
    >>> A, y = torch.tensor([[1.0, 1.0]]), torch.tensor([2.0])
    >>> x = torch.zeros(2)
    >>> optimizer = LeapingGD([x])
    >>> optimizer.set_problem(A, y)
    >>> for _ in range(5):
    ...     optimizer.step()
    >>> x, optimizer.steps_taken
    (tensor([1., 1.]), 31)
    """

    _spectrum: Spectrum | None = None
    _left_at: Sequence[Tensor] = ()  # the weights, penalty and step at which `_path` was left

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float | None = None,
        ridge: float = 0.0,
        steps: int | None = None,
        samples: int | None = None,
    ) -> None:
        super().__init__(params, {"lr": lr, "ridge": ridge, "steps": steps, "taken": 0.0})
        require(len(self.parameters) == 1, "LeapingGD takes one tensor of weights.")
        self.samples = samples

    @property
    def steps_taken(self) -> int:
        """The gradient steps so far."""
        return int(self.param_groups[0]["taken"])

    def _forget_problem(self) -> None:
        self._spectrum, self._left_at = None, ()

    def _advance(self, count: int | None) -> None:
        (group,), (weights,), y = self.param_groups, self._weights(), self.targets
        self._spectrum = self._spectrum or Spectrum.of(Columns.of(self.blocks[0]), y)
        n, ridge = self.samples or y.shape[1], self._group_values("ridge")[:, 0]
        if group["lr"] is None or self._group_values("lr").isnan().any():
            lr = full_batch_steps(self._spectrum.values[:, 0] ** 2, ridge, n)
        else:
            lr = self._group_values("lr")[:, 0]
        # Starting anew from the parameters would round the coordinates of the weakest modes.
        if not same([weights, ridge, lr], self._left_at):
            self._path = Trajectory(weights[:, :, None], self._spectrum, y, ridge, n, lr)
            self._along = 0
        if count is None:
            last = group["steps"] or self.steps_taken - self._along + self._path.steps_to_converge
            count = max(0, min(self.steps_taken + 1, last - self.steps_taken))
            self.is_finished = self.steps_taken + count >= last
        self._along += count
        group["taken"] += float(count)  # a checkpoint cannot hold an integer past 2⁶³
        self._write([self._path.after([self._along])[:, :, 0]])
        self._left_at = [*self._weights(), ridge, lr]
