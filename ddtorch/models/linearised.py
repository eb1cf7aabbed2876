"""The linear models inside a network: its tangent at the start, and its frozen first layer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from ddtorch.data import Data, Problem
from ddtorch.features.design import Design
from ddtorch.features.kernels import Limit, ReLUKernel, TangentKernel
from ddtorch.features.random import activated, affine
from ddtorch.features.two_layer import DEFAULT_ACTIVATION, Activation, Frame, first_layer
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.models.architecture import Architecture
from ddtorch.models.base import Setup, State
from ddtorch.models.kernel import FiniteKernelModel, Sample
from ddtorch.models.linear import FeatureModel
from ddtorch.settings import Options, require, setting

if TYPE_CHECKING:
    from ddtorch.nn import FeatureNet


@dataclass(frozen=True, kw_only=True)
class NTK(Architecture, FiniteKernelModel):
    """The network of `MLP`, linearised at its initial weights: f(θ₀) + J(θ − θ₀).

    The Jacobian J has one row for each sample and output, and the fitted weights are θ − θ₀.

    >>> from ddtorch import sweep
    >>> sweep(model=NTK(), width=3, data__n=10)[["params", "threshold"]].values.tolist()
    [[235, 100]]
    """

    lacks: ClassVar[tuple[str, ...]] = ("intercept", "pool", "tasks")
    holds_design: ClassVar[bool] = False

    @property
    def batches_trials(self) -> bool:
        return False

    def rows(self, setup: Setup) -> int:
        return setup.n * setup.source.outputs

    def memory(self, setup: Setup) -> int:
        """The network, its centred inputs, and each row's hidden units with their slopes."""
        source = setup.source
        each_row = source.inputs + setup.fake_features + 3 * setup.width
        paths = setup.n * source.outputs * setup.width
        return 2 * setup.params + (setup.n + source.test_rows) * each_row + paths

    def check(self, setup: Setup) -> None:
        super().check(setup)
        require(
            setup.source.outputs == 1 or not (setup.loo or setup.ridge == "loo"),
            "Leave-one-out with model=ntk needs data with one output.",
        )

    @property
    def is_random(self) -> bool:
        return True

    @property
    def can_leave_one_out(self) -> bool:
        return False

    @property
    def has_kernel(self) -> bool:
        """With Glorot weights, tanh units become linear as the net widens."""
        return self.is_two_layer and self.activation == "relu"

    def limit(self, problem: Problem) -> Limit:
        frame = Frame.of(problem, 0)
        gain = (self.output_scale or 1.0) * float(frame.spread[0])
        return Limit(TangentKernel(), frame.centre, frame.shift, gain**2)

    def tangent(
        self,
        network: torch.nn.Module,
        inputs: torch.Tensor,
        shift: torch.Tensor,
        spread: torch.Tensor,
    ) -> tuple[Columns, torch.Tensor]:
        """The Jacobian on centred inputs, and the (rows, outputs) predictions at θ₀."""
        from ddtorch.features.jacobian import Jacobian, TwoLayerJacobian

        with torch.no_grad():
            start = network(inputs) * (self.output_scale is None)
        kind = TwoLayerJacobian if self.is_two_layer else Jacobian
        gain = (self.output_scale or 1.0) * float(spread)
        return kind(network, inputs, start.shape[1], gain), start * spread + shift

    def design(self, problem: Problem, width: int, fakes: int, fakes_last: bool = False) -> Design:
        network = self.initial_layers(problem, width, fakes).eval()
        centre, *units = Frame.of(problem, fakes).first_trial().values()
        (train, fitted), (test, offset) = (
            self.tangent(network, problem.padded_inputs(fakes, test=held)[0] - centre, *units)
            for held in (False, True)
        )
        residuals = (problem.targets - fitted).reshape(1, -1, 1)
        return Design(problem, train, residuals, lambda: test, fakes, offset=offset[None])

    def _around(self, network: torch.nn.Module, frame: State, **training: Any) -> FeatureNet:
        from ddtorch.nn.tangent import TangentNet

        own = {name: frame[name] for name in ("centre", "shift", "spread")}
        return TangentNet(network.eval(), self.tangent, own, loss=self.loss, **training)

    def module(self, problem: Problem, setup: Setup, **training: Any) -> FeatureNet:
        network = self.initial_layers(problem, setup.width, setup.fake_features)
        frame = Frame.of(problem, setup.fake_features).first_trial()
        return self._around(network, frame, **training)

    def export(self, design: Design, width: int, weights: torch.Tensor) -> State:
        initial = dict(self.initial_layers(design.problem, width, design.fakes).state_dict())
        sizes = self.saved_sizes(design.problem, width, design.fakes)
        return {**sizes, "initial": initial, "step": weights[0]}

    def restore(self, state: State, inputs: int) -> FeatureNet:
        module = self._around(self.saved_layers(state, "initial"), state)
        module.set_weight(state["step"][:, 0])
        return module

    def predict(self, state: State, inputs: torch.Tensor) -> torch.Tensor:
        fakes = state["centre"].shape[1] - inputs.shape[1]
        with torch.no_grad():
            module = self.restore(state, inputs.shape[1])
            return module.loss.named.predictions(
                module(torch.nn.functional.pad(inputs, (fakes, 0)))
            )


@dataclass(frozen=True, kw_only=True)
class Frozen(FiniteKernelModel, FeatureModel):
    """The hidden units that `MLP` starts from, with only the output layer fitted.

    >>> from ddtorch import sweep
    >>> sweep(model=Frozen(), width=[10, 20], data__n=15).params.tolist()
    [10, 20]
    """

    nested: ClassVar[bool] = False  # the initial weights' scale depends on the width
    lacks: ClassVar[tuple[str, ...]] = ("tasks",)

    activation: Activation = setting(DEFAULT_ACTIVATION, "of the hidden units")
    # Without this key, a sweep would give it to `mlp` and `ntk`, and compare them with another net.
    network: Options | None = setting(None, "refused: only the built-in net can be frozen")

    def validate(self) -> None:
        super().validate()
        require(
            self.network is None,
            "model=frozen is the built-in net's hidden layer, and cannot use model.network. "
            "Leave frozen out of this sweep, or give your features as a FeatureModel.",
        )

    def default_width(self, data: Data) -> int:
        return 100

    def memory(self, setup: Setup) -> int:
        return setup.width * setup.source.inputs

    @property
    def has_kernel(self) -> bool:
        return self.activation == "relu" and self.keeps_features_of(Frozen)

    def limit(self, problem: Problem) -> Limit:
        return Limit(ReLUKernel(2.0), Frame.of(problem, 0).centre)

    def sample(self, setup: Setup) -> Sample | None:
        """Glorot weights have the variance 2/(inputs + width)."""
        gain = setup.width / (setup.source.inputs + setup.width)
        return None if setup.fake_features else Sample(setup.width, gain)

    def drawn(self, problem: Problem, width: int) -> Columns:
        weights = first_layer(problem.draws, problem.inputs.count, width)
        return Columns.of(torch.cat([weights, -Frame.of(problem, 0).centre @ weights], 1))

    def features(self, inputs: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
        return activated(affine(inputs, drawn), self.activation)
