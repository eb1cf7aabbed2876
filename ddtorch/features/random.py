"""Random features: how they are drawn, and how they are computed.

What defines the features is called `drawn`, and has one column for each feature. Leading axes,
such as the trials, broadcast. The columns are unscaled: a model multiplies them by 1/√p.
"""

from __future__ import annotations

import math

from ddtorch.draws import Draws
from ddtorch.lazy import torch

BANDWIDTH_ROWS = 256  # from which a module takes its default bandwidth


def affine(inputs: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
    """wᵀz + b for (rows, inputs) z and (inputs + 1, features) `drawn`, whose last row is b."""
    return (inputs @ drawn[..., :-1, :]).add_(drawn[..., -1:, :])


def median_bandwidth(inputs: torch.Tensor) -> float:
    """Half the median distance between distinct rows of (rows, inputs)."""
    distances = torch.pdist(inputs)
    return float(distances[distances > 0].median().nan_to_num(2.0)) / 2


def draw_fourier(
    draws: Draws, inputs: int, start: int, stop: int, bandwidth: float
) -> torch.Tensor:
    """(trials, inputs + 1, stop − start): w ~ N(0, I/bandwidth²) above b, uniform on [0, 2π)."""
    directions = draws.matrix("features", inputs, start, stop)
    phases = (draws.matrix("phases", 1, start, stop, "uniform") / math.sqrt(3) + 1) * math.pi
    return torch.cat([directions.div_(bandwidth), phases], 1)


def fourier(inputs: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
    """√2 cos(wᵀz + b): (rows, features)."""
    return affine(inputs, drawn).cos_().mul_(math.sqrt(2))


def draw_directions(
    draws: Draws, inputs: int, start: int, stop: int, bias: float = 0.0
) -> torch.Tensor:
    """(trials, inputs, stop − start): each column is uniform on the unit sphere.

    A `bias` is one more input, a constant. The last row then holds its product with its weight.
    """
    directions = draws.matrix("features", inputs + bool(bias), start, stop)
    directions.div_(directions.square().sum(1, keepdim=True).sqrt())
    directions[:, inputs:] *= bias
    return directions


def projected(inputs: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
    """wᵀz for the columns of `draw_directions`, plus the bias if they have a row for one."""
    return affine(inputs, drawn) if drawn.shape[-2] > inputs.shape[-1] else inputs @ drawn


def activated(values: torch.Tensor, activation: str) -> torch.Tensor:
    """Apply "relu", "tanh" or "abs" in place."""
    result: torch.Tensor = getattr(values, f"{activation}_")()
    return result
