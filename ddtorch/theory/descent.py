"""The risk along the path of gradient descent, for isotropic features."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from ddtorch.theory.isotropic import Decomposition
from ddtorch.theory.numbers import nonnegative


@cache
def _gauss_legendre() -> tuple[np.ndarray, np.ndarray]:
    return np.polynomial.legendre.leggauss(64)


def _marchenko_pastur(gamma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for the non-zero eigenvalues of AᵀA/n, along a new last axis.

    The nodes crowd towards the lower edge, which decides the risk of a long run near γ = 1.
    """
    roots, weights = _gauss_legendre()
    u, root = (roots + 1) / 2, np.sqrt(gamma)[..., None]
    angle = np.pi * u**3
    values = (1 - root) ** 2 + 4 * root * np.sin(angle / 2) ** 2
    return values, 3 * weights * u**2 * np.sin(angle) ** 2 / values


def descent_risk(
    n: ArrayLike,
    p: ArrayLike,
    steps: ArrayLike,
    step_size: ArrayLike,
    included_power: ArrayLike,
    missing_power: ArrayLike,
    noise_var: ArrayLike,
    ridge: ArrayLike = 0.0,
) -> Decomposition:
    """Asymptotic: the risk after t plain steps of size η from zero, on (‖y − Ax‖² + λ‖x‖²)/n.

    Let s follow the Marchenko–Pastur law of AᵀA/n, its atom at zero included. With h = s + λ/n
    the steps apply the filter f = (1 − (1 − 2ηh)^t)/h, so bias = r_S E[(1 − sf)²] and
    variance = ωγ E[sf²]. A step too long for the largest s gives an infinite risk. See Ali,
    Kolter and Tibshirani (2019), "A continuous-time view of early stopping for least squares".

    >>> descent_risk(200, 250, [10, 100, 1000], 0.02, 1, 0, 0.5).risk.round(3)
    array([1.142, 1.242, 2.214])
    """
    n, p, steps, step_size, r_s, r_c, noise, ridge = nonnegative(
        n=n,
        p=p,
        steps=steps,
        step_size=step_size,
        included_power=included_power,
        missing_power=missing_power,
        noise_var=noise_var,
        ridge=ridge,
    )
    gamma, omega = p / n, r_c + noise
    values, weights = _marchenko_pastur(gamma)
    curvature = values + (ridge / n)[..., None]
    rate, count = np.minimum(2 * step_size[..., None] * curvature, 2), steps[..., None]
    # log|1 − rate|, by a route that keeps the tiny rates.
    shrink = np.log1p(-np.minimum(np.minimum(rate, 2 - rate), 1 - 1e-16))
    done = -np.expm1(count * shrink)
    done = np.where((rate > 1) & (count % 2 == 1), 2 - done, done)
    learnt = done * (values / curvature)
    bias = r_s * (np.maximum(1 - 1 / gamma, 0) + (weights * (1 - learnt) ** 2).sum(-1))
    variance = omega * gamma * (weights / values * learnt**2).sum(-1)
    unstable = (steps > 0) & (step_size * ((1 + np.sqrt(gamma)) ** 2 + ridge / n) > 1)
    bias, variance = (np.where(unstable, np.inf, part) for part in (bias, variance))
    return Decomposition(*np.broadcast_arrays(bias + variance + omega, bias, variance))
