"""Choosing a penalty by leave-one-out: the candidates, and which of them can be trusted."""

from __future__ import annotations

from ddtorch.lazy import torch

CANDIDATES = 55
_STEADY_MODES = 30


def candidate_penalties(mean_eigenvalue: torch.Tensor) -> torch.Tensor:
    """10^(−6…3), six to a decade, times the Gram matrix's (trials, 1) mean eigenvalue."""
    like = mean_eigenvalue
    grid = torch.logspace(-6, 3, CANDIDATES, dtype=like.dtype, device=like.device)
    return mean_eigenvalue.clamp(min=1e-300) * grid


def is_steady(eigenvalues: torch.Tensor, ridges: torch.Tensor, rows: int) -> torch.Tensor:
    """Which of the (trials, penalties) `ridges` have a leave-one-out error that can be trusted.

    That error gives each of the Gram matrix's modes the weight w = λ/(eigenvalue + λ), and so
    rests on (Σw)²/Σw² of them. At the interpolation threshold a tiny penalty's rests on a few, and
    is sometimes far too low by chance. A steady one rests on 30, or on a quarter of the rows if
    that is fewer. Modes beyond the (trials, modes) `eigenvalues`, up to `rows`, are zero.
    """
    weights = ridges[:, None] / (eigenvalues.clamp(min=0)[..., None] + ridges[:, None])
    empty = rows - eigenvalues.shape[1]
    modes = (weights.sum(1) + empty).square() / (weights.square().sum(1) + empty)
    return modes >= min(_STEADY_MODES, rows / 4)


def best_penalty(
    ridges: torch.Tensor, errors: torch.Tensor, eigenvalues: torch.Tensor, rows: int
) -> torch.Tensor:
    """(trials, 1): the steady one of least leave-one-out error, for (trials, penalties) of each."""
    trusted = torch.where(is_steady(eigenvalues, ridges, rows), errors, torch.inf)
    return ridges.gather(1, trusted.argmin(1, keepdim=True))
