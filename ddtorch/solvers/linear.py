"""What the solvers of linear models are given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ddtorch.features.design import Design
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.linalg.system import squares
from ddtorch.models import LinearModel, Model, Setup
from ddtorch.solvers.base import Solver

REACHED = 1e-3  # a fit is at the solution that its solver claims if it is this near, relatively


@dataclass(frozen=True)
class Stage:
    """The problem ‖y − Ax‖² + λ‖x‖² of some points on one task, in a batch of trials.

    A is `columns.whole()`, (trials, rows, features), and y is `design.y`, (trials, rows, outputs).
    Weights are (trials, features, fits, outputs), with one fit for each point. They and λ refer
    to the unscaled features, without a model's 1/√p. With an intercept, a user's solver gets the
    samples' features and targets less their means, and the intercept follows from its weights.

    >>> from ddtorch import sweep
    >>> @dataclass(frozen=True, kw_only=True)
    ... class Peek(LinearSolver):
    ...     def train(self, stage):
    ...         print(tuple(stage.columns.whole().shape), tuple(stage.start.shape))
    ...         return stage.exact, True
    >>> rows = sweep(solver=Peek(), width=20, data__n=30, trials=2)
    (2, 30, 20) (2, 20, 1, 1)
    """

    points: Sequence[Setup]
    design: Design
    visit: int  # how many tasks were learnt before this one
    start: torch.Tensor  # the weights after those tasks, and zero at first
    ridge: torch.Tensor  # (trials, fits)
    exact: torch.Tensor | None = None  # where centralised gradient descent from `start` ends

    @property
    def columns(self) -> Columns:
        return self.design.prefix(self.points[-1].params)

    def distance(self, weights: torch.Tensor) -> torch.Tensor:
        """(trials, fits): ‖x − x*‖/‖x*‖, for the exact solution x*."""
        assert self.exact is not None
        return (squares(weights - self.exact) / squares(self.exact).clamp(min=1e-300)).sqrt()

    def objective(self, weights: torch.Tensor) -> torch.Tensor:
        """(trials, fits): ‖y − Ax‖² + λ‖x‖²."""
        residuals = self.design.y[:, :, None] - self.design.train.times(weights)
        return squares(residuals) + self.ridge * squares(weights)


@dataclass(frozen=True, kw_only=True)
class LinearSolver(Solver):
    """A solver of linear models. Subclass it with `train`, which gets one point at a time.

    >>> from ddtorch import sweep
    >>> @dataclass(frozen=True, kw_only=True)
    ... class Pseudoinverse(LinearSolver):
    ...     def train(self, stage):
    ...         weights = torch.linalg.pinv(stage.columns.whole()) @ stage.design.y
    ...         return weights[:, :, None], True
    >>> bool(sweep(solver=Pseudoinverse(), width=20).min_norm_distance[0] < 1e-12)
    True
    """

    algorithm: ClassVar[str] = "train"

    def train(self, stage: Stage) -> tuple[torch.Tensor, torch.Tensor | bool]:
        """The weights, shaped as `stage.start`, and whether the (trials, fits) fits converged."""
        raise NotImplementedError

    def fits(self, model: Model) -> bool:
        return isinstance(model, LinearModel)
