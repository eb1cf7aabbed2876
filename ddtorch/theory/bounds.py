"""High-probability bounds for Gaussian features.

They are this project's own, and rest on one fact: with probability 1 − exp(−t²/2) each, the
singular values of an n × p block stay above s₋ = |√n − √p| − t and below s₊ = √n + √p + t.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ddtorch.settings import require
from ddtorch.theory.numbers import nonnegative, ratio


def _deviation(events: int, confidence: float) -> float:
    require(0 < confidence < 1, f"confidence={confidence} must lie strictly between 0 and 1.")
    return float(np.sqrt(2 * np.log(events / (1 - confidence))))


def _smallest(n: ArrayLike, p: ArrayLike, t: float) -> np.ndarray:
    return np.asarray(np.maximum(np.abs(np.sqrt(n) - np.sqrt(p)) - t, 0))


def ridge_bound(
    n: ArrayLike,
    p: ArrayLike,
    ridge: ArrayLike,
    included_power: ArrayLike,
    missing_power: ArrayLike,
    noise_var: ArrayLike,
    confidence: float = 0.95,
) -> np.ndarray:
    """Bound, for isotropic features: risk ≤ ω + (b√r_S + f√ω(√min(n, p) + t))².

    b is 1 for p > n and λ/(s₋² + λ) otherwise; f is the largest s/(s² + λ) on [s₋, s₊].
    """
    n, p, ridge, r_s, r_c, noise = nonnegative(
        n=n,
        p=p,
        ridge=ridge,
        included_power=included_power,
        missing_power=missing_power,
        noise_var=noise_var,
    )
    t, omega = _deviation(3, confidence), r_c + noise
    low = _smallest(n, p, t)
    shrinkage = np.where(p > n, 1, ratio(ridge, low**2 + ridge))
    worst = np.clip(np.sqrt(ridge), low, np.sqrt(n) + np.sqrt(p) + t)
    spread = ratio(np.sqrt(omega) * (np.sqrt(np.minimum(n, p)) + t), worst + ratio(ridge, worst))
    return np.asarray(omega + (shrinkage * np.sqrt(r_s) + spread) ** 2)


def cocoa_bound(
    n: int,
    sizes: Sequence[int],
    coefficients: ArrayLike,
    covariance: ArrayLike,
    noise_var: ArrayLike,
    confidence: float = 0.95,
) -> np.ndarray:
    """Bound, after one round at λ = 0: risk ≤ σ² + λ_max(Σ) Σ_k (‖x_k‖ + u_k)².

    u_k = (‖β_k‖ + √ω_k(√min(n, p_k) + t)/(s₋ √λ_min(Σ_kk)))/K, where β_k = Σ_kk⁻¹(Σx)_k is block
    k's own best predictor and ω_k its residual variance. `coefficients` is (..., p).
    """
    truth, sigma = np.asarray(coefficients, dtype=np.float64), np.asarray(covariance)
    (noise,) = nonnegative(noise_var=noise_var)
    t = _deviation(2 * len(sizes), confidence)
    moment = truth @ sigma
    total = np.zeros(truth.shape[:-1])
    for stop, size in zip(np.cumsum(sizes), sizes, strict=True):
        own = slice(stop - size, stop)
        values, vectors = np.linalg.eigh(sigma[own, own])
        floor = values[0] if values[0] > 1e-12 * values[-1] else 0.0
        along = moment[..., own] @ vectors
        predictor = along / np.maximum(values, 1e-12 * values[-1] + 1e-300)
        unexplained = (moment * truth).sum(-1) + noise - (predictor * along).sum(-1)
        scatter = np.sqrt(np.maximum(unexplained, 0)) * (np.sqrt(min(n, size)) + t)
        reach = np.linalg.norm(predictor, axis=-1) + ratio(
            scatter, _smallest(n, size, t) * floor**0.5
        )
        total = total + (np.linalg.norm(truth[..., own], axis=-1) + reach / len(sizes)) ** 2
    return np.asarray(noise + np.linalg.eigvalsh(sigma)[-1] * total)
