"""The linear modules whose features are a fixed map of the inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from ddtorch.draws import Draws
from ddtorch.features import random
from ddtorch.nn.linear import FeatureNet
from ddtorch.nn.shapes import flat_rows
from ddtorch.settings import require

_BANDWIDTH_ROWS = 256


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
        **options: Any,
    ) -> None:
        super().__init__(fake_features + drawn.shape[1], outputs, **options)
        self.feature_map, self.inputs = feature_map, inputs
        self.fake_features, self.scale = fake_features, scale
        self.register_buffer("drawn", drawn.cpu().clone())
        self.keep_arguments(inputs=inputs, fake_features=fake_features)

    def features(self, x: Tensor) -> Tensor:
        fakes, rows = self.fake_features, flat_rows(x, self.fake_features + self.inputs)
        real = self.feature_map(rows[None, :, fakes:], self.drawn[None])[0]
        return self.scale * (torch.cat([rows[:, :fakes], real], 1) if fakes else real)


class RandomFeatureNet(MappedNet):
    """Linear regression on `width` fixed random features, each scaled by 1/√width.

    Beside the arguments of `FeatureNet`:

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
        **options: Any,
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
        sizes = {"fake_features": fake_features, "scale": (fake_features + width) ** -0.5}
        super().__init__(self._map, drawn[0], inputs, outputs, **sizes | options)
        self.keep_arguments(
            width=width, features=features, bandwidth=bandwidth, seed=seed, bias=bias
        )

    def _map(self, inputs: Tensor, drawn: Tensor) -> Tensor:
        if self.kind == "rff":
            return random.fourier(inputs, drawn)
        return random.activated(random.projected(inputs, drawn), self.kind)

    @property
    def _picks_bandwidth(self) -> bool:
        return self.kind == "rff" and self.bandwidth is None

    @property
    def needs_calibration(self) -> bool:
        return self.intercept or self._picks_bandwidth

    def calibrate(self, batches: Iterable[Any]) -> None:
        if self._picks_bandwidth:
            seen: list[Tensor] = []
            for x, _ in self.on_device(batches):
                seen += flat_rows(x, self.fake_features + self.inputs)[: random.BANDWIDTH_ROWS]
                if len(seen) >= random.BANDWIDTH_ROWS:
                    break
            rows = torch.stack(seen[: random.BANDWIDTH_ROWS])[:, self.fake_features :].double()
            own = rows.new_tensor(random.median_bandwidth(rows))
            self.drawn[:-1] /= self.summed(own) / self.processes
        super().calibrate(batches)
