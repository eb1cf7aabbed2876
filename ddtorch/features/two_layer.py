"""The two-layer network v φ(Wz + b) + c, its initial weights, and the units that it works in."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from ddtorch.data.base import Problem
from ddtorch.draws import Draws
from ddtorch.lazy import torch

Activation = Literal["tanh", "relu"]
# ReLU nets with about as many units as classes have a second, earlier bump in their curve.
DEFAULT_ACTIVATION: Activation = "tanh"
Weights = dict[str, "torch.Tensor"]  # a network's state dict
_NEW_WEIGHTS = 0.1  # standard deviation of the units added to a reused net


def two_layer(inputs: int, width: int, outputs: int, activation: str) -> torch.nn.Sequential:
    """The layers, with torch's own initial weights. The global random state is left alone."""
    nn = torch.nn
    with torch.random.fork_rng(devices=[]):
        first, second = nn.Linear(inputs, width), nn.Linear(width, outputs)
    return nn.Sequential(first, nn.ReLU() if activation == "relu" else nn.Tanh(), second)


def first_layer(draws: Draws, inputs: int, width: int) -> torch.Tensor:
    """(trials, inputs, width) Glorot-uniform weights."""
    uniform = draws.across_tasks.matrix("first layer", inputs, 0, width, "uniform")
    return uniform.mul_(math.sqrt(2 / (inputs + width)))


def initial_weights(
    draws: Draws, inputs: int, width: int, outputs: int, smaller: Weights | None = None
) -> Weights:
    """Glorot-uniform weights and zero biases in float64, with the trials on a leading axis.

    Given the trained weights of a `smaller` net, it keeps those and adds N(0, 0.01) units.
    """
    if smaller is None:
        first = first_layer(draws, inputs, width).mT
        second = draws.across_tasks.matrix("second layer", outputs, 0, width, "uniform")
        return {
            "0.weight": first,
            "0.bias": first.new_zeros(len(first), width),
            "2.weight": second * math.sqrt(2 / (width + outputs)),
            "2.bias": first.new_zeros(len(first), outputs),
        }
    known = smaller["0.bias"].shape[1]
    fresh = _NEW_WEIGHTS * draws.matrix("grown units", inputs + outputs, known, width)
    first, second = fresh.split([inputs, outputs], 1)
    return {
        "0.weight": torch.cat([smaller["0.weight"], first.mT], 1),
        "0.bias": torch.nn.functional.pad(smaller["0.bias"], (0, width - known)),
        "2.weight": torch.cat([smaller["2.weight"], second], 2),
        "2.bias": smaller["2.bias"],
    }


def first_trial(values: Weights) -> Weights:
    return {name: value[0] for name, value in values.items()}


@dataclass(frozen=True)
class Frame:
    """The units in which a network sees a problem: it maps z − centre to (y − shift)/spread.

    Inputs are centred, or the hidden units of small nets die. Regression targets are centred
    and scaled, so that one step size suits them all. All comes from the training rows.
    """

    centre: torch.Tensor  # (trials, 1, inputs)
    shift: torch.Tensor  # (trials, 1, outputs)
    spread: torch.Tensor  # (trials, 1, 1)

    @staticmethod
    def around(centre: torch.Tensor, targets: torch.Tensor, classes: bool) -> Frame:
        """From the inputs' mean and the (trials, rows, outputs) targets."""
        shift = targets.mean(1, keepdim=True) * (not classes)
        spread = (targets - shift).square().sum(2, keepdim=True).mean(1, keepdim=True).sqrt()
        return Frame(centre, shift, torch.where((spread > 0) & (not classes), spread, 1))

    @staticmethod
    def of(problem: Problem, fakes: int) -> Frame:
        centre = torch.nn.functional.pad(problem.inputs.whole().mean(1, keepdim=True), (fakes, 0))
        return Frame.around(centre, problem.targets, problem.data.has_classes)

    def first_trial(self) -> Weights:
        return first_trial(vars(self))
