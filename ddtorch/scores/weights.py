"""Scores of a model's weights. Every engine computes them from this one list.

To add one, put it in `WEIGHT_SCORES`. It becomes a column of the results and of the training
curves, for every model that has weights.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ddtorch.lazy import torch
from ddtorch.linalg.system import squares
from ddtorch.scores.predictions import Scores


@dataclass(frozen=True)
class Weights:
    """The weights of some fits. Nothing is computed until a score asks for it.

    `unscaled` is (trials, weights, fits, outputs), with zeros after a narrower fit's last weight.
    Dividing it by the (fits,) `scales` gives the model's own weights. The quickest solvers never
    form the weights, and give only `unscaled_norm`.
    """

    unscaled: torch.Tensor | None
    scales: torch.Tensor | None = None
    unscaled_norm: torch.Tensor | None = None  # (trials, fits)
    initial: torch.Tensor | None = None  # a network's weights before training

    @staticmethod
    def of_network(now: Iterable[torch.Tensor], initial: Iterable[torch.Tensor]) -> Weights:
        """Of one network, from its parameters, which each have the trials on a first axis."""
        values, first = (
            torch.cat([each.detach().flatten(1) for each in parameters], 1)[..., None, None]
            for parameters in (now, initial)
        )
        return Weights(values.double(), initial=first.to(values.device, torch.float64))

    @cached_property
    def values(self) -> torch.Tensor:
        """(trials, weights, fits, outputs)."""
        assert self.unscaled is not None
        return self.unscaled if self.scales is None else self.unscaled / self.scales[:, None]

    @property
    def norm(self) -> torch.Tensor:
        """(trials, fits)."""
        norm = self.unscaled_norm if self.unscaled is None else squares(self.unscaled).sqrt()
        assert norm is not None
        return norm if self.scales is None else norm / self.scales


class WeightScore(NamedTuple):
    label: str  # in a legend
    meaning: str
    compute: Callable[[Weights], torch.Tensor | None]  # (trials, fits); None if it does not apply
    reads_values: bool = True  # of a linear model, which rules out the solvers that have none


WEIGHT_SCORES = {
    "weight_norm": WeightScore(
        "weight norm", "‖x‖, or ‖θ‖ of a network", lambda w: w.norm, reads_values=False
    ),
    "distance_from_init": WeightScore(
        "distance from the initial weights",
        "‖θ − θ₀‖ of a network",
        lambda w: None if w.initial is None else squares(w.values - w.initial).sqrt(),
        reads_values=False,
    ),
}


def needs_values() -> bool:
    """Whether a linear model's weights must be formed in order to score them."""
    return any(score.reads_values for score in WEIGHT_SCORES.values())


def weight_scores(weights: Weights) -> Scores:
    computed = {name: score.compute(weights) for name, score in WEIGHT_SCORES.items()}
    return {name: values for name, values in computed.items() if values is not None}
