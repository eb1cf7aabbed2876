"""The linear minimum mean squared error estimator, under assumed covariances."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from ddtorch.data import Gaussian
from ddtorch.data.base import for_task
from ddtorch.data.covariance import check_covariance, given_root
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.linalg.path import fit_one
from ddtorch.linalg.system import System
from ddtorch.models import LinearModel, Setup
from ddtorch.settings import Array, require, setting
from ddtorch.solvers.exact import Exact
from ddtorch.solvers.linear import Stage


@dataclass(frozen=True, kw_only=True)
class LMMSE(Exact):
    """x̂ = K_x Aᵀ(A K_x Aᵀ + K_v)⁺y. With K_x = aI and K_v = bI it is ridge at λ = b/a.

    K_x and K_v are the covariances of the coefficients and the noise that the estimator assumes.

    >>> from ddtorch import sweep
    >>> sweep(solver=LMMSE(prior=0.5, noise_var=2.0)).ridge_value.tolist()
    [4.0]
    """

    algorithm: ClassVar[str] = "exact"
    lacks: ClassVar[tuple[str, ...]] = ("partitions", "loo", "ridge", "tasks")

    prior: float | Array = setting(
        1.0, "assumed K_x: a number, variances, a matrix or a file", above=0
    )
    noise_var: float | Array | None = setting(
        None, "assumed K_v; null: the true σ², else 0", least=0
    )

    def noise(self, setup: Setup) -> float | Array:
        if self.noise_var is not None:
            return self.noise_var
        return for_task(setup.data.noise_var, 0) if isinstance(setup.data, Gaussian) else 0.0

    def check(self, setup: Setup) -> None:
        assert isinstance(setup.model, LinearModel)
        check_covariance("solver.prior", self.prior, setup.params)
        check_covariance("solver.noise_var", self.noise(setup), setup.model.rows(setup))
        require(
            not (setup.intercept and isinstance(self.noise_var, Array)),
            "solver.noise_var must be one number when there is an intercept. Set intercept=false.",
        )

    def penalty(self, setup: Setup) -> float | None:
        noise = self.noise(setup)
        return (
            None
            if isinstance(self.prior, Array) or isinstance(noise, Array)
            else noise / self.prior
        )

    def train(self, stage: Stage) -> tuple[torch.Tensor, torch.Tensor | bool]:
        """With K_x = R Rᵀ and K_v = C Cᵀ, x̂ is R times the first p entries of [A R, C]⁺y."""
        setup, design = stage.points[0], stage.design
        tensor, y = design.problem.draws.tensor, design.y
        prior = tensor(given_root(self.prior, setup.params)) * setup.scale
        noise = tensor(given_root(self.noise(setup), y.shape[1])).expand(len(y), -1, -1)
        joined = torch.cat([design.train.whole() @ prior, noise], 2)
        solution, _ = fit_one(System(Columns.of(joined), y), y.new_zeros(len(y)))
        return (prior @ solution[:, : setup.params])[:, :, None], True
