"""The bases of the models that are linear in their parameters."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from ddtorch.data import Problem
from ddtorch.features.design import Design, side_by_side
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.models.base import DescentDefaults, Setup, State, TrainedModel
from ddtorch.scores.losses import LOSSES
from ddtorch.settings import require

if TYPE_CHECKING:
    from ddtorch.nn import FeatureNet


@dataclass(frozen=True, kw_only=True)
class LinearModel(TrainedModel):
    """A model that predicts A x, for a matrix A that it makes of the data: its design.

    >>> from ddtorch.data import Digits
    >>> from ddtorch.draws import Draws
    >>> from ddtorch.models import RFF
    >>> design = RFF().design(Digits(n=30).sample(Draws(0, (0,))), width=50, fakes=0)
    >>> tuple(design.train.whole().shape)  # (trials, samples, features)
    (1, 30, 50)
    """

    descent: ClassVar[DescentDefaults] = DescentDefaults(10_000, 1000, 32, 0.0)
    nested: ClassVar[bool] = False  # whether smaller models use a corner of the design
    holds_design: ClassVar[bool] = True  # whether a small design is made once and kept

    @property
    def is_least_squares(self) -> bool:
        return self.loss == "squared"

    @property
    def can_leave_one_out(self) -> bool:
        return self.is_least_squares

    def check(self, setup: Setup) -> None:
        super().check(setup)
        if self.loss != "squared":
            require(
                not setup.loo and isinstance(setup.ridge, float),
                f"model.loss={self.loss} has no leave-one-out and no tuned penalty. Give ridge a "
                "number and remove loo, or use model.loss=squared.",
            )
            require(setup.tasks == 1, f"model.loss={self.loss} needs tasks=1 on a linear model.")

    def rows(self, setup: Setup) -> int:
        """Of the training design."""
        return setup.n

    def memory(self, setup: Setup) -> int:
        """Float64 entries of the map's own random weights."""
        return 0

    def design(self, problem: Problem, width: int, fakes: int, fakes_last: bool = False) -> Design:
        raise NotImplementedError

    def module(self, problem: Problem, setup: Setup, **training: Any) -> FeatureNet:
        raise NotImplementedError

    def export(self, design: Design, width: int, weights: torch.Tensor) -> State:
        """The first trial's model, from (trials, features, 1, outputs) weights on the design."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class FeatureModel(LinearModel):
    """A linear model on `width` features. Subclass it with `features`, and with `draw` if they
    are random. Feature j may depend only on draw j, so that narrower models share the work.

    >>> import torch
    >>> from ddtorch import sweep
    >>> from ddtorch.data import Wave
    >>> @dataclass(frozen=True, kw_only=True)
    ... class Cosines(FeatureModel):
    ...     def features(self, inputs, drawn):
    ...         return torch.cos(inputs * drawn)
    >>> sweep(model=Cosines(), data=Wave(), width=[2, 5]).params.tolist()
    [2, 5]
    """

    nested: ClassVar[bool] = True
    lacks: ClassVar[tuple[str, ...]] = ()

    def draw(self, problem: Problem, start: int, stop: int) -> torch.Tensor:
        """What defines the features from `start` to `stop`: (trials or 1, any size, features).

        By default it is each feature's number.
        """
        return torch.arange(start, stop, device=problem.draws.device)[None, None]

    def features(self, inputs: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
        """Unscaled (trials, rows, features), for (trials or 1, rows, inputs) and their draws."""
        raise NotImplementedError

    @property
    def is_random(self) -> bool:
        own = type(self)
        return own.draw is not FeatureModel.draw or own.drawn is not FeatureModel.drawn

    def keeps_features_of(self, base: type[FeatureModel]) -> bool:
        """Whether a subclass has left its base's features alone, and with them its kernel."""
        names = "draw", "drawn", "features", "scale", "design"
        return all(getattr(type(self), name) is getattr(base, name) for name in names)

    def drawn(self, problem: Problem, width: int) -> Columns:
        shape = len(problem.targets), problem.inputs.count, width
        return Columns(partial(self.draw, problem), shape)

    def design(self, problem: Problem, width: int, fakes: int, fakes_last: bool = False) -> Design:
        trials = len(problem.targets)
        drawn = self.drawn(problem, width)

        def columns(*, test: bool) -> Columns:
            rows = problem.test[0].shape[1] if test else problem.inputs.rows

            def make(start: int, stop: int) -> torch.Tensor:
                inputs = Columns.of(problem.test[0]) if test else problem.inputs
                if self.uses_inputs_as_they_are:
                    return inputs.block(start, stop)
                if stop - start == width:
                    drawn.hold()  # the train and the test columns both need it
                return self.features(inputs.whole(), drawn.block(start, stop))

            real = Columns(make, (trials, rows, width))
            fake = Columns(partial(problem.fakes, test=test), (trials, rows, fakes))
            return side_by_side(real, fake) if fakes_last else side_by_side(fake, real)

        has_exact_risk = self.uses_inputs_as_they_are and problem.held_out == "test"
        truth = problem.truth if has_exact_risk else None
        make_test = partial(columns, test=True)
        return Design(
            problem, columns(test=False), problem.targets, make_test, fakes, fakes_last, truth
        )

    def net(
        self, drawn: torch.Tensor, inputs: int, outputs: int, fakes: int, **options: Any
    ) -> FeatureNet:
        """The module on the features that one trial's `drawn` defines."""
        from ddtorch.nn.random_features import MappedNet

        sizes: dict[str, Any] = {
            "fake_features": fakes,
            "scale": self.scale(fakes + drawn.shape[1]),
        }
        return MappedNet(self.features, drawn, inputs, outputs, **sizes, **options)

    def module(self, problem: Problem, setup: Setup, **training: Any) -> FeatureNet:
        drawn, outputs = self.drawn(problem, setup.width).whole()[0], problem.targets.shape[2]
        options = {"loss": self.loss, "intercept": setup.intercept, **training}
        return self.net(drawn, problem.inputs.count, outputs, setup.fake_features, **options)

    def export(self, design: Design, width: int, weights: torch.Tensor) -> State:
        bias = design.first_bias(weights)
        real, fake = (part[0, :, 0] for part in design.split(weights))
        drawn = self.drawn(design.problem, width).whole()[0]
        return {"drawn": drawn, "weights": real, "fake_weights": fake, "bias": bias}

    def predict(self, state: State, inputs: torch.Tensor) -> torch.Tensor:
        """The module's product, in blocks of features and with no import of Lightning."""
        drawn, weights = state["drawn"][None], state["weights"]
        columns = Columns(
            lambda start, stop: self.features(inputs[None], drawn[..., start:stop]),
            (1, len(inputs), len(weights)),
        )
        outputs = columns.times(weights[None, :, None])[0, :, 0] + state["bias"]
        return LOSSES[self.loss].predictions(outputs)

    def restore(self, state: State, inputs: int) -> FeatureNet:
        real = state["weights"]
        weights = torch.cat([state.get("fake_weights", real[:0]), real])
        fakes = len(weights) - len(real)
        net = self.net(state["drawn"], inputs, real.shape[1], fakes, loss=self.loss)
        net.set_weight(weights / self.scale(len(weights)))
        net.offset.copy_(state["bias"])
        net.calibrated.fill_(1)
        return net
