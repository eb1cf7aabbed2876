"""Random feature maps, and the kernels that they tend to."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ddtorch import theory
from ddtorch.data import Data, Problem
from ddtorch.features import random
from ddtorch.features.kernels import GaussianKernel, Limit, named_kernel
from ddtorch.lazy import torch
from ddtorch.models.base import Setup
from ddtorch.models.kernel import (
    BANDWIDTH,
    FiniteKernelModel,
    Sample,
    bias_constant,
    default_bandwidth,
    needs_bias,
)
from ddtorch.models.linear import FeatureModel
from ddtorch.settings import setting

if TYPE_CHECKING:
    from ddtorch.nn import FeatureNet


@dataclass(frozen=True, kw_only=True)
class RandomFeatures(FiniteKernelModel, FeatureModel):
    """Every column, fake ones included, is scaled by 1/√p."""

    def scale(self, params: int) -> float:
        return float(params**-0.5)

    def memory(self, setup: Setup) -> int:
        return setup.width * setup.source.inputs

    def sample(self, setup: Setup) -> Sample | None:
        return None if setup.fake_features else Sample(setup.width)

    @property
    def net_arguments(self) -> dict[str, Any] | None:
        """Those that make `RandomFeatureNet` these features; None for a subclass's own."""
        return None

    def net(
        self, drawn: torch.Tensor, inputs: int, outputs: int, fakes: int, **options: Any
    ) -> FeatureNet:
        from ddtorch.nn import RandomFeatureNet

        if self.net_arguments is None:
            return super().net(drawn, inputs, outputs, fakes, **options)
        options = {**self.net_arguments, "fake_features": fakes, **options}
        net = RandomFeatureNet(inputs, outputs, drawn.shape[1], **options)
        net.drawn.copy_(drawn)
        return net


@dataclass(frozen=True, kw_only=True)
class RFF(RandomFeatures):
    """√(2/p) cos(wᵀz + b), with w ~ N(0, I/bandwidth²) and b uniform on [0, 2π).

    As the width grows, it tends to Gaussian kernel regression.

    >>> from ddtorch import sweep
    >>> rows = sweep(model=RFF(), width=[20, 50, 500], data__n=50)
    >>> int(rows.width[rows.test_mse.idxmax()])
    50
    """

    bandwidth: float | None = setting(None, BANDWIDTH, above=0)

    def _bandwidth(self, problem: Problem) -> float:
        return self.bandwidth or default_bandwidth(problem)

    @property
    def net_arguments(self) -> dict[str, Any] | None:
        return {"bandwidth": self.bandwidth} if type(self) is RFF else None

    def module(self, problem: Problem, setup: Setup, **training: Any) -> FeatureNet:
        return super(RFF, replace(self, bandwidth=self._bandwidth(problem))).module(
            problem, setup, **training
        )

    def draw(self, problem: Problem, start: int, stop: int) -> torch.Tensor:
        draws, inputs = problem.draws.across_tasks, problem.inputs.count
        return random.draw_fourier(draws, inputs, start, stop, self._bandwidth(problem))

    def features(self, inputs: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
        return random.fourier(inputs, drawn)

    @property
    def has_kernel(self) -> bool:
        return self.keeps_features_of(RFF)

    def limit(self, problem: Problem) -> Limit:
        return Limit(GaussianKernel(self._bandwidth(problem)))


@dataclass(frozen=True, kw_only=True)
class ReLU(RandomFeatures):
    """φ(wᵀz)/√p, with w uniform on the unit sphere.

    Every such feature passes through the origin, so one input has only two different ones. With
    `bias`, z gets one more entry: a constant, the root-mean-square length of the inputs.

    >>> from ddtorch import sweep
    >>> bool(sweep(model=ReLU(), width=200, data__n=50).train_mse[0] < 1e-12)
    True
    """

    activation: Literal["relu", "tanh", "abs"] = setting("relu", "φ")
    bias: bool | None = setting(None, "give φ an offset; null: on tables, and on one input")

    def has_bias(self, data: Data) -> bool:
        return needs_bias(data) if self.bias is None else self.bias

    def _constant(self, problem: Problem) -> float:
        """The entry appended to z, or 0 for none."""
        return bias_constant(problem) if self.has_bias(problem.data) else 0.0

    def draw(self, problem: Problem, start: int, stop: int) -> torch.Tensor:
        draws, inputs = problem.draws.across_tasks, problem.inputs.count
        return random.draw_directions(draws, inputs, start, stop, self._constant(problem))

    def net(
        self, drawn: torch.Tensor, inputs: int, outputs: int, fakes: int, **options: Any
    ) -> FeatureNet:
        if len(drawn) > inputs and self.net_arguments:
            # The columns were of unit length before their last entry took the constant.
            last_squared = 1 - drawn[:-1].square().sum(0)
            options["bias"] = float((drawn[-1].square().sum() / last_squared.sum()).sqrt())
        return super().net(drawn, inputs, outputs, fakes, **options)

    @property
    def net_arguments(self) -> dict[str, Any] | None:
        return {"features": self.activation} if type(self) is ReLU else None

    def features(self, inputs: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
        return random.activated(random.projected(inputs, drawn), self.activation)

    @property
    def has_kernel(self) -> bool:
        return self.has_modes and self.activation != "tanh"

    @property
    def has_modes(self) -> bool:
        return self.keeps_features_of(ReLU)

    def limit(self, problem: Problem) -> Limit:
        bias = self._constant(problem)
        return Limit(named_kernel(self.activation, problem.inputs.count, bias=bias))

    def has_formula(self, setup: Setup) -> bool:
        return super().has_formula(setup) and (self.has_kernel or not self.has_bias(setup.source))

    def modes(self, problem: Problem, intercept: bool) -> theory.Modes:
        if self.has_kernel:
            return super().modes(problem, intercept)
        return theory.activation_modes(np.tanh, problem.inputs.count, intercept)
