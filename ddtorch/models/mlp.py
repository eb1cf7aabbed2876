"""The trained two-layer network, or the user's own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ddtorch.data import Problem
from ddtorch.features.two_layer import Frame, Weights
from ddtorch.lazy import torch
from ddtorch.models.architecture import Architecture, row_shape
from ddtorch.models.base import Model, Setup, State
from ddtorch.models.network import NetworkModel, input_power
from ddtorch.optim.step_sizes import two_layer_gains
from ddtorch.settings import require, setting

if TYPE_CHECKING:
    from ddtorch.nn import Network


@dataclass(frozen=True, kw_only=True)
class MLP(NetworkModel, Architecture):
    """A network with one hidden layer of `width` units, or the one that `network` makes.

    Its module is `ddtorch.nn.TwoLayerNet`, or `ddtorch.nn.Network` around your own layers.

    >>> from ddtorch import sweep
    >>> sweep(model=MLP(activation="relu"), width=[2, 4], solver__epochs=5).params.tolist()
    [160, 310]
    """

    reuse: bool = setting(False, "below the threshold, start from the sweep's next smaller net")
    chain: tuple[int, ...] = setting((), "the widths trained first; `reuse` fills it in", least=1)

    def check(self, setup: Setup) -> None:
        super().check(setup)
        require(
            self.is_two_layer or not (self.reuse or self.chain),
            "model.reuse is for the built-in two-layer net. Remove it or model.network.",
        )
        widths = [*self.chain, setup.width]
        require(widths == sorted(set(widths)), "model.chain must rise, and stay below width.")

    @property
    def depends_on_sweep(self) -> bool:
        return self.reuse and not self.chain

    def after(self, setup: Setup, narrower: Sequence[int]) -> Model:
        return replace(self, chain=tuple(narrower) if setup.params < self.threshold(setup) else ())

    @property
    def trained_before(self) -> tuple[int, ...]:
        return self.chain

    def gains(self, problem: Problem, setup: Setup) -> tuple[float, float]:
        if self.is_two_layer:
            return two_layer_gains(input_power(problem, setup.fake_features))
        return super().gains(problem, setup)

    @property
    def saturates(self) -> bool:
        return self.is_two_layer and self.activation == "tanh"

    def normalises_batches(self, setup: Setup) -> bool:
        shape = row_shape(setup.source, setup.fake_features)
        with torch.device("meta"):
            layers = self.layers(setup.width, shape, setup.source.outputs).modules()
        return any(isinstance(layer, torch.nn.modules.batchnorm._BatchNorm) for layer in layers)

    def _around(self, layers: torch.nn.Module, frame: State, **training: Any) -> Network:
        """The module that holds these layers, at their present weights and precision."""
        from ddtorch import nn

        options = {"loss": self.loss, "output_scale": self.output_scale, **training}
        if self.is_two_layer:
            weights = layers.state_dict()
            (width, inputs), outputs = weights["0.weight"].shape, len(weights["2.bias"])
            module: Network = nn.TwoLayerNet(inputs, outputs, width, self.activation, **options)
            for own in filter(None, (module.network, module.start)):
                own.to(weights["0.weight"].dtype).load_state_dict(weights)
        else:
            module = nn.Network(layers.cpu(), normalise=True, **options)
        module.set_frame(frame)
        return module

    def module(
        self, problem: Problem, setup: Setup, smaller: Weights | None = None, **training: Any
    ) -> Network:
        layers = self.initial_layers(problem, setup.width, setup.fake_features, smaller)
        frame = Frame.of(problem, setup.fake_features).first_trial()
        return self._around(layers.to(getattr(torch, self.dtype)), frame, **training)

    def export(self, problem: Problem, setup: Setup, trained: Weights, initial: Weights) -> State:
        sizes = self.saved_sizes(problem, setup.width, setup.fake_features)
        return {**sizes, "trained": trained, "initial": initial}

    def restore(self, state: State, inputs: int) -> Network:
        module = self._around(self.saved_layers(state, "initial"), state)
        module.network.load_state_dict(state["trained"])
        return module.eval()
