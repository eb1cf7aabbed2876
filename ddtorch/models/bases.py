"""Fixed bases: the inputs themselves, and Legendre polynomials."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ddtorch.data import Data, Gaussian, Problem, Wave
from ddtorch.lazy import torch
from ddtorch.models.base import Setup
from ddtorch.models.linear import FeatureModel
from ddtorch.settings import require

if TYPE_CHECKING:
    from ddtorch.nn import FeatureNet

MAX_DEGREE = 100_000


@dataclass(frozen=True, kw_only=True)
class Linear(FeatureModel):
    """Linear regression on the first `width` inputs. Its module is `ddtorch.nn.LinearNet`.

    >>> from ddtorch import sweep
    >>> rows = sweep(model=Linear(), width=[50, 100, 400])
    >>> int(rows.width[rows.test_mse.idxmax()])  # the peak is at n = 100
    100
    """

    default_data: ClassVar[type[Data]] = Gaussian
    uses_inputs_as_they_are: ClassVar[bool] = True

    def default_width(self, data: Data) -> int:
        return self.widest(data) or 2 * data.samples()

    def widest(self, data: Data) -> int | None:
        return data.inputs if data.nested_in_width else None

    def has_formula(self, setup: Setup) -> bool:
        data, is_plain = setup.source, setup.tasks == 1 and not setup.intercept
        return setup.knows_truth or (data.is_standard_normal and data.has_classes and is_plain)

    def check(self, setup: Setup) -> None:
        super().check(setup)
        inputs = setup.source.inputs
        mend = "raise data.dim" if isinstance(setup.data, Gaussian) else "use model=rff"
        require(
            setup.width <= inputs,
            f"width={setup.width} is more than the {inputs} inputs that model=linear has here. "
            f"Lower it, add fake_features, or {mend}.",
        )

    def features(self, inputs: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
        return inputs[..., drawn[0, 0]]

    def net(
        self, drawn: torch.Tensor, inputs: int, outputs: int, fakes: int, **options: Any
    ) -> FeatureNet:
        from ddtorch.nn import LinearNet

        return LinearNet(fakes + drawn.shape[1], outputs, **options)

    def module_inputs(self, problem: Problem, setup: Setup, *, test: bool) -> torch.Tensor:
        return super().module_inputs(problem, setup, test=test)[:, : setup.params]


@dataclass(frozen=True, kw_only=True)
class Legendre(FeatureModel):
    """The unnormalised polynomials P_0 … P_{width−1} of one input.

    >>> from ddtorch import sweep
    >>> bool(sweep(model=Legendre(), width=40).train_mse[0] < 1e-12)
    True
    """

    default_data: ClassVar[type[Data]] = Wave

    def default_width(self, data: Data) -> int:
        return 30

    def check(self, setup: Setup) -> None:
        super().check(setup)
        inputs = setup.source.inputs
        require(
            inputs == 1,
            f"model=legendre takes one input, and this data has {inputs}. Use data=wave.",
        )
        require(
            setup.width <= MAX_DEGREE,
            f"width={setup.width} is above {MAX_DEGREE:,}, the limit for legendre. Lower width.",
        )

    def features(self, inputs: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
        degrees = drawn[0, 0].cpu().numpy()
        every = np.polynomial.legendre.legvander(
            inputs[..., 0].cpu().numpy(), degrees.max(initial=0)
        )
        return torch.as_tensor(every[..., degrees], device=inputs.device)
