"""Isotropic features, of which the model may miss some and invent others.

r_S is the power ‖x_S‖² of the included coefficients, r_C that of the missing ones, and
ω = r_C + σ² is what the model sees as noise.

The exact results on fake and missing features follow Hellkvist's thesis (2023), and the asymptotic
ones Hastie, Montanari, Rosset and Tibshirani (2022).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ddtorch.theory.numbers import nonnegative, ratio


class Parts(NamedTuple):
    """Where the error sits: risk = included + fake + missing + σ².

    >>> parts = mismatch_risk(20, 10, 30, included_power=2, missing_power=0.5, noise_var=0.25)
    >>> round(float(parts.included), 4), round(float(parts.fake), 4)
    (0.8311, 0.9584)
    """

    risk: np.ndarray
    included: np.ndarray
    fake: np.ndarray
    missing: np.ndarray


class Decomposition(NamedTuple):
    """risk = bias + variance + ω, with bias and variance conditional on the features.

    >>> [round(float(part), 6) for part in ridgeless_risk(2, 4, missing_power=0, noise_var=1)]
    [4.0, 2.0, 1.0]
    """

    risk: np.ndarray
    bias: np.ndarray
    variance: np.ndarray


def mismatch_risk(
    n: ArrayLike,
    included: ArrayLike,
    fake: ArrayLike,
    included_power: ArrayLike,
    missing_power: ArrayLike,
    noise_var: ArrayLike,
) -> Parts:
    """Exact, for Gaussian features at λ = 0 with p = `included` + `fake` columns.

    Each column carries the variance ω/(n − p − 1) for p < n and nω/(p(p − n − 1)) for p > n,
    infinite within one of the threshold. For p > n the share 1 − n/p of r_S is lost, and
    ℓ = p_F r_S n(p − n)/((p − 1)p(p + 2)) of that error sits on the fake columns.
    """
    n, p_s, p_f, r_s, r_c, noise = nonnegative(
        n=n,
        included=included,
        fake=fake,
        included_power=included_power,
        missing_power=missing_power,
        noise_var=noise_var,
    )
    p = p_s + p_f
    spread = (r_c + noise) * ratio(np.minimum(n, p), p)
    gap, excess = np.abs(p - n) - 1, np.maximum(p - n, 0)
    leak = ratio(p_f * r_s * n * excess, (p - 1) * p * (p + 2))
    e_s = r_s * ratio(excess, p) - leak + ratio(p_s * spread, gap)
    e_f = leak + ratio(p_f * spread, gap)
    return Parts(*np.broadcast_arrays(e_s + e_f + r_c + noise, e_s, e_f, r_c))


def drop_one_change(
    n: ArrayLike,
    included: ArrayLike,
    fake: ArrayLike,
    included_power: ArrayLike,
    missing_power: ArrayLike,
    noise_var: ArrayLike,
    dropped_power: ArrayLike,
) -> np.ndarray:
    """Exact: the change in `mismatch_risk` on leaving out one more feature, whose coefficient
    has the square `dropped_power`. Negative means that it helps; 0 if both risks are infinite."""
    p_s, r_s, r_c, moved = map(np.asarray, (included, included_power, missing_power, dropped_power))
    before = mismatch_risk(n, p_s, fake, r_s, r_c, noise_var).risk
    after = mismatch_risk(n, p_s - 1, fake, np.maximum(r_s - moved, 0), r_c + moved, noise_var).risk
    with np.errstate(invalid="ignore"):
        return np.where(after == before, 0.0, after - before)


def ridge_risk(
    n: ArrayLike,
    p: ArrayLike,
    ridge: ArrayLike,
    included_power: ArrayLike,
    missing_power: ArrayLike,
    noise_var: ArrayLike,
) -> Decomposition:
    """Asymptotic, at any λ. κ solves 1 = γ/(1 + κ) + λ/(nκ), with γ = p/n and d = γ/(1 + κ)²:
    bias = r_S (κ/(1 + κ))²/(1 − d) and variance = ωd/(1 − d)."""
    n, p, ridge, r_s, r_c, noise = nonnegative(
        n=n,
        p=p,
        ridge=ridge,
        included_power=included_power,
        missing_power=missing_power,
        noise_var=noise_var,
    )
    gamma, penalty, omega = p / n, np.minimum(ridge / n, 1e100), r_c + noise
    lean = gamma + penalty - 1
    root = np.sqrt(lean**2 + 4 * penalty)
    kappa = np.where(lean > 0, (lean + root) / 2, ratio(2 * penalty, root - lean))
    load = gamma / (1 + kappa) ** 2
    bias = ratio(r_s * (1 - 1 / (1 + kappa)) ** 2, 1 - load)
    variance = ratio(omega * load, 1 - load)
    return Decomposition(*np.broadcast_arrays(bias + variance + omega, bias, variance))


def ridgeless_risk(
    gamma: ArrayLike, included_power: ArrayLike, missing_power: ArrayLike, noise_var: ArrayLike
) -> Decomposition:
    """Asymptotic: ω/(1 − γ) for γ < 1, and ω + r_S(1 − 1/γ) + ω/(γ − 1) for γ > 1."""
    return ridge_risk(1, gamma, 0, included_power, missing_power, noise_var)


def optimal_ridge(
    p: ArrayLike, included_power: ArrayLike, missing_power: ArrayLike, noise_var: ArrayLike
) -> np.ndarray:
    """Asymptotic: λ* = pω/r_S. p counts the fake columns, so each of them adds ω/r_S."""
    p, r_s, r_c, noise = nonnegative(
        p=p, included_power=included_power, missing_power=missing_power, noise_var=noise_var
    )
    return ratio(p * (r_c + noise), r_s)


def optimal_ridge_risk(
    gamma: ArrayLike, included_power: ArrayLike, missing_power: ArrayLike, noise_var: ArrayLike
) -> np.ndarray:
    """Asymptotic: `ridge_risk` at λ*."""
    best = optimal_ridge(gamma, included_power, missing_power, noise_var)
    return ridge_risk(1, gamma, best, included_power, missing_power, noise_var).risk


def decayed_power(gamma: ArrayLike, signal: ArrayLike, decay: ArrayLike) -> np.ndarray:
    """The power r_C = r²(1 + γ)^(−a) still missing at γ when the signal decays polynomially."""
    gamma, signal, decay = nonnegative(gamma=gamma, signal=signal, decay=decay)
    return np.asarray(signal * (1 + gamma) ** -decay)


def second_descent_minimum(snr: ArrayLike) -> np.ndarray:
    """Asymptotic, with nothing missing: the best γ > 1 is √SNR/(√SNR − 1); ∞ for SNR ≤ 1."""
    root = np.sqrt(nonnegative(snr=snr)[0])
    return np.where(root > 1, ratio(root, root - 1), np.inf)
