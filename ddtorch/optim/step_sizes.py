"""The step sizes that are used where none is given."""

from __future__ import annotations

from ddtorch.lazy import torch
from ddtorch.linalg.columns import outer
from ddtorch.linalg.grams import mirrored, top_eigenvalue

NETWORK_MOMENTUM = 0.95
DECAY_POWER = 3  # a step on noisy gradients decays as (1 − epoch/epochs) to this power


def largest_eigenvalue(features: torch.Tensor) -> torch.Tensor:
    """Of AᵀA, for (trials, rows, features) A: one number for each trial."""
    _, rows, count = features.shape
    return top_eigenvalue(mirrored(outer(features if rows <= count else features.mT)))


def linear_step(
    largest: torch.Tensor, longest: torch.Tensor, ridge: torch.Tensor | float, rows: int, batch: int
) -> torch.Tensor:
    """One over the expected curvature of a minibatch's share of (‖y − Ax‖² + λ‖x‖²)/n.

    That curvature runs from the `largest` eigenvalue of AᵀA over n, for a full batch, to the
    `longest` squared length of a row, for a batch of one.
    """
    mix = max(rows - batch, 0) / (batch * max(rows - 1, 1))
    return 0.5 / ((1 - mix) * largest / rows + mix * longest + ridge / rows).clamp(min=1e-300)


def classifier_step(
    largest: torch.Tensor,
    longest: torch.Tensor,
    ridge: float,
    rows: int,
    batch: int,
    intercept: bool,
) -> torch.Tensor:
    """`linear_step` under cross-entropy, which curves at most a quarter as much. Its intercept is
    trained, as the weight of a column of ones beside the centred features."""
    largest, longest = largest.clamp(min=rows * intercept), longest + intercept
    return linear_step(largest / 4, longest / 4, ridge, rows, batch)


def network_step(input_power: float) -> float:
    """It shrinks with the inputs' total variance, which sets the first layer's curvature."""
    return 0.25 / (input_power + 10)
