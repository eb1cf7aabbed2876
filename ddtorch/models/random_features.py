"""Random feature maps, and the kernels that they tend to."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from ddtorch.data import MNIST, Problem
from ddtorch.data.covariance import arc_cosine
from ddtorch.lazy import torch
from ddtorch.models.base import FeatureModel
from ddtorch.settings import require, setting

if TYPE_CHECKING:
    from ddtorch.experiment import Point


def affine(inputs: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
    """wᵀz + b, where the last row of `drawn` is b."""
    return (inputs @ drawn[:, :-1]).add_(drawn[:, -1:])


@dataclass(frozen=True, kw_only=True)
class RandomFeatures(FeatureModel):
    """Every column, fake ones included, is scaled by 1/√p."""

    kernel_limit: bool = setting(False, "also fit the infinite-width kernel, as a reference line")

    def scale(self, params: int) -> float:
        return float(params**-0.5)

    def memory(self, point: Point) -> int:
        return point.width * point.source.inputs + 4 * point.n**2 * self.kernel_limit

    def check(self, point: Point) -> None:
        require(
            not self.kernel_limit or (point.tasks == 1 and isinstance(point.ridge, float)),
            "model.kernel_limit needs one task and a number for ridge.",
        )

    def kernel(self, problem: Problem, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        """The limit of the features' inner products: (T, rows of left, rows of right)."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class RFF(RandomFeatures):
    """√(2/p) cos(wᵀz + b), with w ~ N(0, I/bandwidth²) and b uniform on [0, 2π)."""

    bandwidth: float | None = setting(
        None, "null: 5 on MNIST, else half the median distance between inputs", above=0
    )

    def _bandwidth(self, problem: Problem) -> float:
        if self.bandwidth or type(problem.data) is MNIST:
            return self.bandwidth or 5.0
        distances = torch.pdist(problem.typical_inputs)
        return float(distances[distances > 0].median().nan_to_num(2.0)) / 2

    def draw(self, problem: Problem, start: int, stop: int) -> torch.Tensor:
        draws = problem.draws.across_tasks
        directions = draws.matrix("features", problem.inputs.count, start, stop)
        phases = (draws.matrix("phases", 1, start, stop, "uniform") / math.sqrt(3) + 1) * math.pi
        return torch.cat([directions.div_(self._bandwidth(problem)), phases], 1)

    def features(self, inputs: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
        return affine(inputs, drawn).cos_().mul_(math.sqrt(2))

    def kernel(self, problem: Problem, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        distances = torch.cdist(left, right).div_(self._bandwidth(problem))
        return distances.square_().mul_(-0.5).exp_()


@dataclass(frozen=True, kw_only=True)
class ReLU(RandomFeatures):
    """φ(wᵀz)/√p, with w uniform on the unit sphere."""

    activation: Literal["relu", "tanh", "abs"] = setting("relu", "φ")

    def check(self, point: Point) -> None:
        super().check(point)
        require(
            not self.kernel_limit or self.activation != "tanh",
            "model.kernel_limit has no closed form for tanh. Use model.activation=relu or abs.",
        )

    def draw(self, problem: Problem, start: int, stop: int) -> torch.Tensor:
        directions = problem.draws.across_tasks.matrix(
            "features", problem.inputs.count, start, stop
        )
        return directions.div_(directions.square().sum(1, keepdim=True).sqrt())

    def features(self, inputs: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
        activated: torch.Tensor = getattr(inputs @ drawn, f"{self.activation}_")()
        return activated

    def kernel(self, problem: Problem, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        lengths = left.norm(dim=2)[:, :, None] * right.norm(dim=2)[:, None]
        cosines = (left @ right.mT / lengths).nan_to_num_().cpu().numpy()
        angular = np.asarray(arc_cosine(cosines, self.activation))
        return problem.draws.tensor(angular) * lengths / left.shape[2]
