"""Leave-one-out residuals from a fit's own factorisation."""

from __future__ import annotations

from ddtorch.lazy import torch
from ddtorch.linalg.system import System, drop_mean, squared_lengths, squares

SMALL_SLACK = 1e-6


def slack_outside(system: System, basis: torch.Tensor) -> torch.Tensor:
    """1 − leverage of each sample against orthonormal `basis` (T, n or more, r): (T, samples).

    Subtraction cannot tell 1e-14 from zero, so small values are recomputed as the squared
    distance of the sample's unit vector from the span.
    """
    by_sample = system.to_samples(basis[:, : system.rows])
    samples = by_sample.shape[1]
    if basis.shape[1] == basis.shape[2] and basis.any(1).all():
        return basis.new_zeros(len(basis), samples)
    slack = system.rows / samples - squared_lengths(by_sample)
    small = (slack < SMALL_SLACK).any(0).nonzero()[:, 0]
    if len(small):
        units = (torch.arange(samples, device=basis.device)[:, None] == small).to(basis)[None]
        distance = basis @ by_sample[:, small].mT
        distance[:, : system.rows] -= drop_mean(units) if system.centred else units
        slack[:, small] = distance.square().sum(1)
    return slack


def loo_sse(
    residuals: torch.Tensor,
    slack: torch.Tensor,
    duals: torch.Tensor,
    inverse_diagonal: torch.Tensor,
    cutoff: torch.Tensor,
) -> torch.Tensor:
    """Sum the squared leave-one-out residuals, choosing the formula row by row.

    A row has leverage one if deleting it leaves a singular value under `cutoff`; that value is
    √(slack / [G⁺]_ii). Such rows take [G⁺y]_i / [G⁺]_ii, and the others residual_i / slack_i.
    Residuals and duals are (T, samples, W, k); slack, the diagonal and the cut-off broadcast
    against (T, samples, W).
    """
    interpolated = slack <= cutoff.square() * inverse_diagonal
    return squares(
        torch.where(
            interpolated[..., None],
            duals / inverse_diagonal[..., None],
            residuals / slack[..., None],
        )
    )
