"""The base of the models that are trained networks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from ddtorch.data import Problem
from ddtorch.draws import Draws
from ddtorch.features.two_layer import Weights
from ddtorch.lazy import torch
from ddtorch.models.base import DescentDefaults, Setup, State, TrainedModel
from ddtorch.optim import step_sizes
from ddtorch.scores.losses import LOSSES
from ddtorch.settings import require, setting

if TYPE_CHECKING:
    from ddtorch.nn import Network

EVALUATED_ROWS = 1024  # a network sees this many rows at a time when it is scored


def network_seed(draws: Draws) -> int:
    """Of the first trial's initial weights."""
    return int(draws.generators("network")[0].integers(2**62))


@contextmanager
def same_draws_everywhere(seed: int = 0) -> Iterator[None]:
    """Torch's initial weights depend on the global seed, default device and default dtype."""
    dtype = torch.get_default_dtype()
    try:
        torch.set_default_dtype(torch.float32)
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_default_dtype(dtype)


def input_power(problem: Problem, fakes: int) -> float:
    """The centred inputs' mean squared length. It does not vary with the trial, so that a sweep's
    nets can share their step."""
    return float(problem.typical_inputs.var(0).sum()) + fakes


@dataclass(frozen=True, kw_only=True)
class NetworkModel(TrainedModel):
    """A network that `sgd` or `gd` trains for a fixed number of epochs."""

    default_solver: ClassVar[str] = "ddtorch.solvers.SGD"
    descent: ClassVar[DescentDefaults] = DescentDefaults(
        2000, 2000, 125, step_sizes.NETWORK_MOMENTUM
    )
    takes_augmentation: ClassVar[bool] = True

    dtype: Literal["float32", "float64"] = setting("float32", "precision of training")

    def check(self, setup: Setup) -> None:
        super().check(setup)
        require(
            isinstance(setup.ridge, float),
            f"ridge={setup.ridge} is for linear models. Give a number.",
        )
        require(
            not (setup.fake_features and setup.source.augmentation),
            "data.augment moves the pixels of an image, and fake_features are none. Remove one.",
        )

    @property
    def is_random(self) -> bool:
        return True

    @property
    def trained_before(self) -> tuple[int, ...]:
        """The widths that are trained first, each from the last one's weights."""
        return ()

    def activations(self, setup: Setup) -> int:
        """The numbers that a training step holds for each row of its batch."""
        return 3 * setup.width

    def usual_step(self, problem: Problem, fakes: int) -> float:
        """Of SGD, where it is stable."""
        return step_sizes.usual_network_step(input_power(problem, fakes))

    def gains(self, problem: Problem, setup: Setup) -> tuple[float, float]:
        """How strongly the new network's outputs react to its weights."""
        module = self.module(problem, setup).to(problem.targets.device)
        x, _ = self.held(problem, setup, test=False)(slice(step_sizes.PROBED_ROWS))
        return step_sizes.measured_gains(module.network, module.network_inputs(x))

    @property
    def saturates(self) -> bool:
        """Whether its units are known to be bounded, so that a far row cannot unsettle it."""
        return False

    def statistics(self, problem: Problem, setup: Setup) -> step_sizes.Statistics:
        """What decides SGD's default step."""
        whole, single = self.gains(problem, setup)
        if not self.saturates:
            centred = problem.typical_inputs - problem.typical_inputs.mean(0)
            longest = float(centred.square().sum(1).max()) + setup.fake_features
            single *= step_sizes.outlier_factor(input_power(problem, setup.fake_features), longest)
        return step_sizes.network_statistics(
            problem.inputs.rows,
            (whole, single),
            loss_curvature=LOSSES[self.loss].first_curvature(problem.data.outputs),
            ridge=float(setup.ridge),
            usual_step=self.usual_step(problem, setup.fake_features),
        )

    def module(
        self, problem: Problem, setup: Setup, smaller: Weights | None = None, **training: Any
    ) -> Network:
        """`smaller` is the trained net before this one, with a leading axis of trials."""
        raise NotImplementedError

    def export(self, problem: Problem, setup: Setup, trained: Weights, initial: Weights) -> State:
        """The first trial's model, from its network's last and first state dicts."""
        raise NotImplementedError

    def restore(self, state: State, inputs: int) -> Network:
        raise NotImplementedError

    def predict(self, state: State, inputs: torch.Tensor) -> torch.Tensor:
        module = self.restore(state, inputs.shape[1])
        fakes = module.centre.numel() - inputs.shape[1] if module.normalise else 0
        rows = torch.nn.functional.pad(inputs, (fakes, 0)).split(EVALUATED_ROWS)
        with torch.no_grad():
            return module.loss.named.predictions(torch.cat([module(part) for part in rows]))
