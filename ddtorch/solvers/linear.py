"""What the solvers of linear models are given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from ddtorch.features.design import Design
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.linalg.snapshots import Snapshots
from ddtorch.linalg.system import Fits, squares
from ddtorch.models import LinearModel, Model, Setup
from ddtorch.scores.linear import score_fits, score_weights
from ddtorch.scores.predictions import Scores
from ddtorch.solvers.base import Solver

REACHED = 1e-3  # a fit is at the solution that its solver claims if it is this near, relatively
SCORED_TOGETHER = 20  # snapshots of one fit; together they are scored several times faster
_PARTS = ("included_mse", "fake_mse", "missing_mse")


@dataclass(frozen=True)
class Stage:
    """The problem ‖y − Ax‖² + λ‖x‖² of some points on one task, in a batch of trials.

    A is `columns.whole()`, (trials, rows, features), and y is `design.y`, (trials, rows, outputs).
    Weights are (trials, features, fits, outputs), with one fit for each point. They and λ refer
    to the unscaled features, without a model's 1/√p.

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
        return self.design.prefix(self.start.shape[1])

    def distance(self, weights: torch.Tensor) -> torch.Tensor:
        """(trials, fits): ‖x − x*‖/‖x*‖, for the exact solution x*."""
        assert self.exact is not None
        return (squares(weights - self.exact) / squares(self.exact).clamp(min=1e-300)).sqrt()

    def objective(self, weights: torch.Tensor) -> torch.Tensor:
        """(trials, fits): ‖y − Ax‖² + λ‖x‖²."""
        residuals = self.design.y[:, :, None] - self.design.train.times(weights)
        return squares(residuals) + self.ridge * squares(weights)

    def measure(self, weights: torch.Tensor) -> Scores:
        """Score one fit for each point, or any number of them if there is one point."""
        points = [*self.points] * (weights.shape[2] // len(self.points))
        return self._for_curve(score_weights(self.design, points, weights), weights)

    def measure_each(self, snapshots: Snapshots, index: Sequence[int]) -> Scores:
        """Score these snapshots of one point's weights: each score is (trials, snapshots)."""
        design, size = self.design, self.start.shape[1]
        most = min(
            next(design.system(predicts=True).chunks(len(index), size)).stop, SCORED_TOGETHER
        )
        chunks = [slice(low, low + most) for low in range(0, len(index), most)]
        parts = []
        if snapshots.mix is None:
            parts = [self.measure(snapshots.at(index[chunk])) for chunk in chunks]
        else:
            fitted = snapshots.mapped(design.train.times)
            predicted = None if design.truth else snapshots.mapped(design.test.times)
            for some in (index[chunk] for chunk in chunks):
                weights, count = snapshots.at(some), len(some)
                sse = squares(fitted.at(some) - design.y[:, :, None])
                fits = Fits(range(count), [size] * count, sse, weights)
                if predicted:
                    known = {"predictions": predicted.at(some), "squared_norm": squares(weights)}
                    fits = replace(fits, weights=None, **known)  # type: ignore[arg-type]
                scores = score_fits(design, [*self.points] * count, fits)
                parts.append(self._for_curve(scores, weights))
        return {name: torch.cat([part[name] for part in parts], 1) for name in parts[0]}

    def _for_curve(self, scores: Scores, weights: torch.Tensor) -> Scores:
        if self.exact is not None:
            scores["min_norm_distance"] = self.distance(weights)
        return {name: value for name, value in scores.items() if name not in _PARTS}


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
