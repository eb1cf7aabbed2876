"""Kernel regression, and the base of the models that tend to it as they widen."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from ddtorch import theory
from ddtorch.data import MNIST, Data, Problem
from ddtorch.features.design import Design
from ddtorch.features.kernels import Limit, isotropic_modes, named_kernel
from ddtorch.features.random import median_bandwidth
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.linalg.kernel_ridge import KernelBasis
from ddtorch.models.base import Setup, State
from ddtorch.models.linear import LinearModel
from ddtorch.scores.losses import LOSSES
from ddtorch.settings import require, setting

if TYPE_CHECKING:
    from ddtorch.nn import FeatureNet

BANDWIDTH = "null: 5 on MNIST, else half the median distance between inputs"
ROWS_AT_ONCE = 1024  # new inputs whose kernel with the training inputs is held together
_LARGE_POOL = 4000


def default_bandwidth(problem: Problem) -> float:
    return 5.0 if type(problem.data) is MNIST else median_bandwidth(problem.typical_inputs)


def needs_bias(data: Data) -> bool:
    """Whether ReLU features get an offset by default. Data with a known law keeps plain ones."""
    return data.fitted_to_sample or (data.inputs == 1 and not data.has_truth)


def bias_constant(problem: Problem) -> float:
    """The entry that is appended to each input: the inputs' root-mean-square length."""
    return float(problem.typical_inputs.square().sum(1).mean().sqrt()) or 1.0


def pool_size(pool: int, learnt: float) -> int:
    """How many of a pool's samples to use, for a fit that can learn this many modes. The work
    grows with the cube, and more than twice the modes adds little."""
    return min(pool, _LARGE_POOL * 2 ** max(math.ceil(math.log2(2 * learnt / _LARGE_POOL)), 0))


class Sample(NamedTuple):
    """A model as `size` random features, whose inner products average `gain` × the kernel."""

    size: float
    gain: float = 1.0


@dataclass(frozen=True, kw_only=True)
class KernelModel(LinearModel):
    """A linear model that is a kernel machine, or becomes one at infinite width."""

    @property
    def has_kernel(self) -> bool:
        """Whether `limit` is known for these settings."""
        return False

    def limit(self, problem: Problem) -> Limit:
        raise NotImplementedError

    def sample(self, setup: Setup) -> Sample | None:
        """None unless the model's columns are independent features of its kernel."""
        return None

    def modes(self, problem: Problem, intercept: bool) -> theory.Modes:
        """Its kernel's spectrum, if the problem's inputs were standard normal."""
        return isotropic_modes(self.limit(problem).kernel, problem.inputs.count, intercept)

    @property
    def has_modes(self) -> bool:
        """Whether `modes` is known for these settings."""
        return self.has_kernel

    def has_formula(self, setup: Setup) -> bool:
        data = setup.source
        is_clean = data.has_truth and not (data.label_noise or setup.fake_features)
        is_spherical = data.is_standard_normal and data.inputs >= 3
        return self.has_modes and is_clean and is_spherical and setup.tasks == 1

    def pools_kernel(self, setup: Setup) -> bool:
        return self.has_kernel and self.sample(setup) is not None

    def least_pool(self, setup: Setup) -> int:
        sample = self.sample(setup)
        if not (sample and self.has_kernel):
            return super().least_pool(setup)
        return int(min(setup.n, sample.size + setup.intercept)) + 1


@dataclass(frozen=True, kw_only=True)
class FiniteKernelModel(KernelModel):
    """A model of finite width, beside which its kernel can be fitted."""

    kernel_limit: bool = setting(False, "also fit the infinite-width kernel, as a reference line")

    def check(self, setup: Setup) -> None:
        super().check(setup)
        if self.kernel_limit:
            require(
                self.has_kernel,
                "model.kernel_limit has no closed form for tanh, or for features of your own. "
                "Use model.activation=relu.",
            )
            require(
                setup.tasks == 1 and isinstance(setup.ridge, float) and self.loss == "squared",
                "model.kernel_limit needs one task, a number for ridge and model.loss=squared.",
            )


@dataclass(frozen=True, kw_only=True)
class _KernelDesign(Design):
    """An intercept changes which modes of the kernel are dropped, and so the features."""

    make_centred: Callable[[], Design]

    def with_intercept(self) -> Design:
        return self.make_centred().with_intercept()


@dataclass(frozen=True, kw_only=True)
class Kernel(KernelModel):
    """Kernel ridge regression: f(z) = k(z, Z)α for the training inputs Z, with (K + λI)α = y.

    It has no width; sweep `data.n`, `ridge` or `model.bandwidth`. `gaussian` is the limit of
    `rff`, `relu` that of `relu`, and `ntk` that of `ntk` with ReLU units. Its module is
    `ddtorch.nn.KernelNet`.

    >>> from ddtorch import sweep
    >>> errors = sweep(model=Kernel(kernel="laplace"), data__n=[20, 100, 500]).test_error
    >>> errors.is_monotonic_decreasing
    True
    """

    default_solver: ClassVar[str] = "ddtorch.solvers.Exact"
    lacks: ClassVar[tuple[str, ...]] = ("width", "fake_features", "tasks", "partitions")
    has_width: ClassVar[bool] = False

    kernel: Literal["gaussian", "laplace", "relu", "ntk"] = setting("gaussian", "k(z, z′)")
    bandwidth: float | None = setting(None, f"of gaussian and laplace; {BANDWIDTH}", above=0)

    def default_width(self, data: Data) -> int:
        return 1

    def widest(self, data: Data) -> int | None:
        """So that `width=auto`, as in the recipes, is one point."""
        return 1

    def params(self, setup: Setup) -> int:
        return setup.n

    def memory(self, setup: Setup) -> int:
        return 3 * setup.n**2

    def check(self, setup: Setup) -> None:
        super().check(setup)
        require(
            setup.width == 1 and not setup.fake_features,
            "model=kernel has no width and no fake_features. Sweep data.n, ridge or "
            "model.bandwidth, or draw it over a width sweep with model.kernel_limit=true.",
        )
        require(
            self.bandwidth is None or self._has_bandwidth,
            f"model.kernel={self.kernel} has no bandwidth. Remove model.bandwidth.",
        )

    @property
    def _has_bandwidth(self) -> bool:
        return self.kernel in ("gaussian", "laplace")

    @property
    def has_kernel(self) -> bool:
        return True

    def sample(self, setup: Setup) -> Sample | None:
        return Sample(math.inf)

    def _fitted(self, problem: Problem) -> State:
        """The kernel's values that the data decides. Neither varies with the trial or with n."""
        is_centred = self.kernel == "ntk"  # as a network's inputs are
        origin = problem.typical_inputs.mean(0) if is_centred else torch.zeros(problem.inputs.count)
        bandwidth = (self.bandwidth or default_bandwidth(problem)) if self._has_bandwidth else None
        bias = bias_constant(problem) if self.kernel == "relu" and needs_bias(problem.data) else 0.0
        return {"bandwidth": bandwidth, "bias": bias, "origin": origin.to(problem.targets)}

    def _limit(self, state: State) -> Limit:
        origin = state["origin"]
        return Limit(
            named_kernel(self.kernel, len(origin), state["bandwidth"], state["bias"]), origin
        )

    def limit(self, problem: Problem) -> Limit:
        return self._limit(self._fitted(problem))

    def _gram_and_basis(
        self, problem: Problem, intercept: bool
    ) -> tuple[torch.Tensor, KernelBasis]:
        gram = self.limit(problem).between(problem.inputs.whole(), problem.inputs.whole())
        return gram, KernelBasis.of(gram, intercept)

    def _design(self, problem: Problem, intercept: bool) -> Design:
        @cache  # and not before it is needed: `with_intercept` replaces the design unused
        def factors() -> tuple[torch.Tensor, KernelBasis]:
            gram, basis = self._gram_and_basis(problem, intercept)
            return basis.features(gram), basis

        def make_test() -> Columns:
            cross = self.limit(problem).between(problem.test[0], problem.inputs.whole())
            return Columns.of(factors()[1].features(cross))

        shape = len(problem.targets), problem.inputs.rows, problem.inputs.rows
        train = Columns(lambda start, stop: factors()[0][..., start:stop], shape)
        return Design(problem, train, problem.targets, make_test)

    def design(self, problem: Problem, width: int, fakes: int, fakes_last: bool = False) -> Design:
        """The features k(z, Z) K^(−1/2), on which every solver of linear models works."""
        plain = self._design(problem, intercept=False)
        return _KernelDesign(**vars(plain), make_centred=lambda: self._design(problem, True))

    def state_of(self, problem: Problem, duals: torch.Tensor, bias: torch.Tensor) -> State:
        """The first trial's model, from its (samples, outputs) α and its (outputs,) intercept."""
        centres = problem.inputs.whole()[0, : len(duals)]
        return {"kernel": self._fitted(problem), "centres": centres, "duals": duals, "bias": bias}

    def export(self, design: Design, width: int, weights: torch.Tensor) -> State:
        basis = self._gram_and_basis(design.problem, design.means is not None)[1]
        duals = basis.inverse_root[0] @ weights[0, :, 0]
        state = self.state_of(design.problem, duals, design.first_bias(weights))
        return state | {"kernel_means": basis.kernel_means[0]}

    def predict(self, state: State, inputs: torch.Tensor) -> torch.Tensor:
        limit, blocks = self._limit(state["kernel"]), inputs.split(ROWS_AT_ONCE)
        outputs = [limit.between(rows, state["centres"]) @ state["duals"] for rows in blocks]
        return LOSSES[self.loss].predictions(torch.cat(outputs) + self._intercept(state))

    @staticmethod
    def _intercept(state: State) -> torch.Tensor:
        """A fit on features has its `bias` beside the kernel less its means."""
        shift = (state["kernel_means"] @ state["duals"])[0] if "kernel_means" in state else 0
        intercept: torch.Tensor = state["bias"] - shift
        return intercept

    def module(self, problem: Problem, setup: Setup, **training: Any) -> FeatureNet:
        from ddtorch.nn import KernelNet

        options = {**self._fitted(problem), "loss": self.loss, "intercept": setup.intercept}
        centres, outputs = problem.inputs.whole()[0], problem.targets.shape[2]
        return KernelNet(centres, outputs, self.kernel, **options, **training)

    def restore(self, state: State, inputs: int) -> FeatureNet:
        from ddtorch.nn import KernelNet

        centres, duals = state["centres"], state["duals"]
        net = KernelNet(centres, duals.shape[1], self.kernel, loss=self.loss, **state["kernel"])
        net.set_duals(duals)
        net.offset.copy_(self._intercept(state))
        net.calibrated.fill_(1)
        return net
