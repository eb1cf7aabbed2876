"""What a model provides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from ddtorch.data import Data, Digits, Problem
from ddtorch.features.design import Design, side_by_side
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.settings import Settings

if TYPE_CHECKING:
    from ddtorch.experiment import Point

State = dict[str, Any]  # tensors and plain values: all that a fitted model needs to predict


@dataclass(frozen=True, kw_only=True)
class Model(Settings):
    prefix: ClassVar[str] = "model."
    default_data: ClassVar[type[Data]] = Digits
    default_solver: ClassVar[str] = "ddtorch.solvers.GD"
    # Top-level keys that it cannot honour.
    lacks: ClassVar[tuple[str, ...]] = ("intercept", "loo", "pool", "tasks")

    def default_width(self, data: Data) -> int:
        return 1000

    def params(self, point: Point) -> int:
        return point.width + point.fake_features

    def threshold(self, point: Point) -> int:
        """The parameter count at which the training data can first be fitted exactly."""
        return point.n - point.intercept

    def widest(self, data: Data) -> int | None:
        return None

    def check(self, point: Point) -> None:
        """Refuse what this model cannot do."""

    def link(self, points: Sequence[Point]) -> Sequence[Point]:
        """Adjust the points of a sweep that depend on each other."""
        return points

    @property
    def batches_trials(self) -> bool:
        return True

    def predict(self, state: State, inputs: torch.Tensor) -> torch.Tensor:
        """(m, k) predictions for (m, d) encoded inputs. Fake features take their mean, zero."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class LinearModel(Model):
    """A model that is linear in its parameters."""

    nested: ClassVar[bool] = False  # whether smaller models use a corner of the design

    def scale(self, params: int) -> float:
        """The factor on every column of the design at this parameter count."""
        return 1.0

    def rows(self, point: Point) -> int:
        return point.n

    def memory(self, point: Point) -> int:
        """Float64 entries of the map's own random weights."""
        return 0

    def design(self, problem: Problem, width: int, fakes: int, fakes_last: bool = False) -> Design:
        raise NotImplementedError

    def export(self, design: Design, width: int, weights: torch.Tensor) -> State:
        """The first trial's model, from its (T, p, 1, k) weights on the design's columns."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class FeatureModel(LinearModel):
    """Subclass with `draw` and `features`. Column j may depend only on draw j."""

    nested: ClassVar[bool] = True
    lacks: ClassVar[tuple[str, ...]] = ()
    uses_inputs_as_they_are: ClassVar[bool] = False

    def draw(self, problem: Problem, start: int, stop: int) -> torch.Tensor:
        """What defines columns [start, stop): (T or 1, q, stop − start). By default, j itself."""
        return torch.arange(start, stop, device=problem.draws.device)[None, None]

    def drawn(self, problem: Problem, width: int) -> Columns:
        shape = len(problem.targets), problem.inputs.count, width
        return Columns(partial(self.draw, problem), shape)

    def features(self, inputs: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
        """Unscaled (T, rows, b) columns for (T or 1, rows, d) inputs and b columns' draws."""
        raise NotImplementedError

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

        truth = problem.truth if self.uses_inputs_as_they_are else None
        make_test = partial(columns, test=True)
        return Design(
            problem, columns(test=False), problem.targets, make_test, fakes, fakes_last, truth
        )

    def export(self, design: Design, width: int, weights: torch.Tensor) -> State:
        bias = weights.new_zeros(weights.shape[3])
        if design.means and design.offset is not None:
            bias = design.offset[0, 0] - design.means.times(weights)[0, 0, 0]
        drawn = self.drawn(design.problem, width).whole()[0]
        return {"drawn": drawn, "weights": design.split(weights)[0][0, :, 0], "bias": bias}

    def predict(self, state: State, inputs: torch.Tensor) -> torch.Tensor:
        drawn, weights = state["drawn"][None], state["weights"]
        columns = Columns(
            lambda start, stop: self.features(inputs[None], drawn[..., start:stop]),
            (1, len(inputs), len(weights)),
        )
        predictions: torch.Tensor = columns.times(weights[None, :, None])[0, :, 0] + state["bias"]
        return predictions
