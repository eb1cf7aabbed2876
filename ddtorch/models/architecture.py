"""The layers that `mlp` trains and `ntk` linearises: the two-layer net, or the user's own."""

from __future__ import annotations

import inspect
import math
from dataclasses import dataclass

from ddtorch.data import Data, Problem
from ddtorch.errors import InputError
from ddtorch.features import two_layer
from ddtorch.features.two_layer import Activation, Frame, Weights
from ddtorch.lazy import torch
from ddtorch.models.base import Setup, State, TrainedModel
from ddtorch.models.network import network_seed, same_draws_everywhere
from ddtorch.settings import Options, imported, require, setting

Shape = tuple[int, ...]


def row_shape(data: Data, fakes: int) -> Shape:
    """Fake inputs have no place in an image, so with them a row is flat."""
    return (fakes + data.inputs,) if fakes else data.input_shape


@dataclass(frozen=True, kw_only=True)
class Architecture(TrainedModel):
    """v φ(Wz + b) + c with Glorot-uniform weights and zero biases, unless `network` is set."""

    activation: Activation = setting(two_layer.DEFAULT_ACTIVATION, "of the built-in hidden units")
    output_scale: float | None = setting(
        None, "α: predict α(f − f₀) and shrink the step to match; large is lazy", above=0
    )
    network: Options | None = setting(None, "your own factory: {_target_: name, …its arguments}")

    @property
    def is_two_layer(self) -> bool:
        """Whether the layers are the built-in ones, whose formulas the fast paths know."""
        return self.network is None and type(self).blank is Architecture.blank

    def default_width(self, data: Data) -> int:
        return 100

    def params(self, setup: Setup) -> int:
        shape, outputs = row_shape(setup.source, setup.fake_features), setup.source.outputs
        if self.is_two_layer:
            return (math.prod(shape) + 1 + outputs) * setup.width + outputs
        with torch.device("meta"):  # it takes no memory there
            layers = self.layers(setup.width, shape, outputs)
        return sum(value.numel() for value in layers.parameters() if value.requires_grad)

    def threshold(self, setup: Setup) -> int:
        return setup.distinct_samples * setup.source.outputs

    def check(self, setup: Setup) -> None:
        super().check(setup)
        require(
            self.network is None or "_target_" in self.network,
            "model.network needs a _target_: your factory's name.",
        )
        is_factory_alone = self.network is not None and type(self).blank is Architecture.blank
        require(
            not is_factory_alone or self.activation == two_layer.DEFAULT_ACTIVATION,
            f"model.activation={self.activation} does not reach your own network. Remove it, or "
            "give your factory that argument as model.network.activation.",
        )
        require(setup.params, "The network has no parameters to train.")

    def blank(self, width: int, inputs: int, outputs: int) -> torch.nn.Module:
        """The network, with whatever weights its constructor draws."""
        if self.network is None:
            return two_layer.two_layer(inputs, width, outputs, self.activation)
        options = dict(self.network)
        factory = imported(options.pop("_target_"), "model.network._target_")
        accepted = inspect.signature(factory).parameters
        sizes = {"inputs": inputs, "outputs": outputs}
        module: torch.nn.Module = factory(
            width, **{name: size for name, size in sizes.items() if name in accepted}, **options
        )
        return module

    def _takes_flat_rows(self, width: int, shape: Shape, outputs: int) -> bool:
        """Try the network on flat rows, and else on rows of the data's own shape."""
        inputs, failures = math.prod(shape), []
        for tried in dict.fromkeys([(inputs,), shape]):
            try:
                with torch.device("meta"):
                    given = tuple(self.blank(width, inputs, outputs)(torch.empty(2, *tried)).shape)
            except InputError:
                raise
            except Exception as error:
                failures.append(f"fails on rows of shape {tried}: {error}")
                continue
            if given == (2, outputs):
                return tried == (inputs,)
            failures.append(f"must give {outputs} outputs a row, not {given[1:]}.")
        raise InputError(f"At width={width}, model.network {failures[-1]}")

    def layers(self, width: int, shape: Shape, outputs: int) -> torch.nn.Module:
        """`blank` as a network that takes flat rows."""
        is_flat = self.is_two_layer or self._takes_flat_rows(width, shape, outputs)
        network = self.blank(width, math.prod(shape), outputs)
        return network if is_flat else torch.nn.Sequential(torch.nn.Unflatten(1, shape), network)

    def initial_layers(
        self, problem: Problem, width: int, fakes: int, smaller: Weights | None = None
    ) -> torch.nn.Module:
        """The first trial's float64 network at its initial weights."""
        draws, shape, outputs = problem.draws, row_shape(problem.data, fakes), problem.data.outputs
        with same_draws_everywhere(network_seed(draws)):
            network = self.layers(width, shape, outputs).to(draws.device, torch.float64)
        if self.is_two_layer:
            weights = two_layer.initial_weights(draws, math.prod(shape), width, outputs, smaller)
            network.load_state_dict(two_layer.first_trial(weights))
        return network

    @staticmethod
    def saved_sizes(problem: Problem, width: int, fakes: int) -> State:
        """What `saved_layers` needs beside the weights."""
        shape = list(row_shape(problem.data, fakes))
        return {"width": width, "shape": shape, **Frame.of(problem, fakes).first_trial()}

    def saved_layers(self, state: State, name: str) -> torch.nn.Module:
        """The float64 network whose state dict is `state[name]`."""
        shape = tuple(state.get("shape", state["centre"].shape[1:]))
        with same_draws_everywhere():
            network = self.layers(state["width"], shape, state["shift"].shape[1]).double().eval()
        network.load_state_dict(state[name])
        return network
