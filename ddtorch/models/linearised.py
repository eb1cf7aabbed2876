"""The linear models inside a network: its tangent at the start, and its frozen first layer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ddtorch.data import Data, Problem
from ddtorch.features.design import Design
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.models.base import FeatureModel, LinearModel, State
from ddtorch.models.network import DEFAULT_ACTIVATION, Activation, Architecture, Frame, first_layer
from ddtorch.models.random_features import affine
from ddtorch.settings import require, setting

if TYPE_CHECKING:
    from ddtorch.experiment import Point


@dataclass(frozen=True, kw_only=True)
class NTK(Architecture, LinearModel):
    """f(θ₀) + J(θ − θ₀), one row of J for each sample and output. The weights are θ − θ₀."""

    lacks: ClassVar[tuple[str, ...]] = ("intercept", "pool", "tasks")

    @property
    def batches_trials(self) -> bool:
        return False

    def rows(self, point: Point) -> int:
        return self.threshold(point)

    def check(self, point: Point) -> None:
        super().check(point)
        require(
            point.source.outputs == 1 or not (point.loo or point.ridge == "loo"),
            "Leave-one-out with model=ntk needs data with one output.",
        )

    def _tangent(
        self, module: torch.nn.Module, inputs: torch.Tensor, frame: State
    ) -> tuple[Columns, torch.Tensor]:
        """The Jacobian on centred inputs, and the (1, rows, k) predictions at θ₀."""
        from ddtorch.features.jacobian import Jacobian, TwoLayerJacobian

        with torch.no_grad():
            start = module(inputs) * (self.output_scale is None)
        kind = Jacobian if self.network else TwoLayerJacobian
        gain = (self.output_scale or 1.0) * float(frame["spread"])
        return kind(module, inputs, start.shape[1], gain), (
            start * frame["spread"] + frame["shift"]
        )[None]

    def _start(self, problem: Problem, width: int, fakes: int) -> tuple[torch.nn.Module, State]:
        sizes = width, fakes + problem.inputs.count, problem.targets.shape[2]
        return self.build(problem.draws, *sizes).eval(), Frame.of(problem, fakes).first_trial()

    def design(self, problem: Problem, width: int, fakes: int, fakes_last: bool = False) -> Design:
        module, frame = self._start(problem, width, fakes)
        (train, fitted), (test, offset) = (
            self._tangent(
                module, problem.padded_inputs(fakes, test=held)[0] - frame["centre"], frame
            )
            for held in (False, True)
        )
        residuals = (problem.targets - fitted).reshape(1, -1, 1)
        return Design(problem, train, residuals, lambda: test, fakes, offset=offset)

    def export(self, design: Design, width: int, weights: torch.Tensor) -> State:
        module, frame = self._start(design.problem, width, design.fakes)
        return {"width": width, "initial": dict(module.state_dict()), "step": weights[0], **frame}

    def predict(self, state: State, inputs: torch.Tensor) -> torch.Tensor:
        module = self.restored(state, "initial")
        jacobian, start = self._tangent(module, self.framed(state, inputs), state)
        return start[0] + jacobian.times(state["step"][None]).view_as(start[0])


@dataclass(frozen=True, kw_only=True)
class Frozen(FeatureModel):
    """The hidden units that `mlp` starts from, with only the output layer fitted."""

    nested: ClassVar[bool] = False  # the initial weights' scale depends on the width
    lacks: ClassVar[tuple[str, ...]] = ("tasks",)

    activation: Activation = setting(DEFAULT_ACTIVATION, "of the hidden units")

    def default_width(self, data: Data) -> int:
        return 100

    def memory(self, point: Point) -> int:
        return point.width * point.source.inputs

    def drawn(self, problem: Problem, width: int) -> Columns:
        weights = first_layer(problem.draws, problem.inputs.count, width)
        return Columns.of(torch.cat([weights, -Frame.of(problem, 0).centre @ weights], 1))

    def features(self, inputs: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
        activated: torch.Tensor = getattr(affine(inputs, drawn), f"{self.activation}_")()
        return activated
