"""The step size that SGD gets where none is given, and the statistics of the data that decide it.

A step is stable if it is short beside one over the loss's *curvature*, its second derivative by
the weights. A minibatch's curvature lies between that of all the samples and that of a single one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ddtorch.draws import seed_device
from ddtorch.lazy import torch
from ddtorch.settings import require

NETWORK_MOMENTUM = 0.95
PROBED_ROWS = 32  # on which a network's curvature is measured
_POWER_STEPS = 6


@dataclass(frozen=True)
class Statistics:
    """What a plan needs to know of the data, as the model sees it at the start of training."""

    samples: int
    steepest: float = 0.0  # the greatest curvature of the mean loss over all the samples
    steepest_sample: float = 0.0  # the greatest curvature of one sample's loss
    penalty: float = 0.0  # the curvature of λ‖θ‖²/n
    leaves_residual: bool = False  # whether the best fit misses some samples
    usual_step: float | None = None  # a network's step, unless that would be unstable


def default_step(data: Statistics, batch: int, momentum: float, weight_decay: float = 0.0) -> float:
    """A stable step for SGD on minibatches of this size.

    A linear model takes one over a minibatch's expected curvature. Momentum β adds up about
    1/(1 − β) noisy gradients, so on minibatches the step is multiplied by 1 − β.

    A network's curvature changes as it learns, so it takes its usual step. That is cut to half of
    where training would diverge at the start, through the curvature or through the noise.

    >>> default_step(Statistics(samples=10, steepest=4.0), batch=10, momentum=0.9)
    0.25
    """
    # The share of a single sample's curvature in a minibatch's, from 0 for all rows to 1 for one.
    share = max(data.samples - batch, 0) / (batch * max(data.samples - 1, 1))
    require(
        momentum < 1 or not share,
        f"No step is stable on minibatches at momentum={momentum}. Lower it, or give an lr.",
    )
    damping, noise = 1 - momentum * (share > 0), share * data.steepest_sample
    penalty = data.penalty + weight_decay
    if data.usual_step is None:
        return damping / max((1 - share) * data.steepest + noise + penalty, 1e-300)
    curvature = max((data.steepest + penalty) / (1 + momentum), noise / damping, 1e-300)
    return min(data.usual_step, 1 / curvature)


def linear_statistics(
    samples: int,
    eigenvalue: float,
    longest: float,
    *,
    loss_curvature: float,
    ridge: float,
    trains_intercept: bool = False,
    leaves_residual: bool = False,
) -> Statistics:
    """Of a linear model with the features A, under a loss with this curvature by its outputs.

    `eigenvalue` is the largest of AᵀA, and `longest` the greatest squared length of a sample's
    features. An intercept that is trained is the weight of a column of ones beside the centred A.
    """
    if trains_intercept:
        eigenvalue, longest = max(eigenvalue, samples), longest + 1
    curvatures = loss_curvature * eigenvalue / samples, loss_curvature * longest
    return Statistics(samples, *curvatures, 2 * ridge / samples, leaves_residual)


def full_batch_steps(eigenvalue: torch.Tensor, ridge: torch.Tensor, samples: int) -> torch.Tensor:
    """`default_step` of plain gradient descent on least squares, for each trial's largest
    eigenvalue of AᵀA and its penalty."""
    each = (
        linear_statistics(samples, value, 0.0, loss_curvature=2.0, ridge=penalty)
        for value, penalty in zip(eigenvalue.tolist(), ridge.tolist(), strict=True)
    )
    return eigenvalue.new_tensor([default_step(data, samples, 0.0) for data in each])


def usual_network_step(input_power: float) -> float:
    """It shrinks with the inputs' mean squared length, which sets the first layer's curvature."""
    return 0.25 / (input_power + 10)


def network_statistics(
    samples: int,
    gains: tuple[float, float],
    *,
    loss_curvature: float,
    ridge: float,
    usual_step: float,
    target_size: float = 1.0,
) -> Statistics:
    """Of a network with these `gains`, from `two_layer_gains` or `measured_gains`.

    The gains grow with the outputs as it learns. So targets that are not standardised, and whose
    root mean square `target_size` is above 1, shorten the step by that factor.
    """
    growth = max(target_size, 1.0)
    steepest, steepest_sample = (loss_curvature * gain * growth for gain in gains)
    penalty = 2 * ridge / samples
    step = usual_step / growth / max(1, round(loss_curvature / 2))  # it suits the squared loss
    return Statistics(samples, steepest, steepest_sample, penalty, False, step)


def outlier_factor(input_power: float, longest: float) -> float:
    """By how much one far row raises a single sample's gain, if the units do not saturate.

    `input_power` is the inputs' mean squared length, and `longest` the greatest. A row is met only
    once in an epoch, so up to four times the mean does no harm.
    """
    return max(1.0, (longest + 1) / (4 * input_power + 4))


def two_layer_gains(input_power: float) -> tuple[float, float]:
    """What `measured_gains` estimates, for the two-layer net at any width.

    With Glorot weights, a sample's gain is at most 4 × `input_power` + 3. The usual step is
    stable for that much on all the samples together, so only the single sample's can cut it.
    """
    return 0.0, 4 * input_power + 3


def measured_gains(network: torch.nn.Module, inputs: torch.Tensor) -> tuple[float, float]:
    """How strongly the outputs react to the weights: on all these rows, and on a single one.

    For the Jacobian J of the outputs by the weights, they are the largest eigenvalue of JᵀJ over
    the number of rows, and the mean squared length of a row of J. Both are rounded up to a power
    of two, so that the step does not vary with the device's rounding. The network is left as it is.
    """
    named = network.named_parameters()
    weights = {name: each.detach().requires_grad_() for name, each in named if each.requires_grad}

    def outputs_at(moves: Sequence[torch.Tensor | float]) -> torch.Tensor:
        state = {name: buffer.clone() for name, buffer in network.named_buffers()}
        state |= {name: weights[name] + move for name, move in zip(weights, moves, strict=True)}
        with torch.random.fork_rng([inputs.device] if inputs.is_cuda else []):
            seed_device(inputs.device, 0)  # dropout must drop the same units in every pass
            outputs: torch.Tensor = torch.func.functional_call(network, state, (inputs,))
        return outputs

    with torch.enable_grad():
        outputs = outputs_at([0.0] * len(weights))
    seeded = torch.Generator().manual_seed(0)
    signs = torch.randint(2, outputs.shape, generator=seeded, device="cpu")
    vector, gains = (2 * signs - 1).to(outputs), []
    for _ in range(_POWER_STEPS):  # the power method on J Jᵀ
        if not vector.norm() > 0:  # the move was lost to rounding
            break
        slopes = torch.autograd.grad(
            outputs,
            [*weights.values()],
            vector / vector.norm(),
            retain_graph=True,
            materialize_grads=True,
        )
        gains.append(float(sum(slope.double().square().sum() for slope in slopes)))
        if not 0 < gains[-1] < math.inf:
            return 0.0, 0.0
        with torch.no_grad():  # J times the slopes, from a move that changes the outputs by 0.1
            vector = outputs_at([0.1 / gains[-1] * slope for slope in slopes]) - outputs
    # The first vector was random, so it met the mean squared length of J's rows.
    whole, single = max(gains) / len(inputs), gains[0]
    return 2.0 ** math.ceil(math.log2(whole)), 2.0 ** math.ceil(math.log2(max(single, whole)))
