"""Random feature maps, and the kernels that they tend to."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ddtorch.data import MNIST, Data, Problem
from ddtorch.data.covariance import arc_cosine
from ddtorch.features import random
from ddtorch.lazy import torch
from ddtorch.models.base import Setup
from ddtorch.models.linear import FeatureModel
from ddtorch.settings import require, setting

if TYPE_CHECKING:
    from ddtorch.nn import FeatureNet


@dataclass(frozen=True, kw_only=True)
class RandomFeatures(FeatureModel):
    """Every column, fake ones included, is scaled by 1/√p."""

    kernel_limit: bool = setting(False, "also fit the infinite-width kernel, as a reference line")

    def scale(self, params: int) -> float:
        return float(params**-0.5)

    def memory(self, setup: Setup) -> int:
        return setup.width * setup.source.inputs

    def check(self, setup: Setup) -> None:
        super().check(setup)
        require(
            not self.kernel_limit or (setup.tasks == 1 and isinstance(setup.ridge, float)),
            "model.kernel_limit needs one task and a number for ridge.",
        )

    def kernel(self, problem: Problem, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        """The limit of the features' inner products: (T, rows of left, rows of right)."""
        raise NotImplementedError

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

    bandwidth: float | None = setting(
        None, "null: 5 on MNIST, else half the median distance between inputs", above=0
    )

    def _bandwidth(self, problem: Problem) -> float:
        if self.bandwidth or type(problem.data) is MNIST:
            return self.bandwidth or 5.0
        return random.median_bandwidth(problem.typical_inputs)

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

    def kernel(self, problem: Problem, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        distances = torch.cdist(left, right).div_(self._bandwidth(problem))
        return distances.square_().mul_(-0.5).exp_()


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
        """By default, data with a known law keeps the plain features that its theory assumes."""
        by_default = data.fitted_to_sample or (data.inputs == 1 and not data.has_truth)
        return by_default if self.bias is None else self.bias

    def _constant(self, problem: Problem) -> float:
        """The entry appended to z, or 0 for none."""
        if not self.has_bias(problem.data):
            return 0.0
        return float(problem.typical_inputs.square().sum(1).mean().sqrt()) or 1.0

    def check(self, setup: Setup) -> None:
        super().check(setup)
        require(
            not self.kernel_limit or self.activation != "tanh",
            "model.kernel_limit has no closed form for tanh. Use model.activation=relu or abs.",
        )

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

    def kernel(self, problem: Problem, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        if constant := self._constant(problem):
            left, right = (
                torch.nn.functional.pad(z, (0, 1), value=constant) for z in (left, right)
            )
        lengths = left.norm(dim=2)[:, :, None] * right.norm(dim=2)[:, None]
        cosines = (left @ right.mT / lengths).nan_to_num_().cpu().numpy()
        angular = np.asarray(arc_cosine(cosines, self.activation))
        return problem.draws.tensor(angular) * lengths / left.shape[2]
