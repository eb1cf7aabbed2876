"""Features of any covariance Σ, described by its eigenvalues e_i.

`powers` are e_i β_i², with β the best linear predictor in Σ's eigenbasis, and `noise_var` is
that predictor's residual variance. Modes lie along the last axis of both arrays.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ddtorch.theory.isotropic import Decomposition
from ddtorch.theory.numbers import nonnegative, ratio
from ddtorch.theory.universality import near_gaussian


def _effective_ridge(n: np.ndarray, eigenvalues: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """Solve n = Σ e_i/(e_i + κ) + λ/κ by bisection on log κ."""
    high = np.log((eigenvalues.sum(-1) + ridge) / n + 1e-200)
    low = high - 100
    for _ in range(56):
        middle = (low + high) / 2
        kappa = np.exp(middle)
        too_small = (eigenvalues / (eigenvalues + kappa[..., None])).sum(-1) + ridge / kappa > n
        low, high = np.where(too_small, middle, low), np.where(too_small, high, middle)
    return np.where((ridge == 0) & ((eigenvalues > 0).sum(-1) <= n), 0, np.exp(high))


def learnt_shares(n: ArrayLike, eigenvalues: ArrayLike, ridge: ArrayLike) -> np.ndarray:
    """e_i/(e_i + κ): how much of each mode a fit learns."""
    n, eigenvalues, ridge = nonnegative(n=n, eigenvalues=eigenvalues, ridge=ridge)
    return ratio(eigenvalues, eigenvalues + _effective_ridge(n, eigenvalues, ridge)[..., None])


def covariance_risk(
    n: ArrayLike,
    eigenvalues: ArrayLike,
    powers: ArrayLike,
    noise_var: ArrayLike,
    ridge: ArrayLike = 0.0,
    dim: ArrayLike | None = None,
) -> Decomposition:
    """Asymptotic: (σ² + κ² Σ e_i β_i²/(e_i + κ)²)/(1 − d/n), with d = Σ (e_i/(e_i + κ))².

    See Hastie, Montanari, Rosset and Tibshirani (2022), "Surprises in high-dimensional ridgeless
    least squares interpolation". If the features are nonlinear functions of `dim` inputs, give
    that: the risk is then NaN where `near_gaussian` fails.
    """
    learnt = learnt_shares(n, eigenvalues, ridge)
    risk = risk_of_shares(n, learnt, powers, noise_var)
    holds = dim is None or near_gaussian(dim, n, learnt.shape[-1], learnt.sum(-1))
    return Decomposition(*(np.where(holds, part, np.nan) for part in risk))


def risk_of_shares(
    n: ArrayLike, learnt: np.ndarray, powers: ArrayLike, noise_var: ArrayLike
) -> Decomposition:
    """`covariance_risk`, from the result of `learnt_shares`."""
    n, noise = nonnegative(n=n, noise_var=noise_var)
    load = (learnt**2).sum(-1) / n
    unlearnt = np.maximum((np.asarray(powers) * (1 - learnt) ** 2).sum(-1), 0)
    bias, variance = ratio(unlearnt, 1 - load), ratio(noise * load, 1 - load)
    return Decomposition(*np.broadcast_arrays(bias + variance + noise, bias, variance))


def tuned_ridge(
    n: float, eigenvalues: ArrayLike, powers: ArrayLike, noise_var: ArrayLike
) -> np.ndarray:
    """Asymptotic: the λ of least `covariance_risk`, on a grid of 16 values to the decade.

    `eigenvalues` is one vector; `powers` and `noise_var` may have leading axes.
    """
    eigenvalues, noise = nonnegative(eigenvalues=eigenvalues, noise_var=noise_var)
    grid = np.concatenate([[0], eigenvalues.sum() * np.logspace(-7, 4, 177)])
    risks = [covariance_risk(n, eigenvalues, powers, noise, ridge).risk for ridge in grid]
    return np.asarray(grid[np.argmin(risks, axis=0)])


def normal_quadrature() -> tuple[np.ndarray, np.ndarray]:
    """Points and weights for E f(g), g ~ N(0, 1); a fine grid also suits functions with kinks."""
    points = np.linspace(-12, 12, 48001)
    weights = np.exp(-(points**2) / 2)
    return points, weights / weights.sum()


def equivalent_covariance(
    mixing: ArrayLike, activation: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Asymptotic: Σ = μ²WWᵀ + (1 − μ²)I for standardised φ(Wz), with μ = E[φ(g)g].

    `mixing` is W, (p, d), with unit rows.
    """
    points, weights = normal_quadrature()
    centred = activation(points) - weights @ activation(points)
    linear_share = (weights @ (centred * points)) ** 2 / (weights @ centred**2)
    mixing = np.asarray(mixing)
    return np.asarray(linear_share * mixing @ mixing.T + (1 - linear_share) * np.eye(len(mixing)))
