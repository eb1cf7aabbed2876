"""Fixed bases: the inputs themselves, and Legendre polynomials."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ddtorch.data import Data, Gaussian, Wave
from ddtorch.lazy import torch
from ddtorch.models.base import FeatureModel
from ddtorch.settings import require

if TYPE_CHECKING:
    from ddtorch.experiment import Point

MAX_DEGREE = 100_000


@dataclass(frozen=True, kw_only=True)
class Linear(FeatureModel):
    """The first `width` inputs."""

    default_data: ClassVar[type[Data]] = Gaussian
    uses_inputs_as_they_are: ClassVar[bool] = True

    def default_width(self, data: Data) -> int:
        return self.widest(data) or 2 * data.samples()

    def widest(self, data: Data) -> int | None:
        return data.inputs if data.nested_in_width else None

    def check(self, point: Point) -> None:
        inputs = point.source.inputs
        mend = "raise data.dim" if isinstance(point.data, Gaussian) else "use model=rff"
        require(
            point.width <= inputs,
            f"width={point.width} is more than the {inputs} inputs that model=linear has here. "
            f"Lower it, add fake_features, or {mend}.",
        )

    def features(self, inputs: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
        return inputs[..., drawn[0, 0]]


@dataclass(frozen=True, kw_only=True)
class Legendre(FeatureModel):
    """The unnormalised polynomials P_0 … P_{width−1} of one input."""

    default_data: ClassVar[type[Data]] = Wave

    def default_width(self, data: Data) -> int:
        return 30

    def check(self, point: Point) -> None:
        inputs = point.source.inputs
        require(
            inputs == 1,
            f"model=legendre takes one input, and this data has {inputs}. Use data=wave.",
        )
        require(
            point.width <= MAX_DEGREE,
            f"width={point.width} is above {MAX_DEGREE:,}, the limit for legendre. Lower width.",
        )

    def features(self, inputs: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
        degrees = drawn[0, 0].cpu().numpy()
        every = np.polynomial.legendre.legvander(
            inputs[..., 0].cpu().numpy(), degrees.max(initial=0)
        )
        return torch.as_tensor(every[..., degrees], device=inputs.device)
