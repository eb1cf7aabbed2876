"""The two-layer network, or the user's own."""

from __future__ import annotations

import inspect
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from ddtorch.data import Data, Problem
from ddtorch.draws import Draws
from ddtorch.errors import InputError
from ddtorch.lazy import torch
from ddtorch.models.base import Model, State
from ddtorch.settings import Options, imported, require, setting

if TYPE_CHECKING:
    from ddtorch.experiment import Point


Activation = Literal["tanh", "relu"]
# ReLU nets with about as many units as classes have a second, earlier bump in their curve.
DEFAULT_ACTIVATION: Activation = "tanh"


@dataclass(frozen=True)
class Frame:
    """The units in which a network sees a problem.

    Inputs are centred, or the hidden units of small nets die. Regression targets are centred
    and scaled, so that one step size suits them all. All comes from the training rows.
    """

    centre: torch.Tensor  # (T, 1, fakes + d)
    shift: torch.Tensor  # (T, 1, k)
    spread: torch.Tensor  # (T, 1, 1)

    @staticmethod
    def of(problem: Problem, fakes: int) -> Frame:
        targets = problem.targets
        centre = torch.nn.functional.pad(problem.inputs.whole().mean(1, keepdim=True), (fakes, 0))
        shift = targets.mean(1, keepdim=True) * (not problem.data.has_classes)
        spread = (targets - shift).square().sum(2, keepdim=True).mean(1, keepdim=True).sqrt()
        return Frame(centre, shift, torch.where(spread > 0, spread, 1))

    def first_trial(self) -> State:
        return {name: value[0] for name, value in vars(self).items()}


def first_layer(draws: Draws, inputs: int, width: int) -> torch.Tensor:
    """(T, inputs, width) Glorot-uniform weights."""
    uniform = draws.across_tasks.matrix("first layer", inputs, 0, width, "uniform")
    return uniform.mul_(math.sqrt(2 / (inputs + width)))


@dataclass(frozen=True, kw_only=True)
class Architecture(Model):
    """v φ(W z + b) + c with Glorot-uniform weights and zero biases, unless `network` is set."""

    activation: Activation = setting(DEFAULT_ACTIVATION, "of the hidden units")
    output_scale: float | None = setting(
        None, "α: predict α(f − f₀) and divide the step by α²; large is lazy", above=0
    )
    network: Options | None = setting(None, "your own factory: {_target_: name, …its arguments}")

    def default_width(self, data: Data) -> int:
        return 100

    def params(self, point: Point) -> int:
        inputs, outputs = point.source.inputs + point.fake_features, point.source.outputs
        if self.network is None:
            return (inputs + 1 + outputs) * point.width + outputs
        return _counted(self, point.width, inputs, outputs)

    def threshold(self, point: Point) -> int:
        return point.n * point.source.outputs

    def check(self, point: Point) -> None:
        if self.network is not None:
            require(
                "_target_" in self.network, "model.network needs a _target_: your factory's name."
            )
            self.params(point)

    def blank(self, width: int, inputs: int, outputs: int) -> torch.nn.Module:
        """The network with whatever weights its constructor draws."""
        nn = torch.nn
        if self.network is None:
            activation = nn.ReLU() if self.activation == "relu" else nn.Tanh()
            return nn.Sequential(nn.Linear(inputs, width), activation, nn.Linear(width, outputs))
        options = dict(self.network)
        factory = imported(options.pop("_target_"), "model.network._target_")
        accepted = inspect.signature(factory).parameters
        sizes = {"inputs": inputs, "outputs": outputs}
        module: torch.nn.Module = factory(
            width, **{name: size for name, size in sizes.items() if name in accepted}, **options
        )
        return module

    def initial(self, draws: Draws, width: int, inputs: int, outputs: int) -> State:
        """The two-layer net's float64 state dict, with the trials on a leading axis."""
        first = first_layer(draws, inputs, width).mT
        second = draws.across_tasks.matrix("second layer", outputs, 0, width, "uniform")
        return {
            "0.weight": first,
            "0.bias": first.new_zeros(len(first), width),
            "2.weight": second * math.sqrt(2 / (width + outputs)),
            "2.bias": first.new_zeros(len(first), outputs),
        }

    def build(self, draws: Draws, width: int, inputs: int, outputs: int) -> torch.nn.Module:
        """The first trial's float64 network at its initial weights."""
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):  # the same draws everywhere
            torch.default_generator.manual_seed(int(draws.generators("network")[0].integers(2**62)))
            module = self.blank(width, inputs, outputs).to(draws.device, torch.float64)
        if self.network is None:
            state = self.initial(draws, width, inputs, outputs)
            module.load_state_dict({name: value[0] for name, value in state.items()})
        return module

    def restored(self, state: State, name: str) -> torch.nn.Module:
        sizes = state["width"], state["centre"].shape[1], state["shift"].shape[1]
        with torch.random.fork_rng(devices=[]):
            module = self.blank(*sizes).double().eval()
        module.load_state_dict(state[name])
        return module

    @staticmethod
    def framed(state: State, inputs: torch.Tensor) -> torch.Tensor:
        fakes = state["centre"].shape[1] - inputs.shape[1]
        centred: torch.Tensor = torch.nn.functional.pad(inputs, (fakes, 0)) - state["centre"]
        return centred


@lru_cache(maxsize=4096)
def _counted(model: Architecture, width: int, inputs: int, outputs: int) -> int:
    """Build the user's network without memory, to count its parameters and try its shapes."""
    try:
        with torch.device("meta"):
            module = model.blank(width, inputs, outputs)
            shape = tuple(module(torch.empty(2, inputs)).shape)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"model.network fails at width={width} on {inputs} inputs: {error}"
        ) from error
    require(
        shape == (2, outputs), f"model.network must give {outputs} outputs a row, not {shape[1:]}."
    )
    return sum(value.numel() for value in module.parameters() if value.requires_grad)


@dataclass(frozen=True, kw_only=True)
class MLP(Architecture):
    """A network trained by `sgd` or `gd` for a fixed number of epochs."""

    default_solver: ClassVar[str] = "ddtorch.solvers.SGD"

    loss: Literal["squared", "cross_entropy"] = setting("squared", "training loss")
    dtype: Literal["float32", "float64"] = setting("float32", "precision of training")
    reuse: bool = setting(False, "below the threshold, start from the sweep's next smaller net")
    chain: tuple[int, ...] = setting((), "the widths trained first; `reuse` fills it in", least=1)

    def check(self, point: Point) -> None:
        super().check(point)
        require(
            isinstance(point.ridge, float),
            f"ridge={point.ridge} is for linear models. Give a number.",
        )
        require(
            self.loss == "squared" or point.source.has_classes,
            "model.loss=cross_entropy needs data with classes. Use model.loss=squared.",
        )
        require(
            self.network is None or not (self.reuse or self.chain),
            "model.reuse is for the built-in two-layer net. Remove it or model.network.",
        )
        widths = [*self.chain, point.width]
        require(widths == sorted(set(widths)), "model.chain must rise, and stay below width.")

    def link(self, points: Sequence[Point]) -> Sequence[Point]:
        if not self.reuse or self.chain:
            return points
        curves: dict[Any, list[Point]] = defaultdict(list)
        for point in points:
            curves[point.without("width")].append(point)
        linked = []
        for curve in curves.values():
            for point in curve:
                smaller = sorted({other.width for other in curve if other.width < point.width})
                chain = smaller if point.params < self.threshold(point) else []
                linked.append(replace(point, model=replace(self, chain=tuple(chain))))
        return linked

    def outputs_of(self, raw: torch.Tensor) -> torch.Tensor:
        """What is compared with the targets: class probabilities under cross-entropy."""
        return raw.softmax(-1) if self.loss == "cross_entropy" else raw

    def predict(self, state: State, inputs: torch.Tensor) -> torch.Tensor:
        inputs = self.framed(state, inputs)
        with torch.no_grad():
            raw = self.restored(state, "trained")(inputs)
            if self.output_scale:
                raw = self.output_scale * (raw - self.restored(state, "initial")(inputs))
        predictions: torch.Tensor = self.outputs_of(raw) * state["spread"] + state["shift"]
        return predictions
