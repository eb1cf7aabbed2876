"""The linear minimum mean squared error estimator, under assumed covariances."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ddtorch.data import Gaussian
from ddtorch.data.base import for_task
from ddtorch.data.covariance import check_covariance, given_root
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.linalg.path import fit_one
from ddtorch.linalg.system import System
from ddtorch.models import LinearModel
from ddtorch.settings import Array, require, setting
from ddtorch.solvers.base import Sharing
from ddtorch.solvers.exact import Exact
from ddtorch.solvers.linear import Stage

if TYPE_CHECKING:
    from ddtorch.experiment import Point


@dataclass(frozen=True, kw_only=True)
class LMMSE(Exact):
    """x̂ = K_x Aᵀ(A K_x Aᵀ + K_v)⁺y. With K_x = aI and K_v = bI it is ridge at λ = b/a."""

    lacks: ClassVar[tuple[str, ...]] = ("partitions", "loo", "ridge", "tasks")

    prior: float | Array = setting(
        1.0, "assumed K_x: a number, variances, a matrix or a file", above=0
    )
    noise_var: float | Array | None = setting(
        None, "assumed K_v; null: the true σ², else 0", least=0
    )

    def noise(self, point: Point) -> float | Array:
        if self.noise_var is not None:
            return self.noise_var
        return for_task(point.data.noise_var, 0) if isinstance(point.data, Gaussian) else 0.0

    def check(self, point: Point) -> None:
        assert isinstance(point.model, LinearModel)
        check_covariance("solver.prior", self.prior, point.params)
        check_covariance("solver.noise_var", self.noise(point), point.model.rows(point))
        require(
            not (point.intercept and isinstance(self.noise_var, Array)),
            "solver.noise_var must be one number when there is an intercept. Set intercept=false.",
        )

    def penalty(self, point: Point) -> float | None:
        noise = self.noise(point)
        return (
            None
            if isinstance(self.prior, Array) or isinstance(noise, Array)
            else noise / self.prior
        )

    def is_direct(self, point: Point) -> bool:
        return self.penalty(point) is not None

    def sharing(self, point: Point) -> Sharing:
        if not self.is_direct(point):
            return ((),)
        assumed = ("solver.prior", "solver.noise_var")
        return tuple(
            keys if "data.n" in keys else keys + assumed for keys in super().sharing(point)
        )

    def holds_features(self, point: Point) -> bool:
        return not self.is_direct(point)

    def train(self, stage: Stage) -> tuple[torch.Tensor, torch.Tensor | bool]:
        """With K_x = R Rᵀ and K_v = C Cᵀ, x̂ is R times the first p entries of [A R, C]⁺y."""
        point, design = stage.points[0], stage.design
        tensor, y = design.problem.draws.tensor, design.y
        prior = tensor(given_root(self.prior, point.params)) * point.scale
        noise = tensor(given_root(self.noise(point), y.shape[1])).expand(len(y), -1, -1)
        joined = torch.cat([design.train.whole() @ prior, noise], 2)
        solution, _ = fit_one(System(Columns.of(joined), y), y.new_zeros(len(y)))
        return (prior @ solution[:, : point.params])[:, :, None], True
