"""What a model provides, and the values that it is asked about.

A model here is a frozen set of settings. It knows its size and its features, makes its Lightning
module, and predicts from a saved state. Engines do the fitting.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from ddtorch.data import Data, Digits, Problem
from ddtorch.data.batches import Held
from ddtorch.errors import InputError
from ddtorch.lazy import torch
from ddtorch.scores.losses import LOSSES, LossName
from ddtorch.settings import Settings, require, setting

if TYPE_CHECKING:
    from ddtorch.nn import Net

State = dict[str, Any]  # tensors and plain values: all that a fitted model needs to predict


@dataclass(frozen=True, kw_only=True)
class Setup:
    """A model of one size on one data set: all that models and solvers know of a sweep's point.

    The fields are the keys of the same names. `data` is as it was given, and `source` as it is
    sampled.

    >>> from ddtorch.models import RFF
    >>> setup = Setup(model=RFF(), data=Digits(n=50), width=96, fake_features=4)
    >>> setup.n, setup.params, setup.scale
    (50, 100, 0.1)
    """

    model: Model
    data: Data
    width: int
    fake_features: int = 0
    ridge: float | Literal["optimal", "loo"] = 0.0
    partitions: int | tuple[int, ...] | Literal["auto"] = 1
    tasks: int = 1
    intercept: bool = False
    loo: bool = False

    @cached_property
    def source(self) -> Data:
        return self.data.specialised(self.width, self.tasks)

    @property
    def n(self) -> int:
        """The first task's training samples."""
        return self.source.samples()

    @property
    def distinct_samples(self) -> int:
        """About how many of the n are left once copies count as one."""
        return max(1, round(self.n * self.source.distinct_share))

    @cached_property
    def params(self) -> int:
        return self.model.params(self)

    @property
    def scale(self) -> float:
        """The factor on every feature, such as 1/√p."""
        return self.model.scale(self.params)

    @property
    def is_least_squares(self) -> bool:
        """Whether the model is linear in its weights, and is fitted under the squared loss."""
        return self.model.is_least_squares

    @property
    def knows_truth(self) -> bool:
        """Whether the model's features are the inputs of a known linear law."""
        as_drawn = self.model.uses_inputs_as_they_are
        return as_drawn and self.data.has_truth and not self.intercept and not self.data.label_noise


@dataclass(frozen=True, kw_only=True)
class Model(Settings):
    """The base of all models. To add one, subclass `FeatureModel`, or give `MLP` a network.

    >>> from ddtorch.models import RFF
    >>> RFF.label(), RFF().default_width(Digits())
    ('rff', 1000)
    """

    prefix: ClassVar[str] = "model."
    default_data: ClassVar[type[Data]] = Digits
    default_solver: ClassVar[str] = "ddtorch.solvers.GD"
    # Top-level keys that it cannot honour.
    lacks: ClassVar[tuple[str, ...]] = ("intercept", "loo", "pool", "tasks")
    uses_inputs_as_they_are: ClassVar[bool] = False
    has_width: ClassVar[bool] = True
    takes_augmentation: ClassVar[bool] = False

    def default_width(self, data: Data) -> int:
        return 1000

    def params(self, setup: Setup) -> int:
        return setup.width + setup.fake_features

    def scale(self, params: int) -> float:
        """The factor on every feature at this parameter count."""
        return 1.0

    def threshold(self, setup: Setup) -> int:
        """The parameter count at which the training data can first be fitted exactly."""
        return max(setup.distinct_samples - setup.intercept, 1)

    def widest(self, data: Data) -> int | None:
        """The largest width that the data allows, if there is one."""
        return None

    def check(self, setup: Setup) -> None:
        """Refuse what this model cannot do."""

    @property
    def is_random(self) -> bool:
        """Whether it draws features or initial weights, which an ensemble's members redraw."""
        return False

    @property
    def is_least_squares(self) -> bool:
        return False

    @property
    def can_leave_one_out(self) -> bool:
        """Whether `loo_mse` comes with the fit, which makes it the default for tables."""
        return False

    def has_formula(self, setup: Setup) -> bool:
        """Whether the data's own law predicts its error, with no pool."""
        return setup.knows_truth

    def pools_kernel(self, setup: Setup) -> bool:
        """Whether a pool predicts its risk through a kernel, or else through features' moments."""
        return False

    def least_pool(self, setup: Setup) -> int:
        return 2 * setup.width

    @property
    def depends_on_sweep(self) -> bool:
        """Whether `after` must be asked."""
        return False

    def after(self, setup: Setup, narrower: Sequence[int]) -> Model:
        """This model in a sweep that also has these smaller widths."""
        return self

    @property
    def batches_trials(self) -> bool:
        """Whether several trials can be sampled and fitted along a leading axis."""
        return True

    def predict(self, state: State, inputs: torch.Tensor) -> torch.Tensor:
        """(rows, outputs) for (rows, inputs). Fake features take their mean, zero."""
        raise NotImplementedError

    def restore(self, state: State, inputs: int) -> Net:
        """The fitted Lightning module of a saved state, for data with this many inputs."""
        raise InputError(f"model={self.label()} is no torch module. Use predict.")


class DescentDefaults(NamedTuple):
    """What `gd` and `sgd` do with a model where their own keys are null."""

    gd_epochs: int
    sgd_epochs: int
    batch_size: int
    momentum: float


@dataclass(frozen=True, kw_only=True)
class TrainedModel(Model):
    """A model whose parameters minimise a loss, and which is therefore a Lightning module."""

    descent: ClassVar[DescentDefaults]

    loss: LossName = setting("squared", "training loss")

    def check(self, setup: Setup) -> None:
        require(
            not LOSSES[self.loss].needs_classes or setup.source.has_classes,
            f"model.loss={self.loss} needs data with classes. Use model.loss=squared."
            + " If the targets are classes, set data.task=classification."
            * hasattr(setup.source, "task"),
        )
        require(
            not LOSSES[self.loss].needs_classes or setup.source.outputs > 1,
            "The data has only one class, so there is nothing to predict.",
        )

    def module(self, problem: Problem, setup: Setup, **training: Any) -> Net:
        """The first trial's untrained module. `training` holds the module's other arguments."""
        raise NotImplementedError

    def module_inputs(self, problem: Problem, setup: Setup, *, test: bool) -> torch.Tensor:
        """The first trial's (rows, inputs) that the module takes, with the fake inputs first."""
        return problem.padded_inputs(setup.fake_features, test=test)[0]

    def held(self, problem: Problem, setup: Setup, *, test: bool) -> Held:
        """The first trial's rows, from which the module's batches are taken."""
        inputs = self.module_inputs(problem, setup, test=test)
        return Held(inputs, problem.labels(problem.test[1] if test else problem.targets))

    def normalises_batches(self, setup: Setup) -> bool:
        """Whether a layer uses a batch's own statistics, as batch normalisation does."""
        return False

    def smallest_batch(self, setup: Setup) -> int:
        """The fewest rows that a training step can take."""
        return 1
