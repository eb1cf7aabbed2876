"""The linear modules whose features are a fixed map of the inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from ddtorch.draws import Draws
from ddtorch.features import random
from ddtorch.nn.base import Options, training_arguments
from ddtorch.nn.linear import FeatureNet
from ddtorch.nn.losses import LossArgument
from ddtorch.nn.scoring import Metrics
from ddtorch.nn.shapes import flat_rows
from ddtorch.nn.state import keep_arguments
from ddtorch.nn.training_data import TrainingData
from ddtorch.optim.plan import Interval, Named
from ddtorch.settings import require


def _features(inputs: Tensor, drawn: Tensor, kind: str) -> Tensor:
    if kind == "rff":
        return random.fourier(inputs, drawn)
    return random.activated(random.projected(inputs, drawn), kind)


class MappedNet(FeatureNet):
    """Linear regression on `scale` × (fake inputs, `feature_map`(real inputs, `drawn`)).

    `drawn` has a column for each feature. The map takes and gives a leading axis of trials.
    """

    drawn: Tensor

    def __init__(
        self,
        feature_map: Callable[[Tensor, Tensor], Tensor],
        drawn: Tensor,
        inputs: int,
        outputs: int = 1,
        *,
        fake_features: int = 0,
        scale: float = 1.0,
        partitions: int | Sequence[int] | None = None,
        intercept: bool = False,
        loss: LossArgument = "squared",
        ridge: float = 0.0,
        optimizer: Named = "SGD",
        lr: float | None = None,
        optimizer_options: Options | None = None,
        schedule: Named | None = None,
        schedule_options: Options | None = None,
        schedule_interval: Interval | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        super().__init__(
            fake_features + drawn.shape[1],
            outputs,
            partitions=partitions,
            intercept=intercept,
            **training_arguments(locals()),
        )
        self.feature_map, self.inputs = feature_map, inputs
        self.fake_features, self.scale = fake_features, scale
        self.register_buffer("drawn", drawn.cpu().clone())
        keep_arguments(self, inputs=inputs, fake_features=fake_features)

    def features(self, x: Tensor) -> Tensor:
        fakes, rows = self.fake_features, flat_rows(x, self.fake_features + self.inputs)
        real = self.feature_map(rows[None, :, fakes:], self.drawn[None])[0]
        return self.scale * (torch.cat([rows[:, :fakes], real], 1) if fakes else real)


class RandomFeatureNet(MappedNet):
    """Linear regression on `width` fixed random features, each scaled by 1/√width.

    Beside the arguments that `FeatureNet` and `Net` explain:

    Args:
        features: "rff" is √2 cos(wᵀz + b), with w ~ N(0, I/bandwidth²) and b uniform. "relu",
            "tanh" and "abs" apply that function to wᵀz, with w uniform on the unit sphere.
        bandwidth: of "rff". By default, half the median distance between training inputs.
        seed: of the features. They are those of a sweep's first trial at this seed.
        bias: a constant appended to z, except for "rff". About the length of z is right.
        fake_features: this many more inputs come first in each row, and are features as they are.

    >>> net = RandomFeatureNet(inputs=64, outputs=10, width=2000, bandwidth=1.5)
    >>> net(torch.zeros(3, 8, 8)).shape
    torch.Size([3, 10])
    """

    def __init__(
        self,
        inputs: int,
        outputs: int = 1,
        width: int = 1000,
        features: str = "rff",
        bandwidth: float | None = None,
        seed: int = 0,
        *,
        bias: float = 0.0,
        fake_features: int = 0,
        partitions: int | Sequence[int] | None = None,
        intercept: bool = False,
        loss: LossArgument = "squared",
        ridge: float = 0.0,
        optimizer: Named = "SGD",
        lr: float | None = None,
        optimizer_options: Options | None = None,
        schedule: Named | None = None,
        schedule_options: Options | None = None,
        schedule_interval: Interval | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        kinds = ("rff", "relu", "tanh", "abs")
        require(features in kinds, f"features={features} must be one of {', '.join(kinds)}.")
        require(width >= 1, f"width={width} must be at least 1.")
        require(bandwidth is None or bandwidth > 0, f"bandwidth={bandwidth} must be above 0.")
        require(features == "rff" or not bandwidth, "Only features=rff has a bandwidth.")
        require(features != "rff" or not bias, "features=rff has its phases for a bias.")
        self.kind, self.bandwidth, draws = features, bandwidth, Draws(seed, (0,))
        if features == "rff":
            drawn = random.draw_fourier(draws, inputs, 0, width, bandwidth or 1.0)
        else:
            drawn = random.draw_directions(draws, inputs, 0, width, bias)
        super().__init__(
            partial(_features, kind=features),
            drawn[0],
            inputs,
            outputs,
            fake_features=fake_features,
            scale=(fake_features + width) ** -0.5,
            partitions=partitions,
            intercept=intercept,
            **training_arguments(locals()),
        )
        keep_arguments(
            self, width=width, features=features, bandwidth=bandwidth, seed=seed, bias=bias
        )

    @property
    def _picks_bandwidth(self) -> bool:
        return self.kind == "rff" and self.bandwidth is None

    @property
    def needs_calibration(self) -> bool:
        return self.intercept or self._picks_bandwidth

    def calibrate(self, data: TrainingData) -> None:
        if self._picks_bandwidth:
            x, _ = data.first_rows(random.BANDWIDTH_ROWS)
            rows = flat_rows(x, self.fake_features + self.inputs)[:, self.fake_features :].double()
            self.drawn[:-1] /= data.reduced(rows.new_tensor(random.median_bandwidth(rows)), "mean")
        super().calibrate(data)
