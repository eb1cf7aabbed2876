"""Ridge regression on p random features, and on the kernel that they tend to (p = ∞).

The kernel has eigenvalues e_i, the target has the power b_i along eigenfunction i, and σ² is
all that the kernel cannot learn. A fit acts as if it shrank mode i by u_i = κ/(e_i + κ), where
the effective penalty κ solves κ(n − d₁)(1 − d₁/p) = λ. With d₁ = Σ(1 − u_i), d₂ = Σ(1 − u_i)²,
B₁ = Σ b_i u_i + σ² and B₂ = Σ b_i u_i² + σ², the risk is

    R(ρ) = (ρB₂ + (1 − ρ)B₁)/(1 − (d₁ − ρ(d₁ − d₂))/n), at ρ = (p − d₁)/(p − d₂).

The mean of K fits on independent features has the risk R(1) + (R(ρ) − R(1))/K.

See Defilippis, Loureiro and Misiakiewicz (2024), "Dimension-free deterministic equivalents and
scaling laws for random feature regression". The result is asymptotic. It needs features scaled
by 1/√p and eigenfunctions without heavy tails, which fails for inputs of few dimensions.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ddtorch.settings import require
from ddtorch.theory.numbers import nonnegative, ratio
from ddtorch.theory.universality import Fit, leverage_spread, near_gaussian

Penalty = ArrayLike | Literal["optimal"]
_STEPS_PER_DECADE = 8


class Shrinkage(NamedTuple):
    """κ, d₁, d₂, B₁ and B₂: all that the risk needs to know about a kernel and a target.

    `pool_shrinkage` gives each as a vector, in rising order of κ, with the pool's
    `leverage_spread` there.

    >>> pool = pool_shrinkage(np.eye(50), np.ones(50))
    >>> round(float(pool.d1[0])), round(float(pool.d1[-1]))  # the modes learnt
    (50, 0)
    """

    kappa: np.ndarray
    d1: np.ndarray
    d2: np.ndarray
    b1: np.ndarray
    b2: np.ndarray
    spread: np.ndarray = np.zeros(())


def fit_at(
    n: ArrayLike, p: ArrayLike, at: Shrinkage, ensemble: ArrayLike = 1, dim: ArrayLike | None = None
) -> Fit:
    """The risk of a fit with this shrinkage."""
    n, p, ensemble = nonnegative(n=n, p=p, ensemble=ensemble)
    require((ensemble >= 1).all(), "ensemble must be at least 1.")

    def risk(rho: np.ndarray | float) -> np.ndarray:
        unused = n - at.d1 + rho * (at.d1 - at.d2)
        return ratio(n * (rho * at.b2 + (1 - rho) * at.b1), unused)

    rho = 1 - np.minimum(ratio(at.d1 - at.d2, p - at.d2), 1)
    single = risk(rho)
    shared = np.minimum(risk(1.0), 1e300)  # so that ∞ − ∞ does not arise
    holds = dim is None or near_gaussian(dim, n, p, at.d1)
    mean = np.where(holds, shared + (single - shared) / ensemble, np.nan)
    return Fit(mean, at.d1, ratio(at.d1 - rho * (at.d1 - at.d2), n))


def _solve(
    shrinkage: Callable[[np.ndarray], Shrinkage],
    span: tuple[float, float],
    n: ArrayLike,
    p: ArrayLike,
    ridge: Penalty,
) -> Shrinkage:
    """A fit's shrinkage, given that as a function of a level that rises with κ over `span`."""
    n, p = nonnegative(n=n, p=p)
    if isinstance(ridge, str):
        require(ridge == "optimal", f"ridge={ridge} must be a number or optimal.")
        levels = np.linspace(*span, 2000)
        grid = shrinkage(levels)
        reachable = grid.d1 < np.minimum(n, p)[..., None]
        risks = np.where(reachable, fit_at(n[..., None], p[..., None], grid).risk, np.inf)
        return shrinkage(levels[risks.argmin(-1)])
    (penalty,) = nonnegative(ridge=ridge)
    low, high = (np.full(np.broadcast(n, p, penalty).shape, end) for end in span)
    most = np.minimum(n, p)
    for _ in range(44):
        middle = (low + high) / 2
        at = shrinkage(middle)
        too_small = (at.d1 >= most) | (at.kappa * (n - at.d1) * (1 - at.d1 / p) < penalty)
        low, high = np.where(too_small, middle, low), np.where(too_small, high, middle)
    at = shrinkage(high)
    # Without a penalty d₁ is min(n, p) itself, which makes the pole at p = n infinite.
    saturated = (penalty == 0) & (at.d1 > most * (1 - 1e-9))
    return at._replace(d1=np.where(saturated, most, at.d1))


def random_feature_risk(
    n: ArrayLike,
    p: ArrayLike,
    eigenvalues: ArrayLike,
    powers: ArrayLike,
    noise_var: float,
    ridge: Penalty = 0.0,
    ensemble: ArrayLike = 1,
    multiplicities: ArrayLike = 1,
    dim: ArrayLike | None = None,
) -> np.ndarray:
    """Asymptotic: the risk of p random features whose kernel has a known spectrum.

    `eigenvalues`, `powers` and `multiplicities` are vectors, with an entry for each group of equal
    modes; a power is that of the whole group. n, p, `ridge` and `ensemble` broadcast. `p=np.inf`
    gives kernel ridge regression, and `ridge="optimal"` the penalty that is best for a single fit.
    An infinite eigenvalue is an unpenalised mode, such as an intercept; count it in p too.
    Given the inputs' dimension `dim`, the risk is NaN where `near_gaussian` fails.

    >>> decay = np.arange(1, 401) ** -1.2
    >>> random_feature_risk(80, [40, 160], decay, decay, noise_var=0.25).round(3)
    array([3.52 , 2.729])
    """
    at = solve_spectrum(n, p, eigenvalues, powers, noise_var, ridge, multiplicities)
    return fit_at(n, p, at, ensemble, dim).risk


def solve_spectrum(
    n: ArrayLike,
    p: ArrayLike,
    eigenvalues: ArrayLike,
    powers: ArrayLike,
    noise_var: float,
    ridge: Penalty,
    multiplicities: ArrayLike,
) -> Shrinkage:
    """A fit's shrinkage, for the arguments of `random_feature_risk`."""
    values, powers, noise, counts = nonnegative(
        eigenvalues=eigenvalues, powers=powers, noise_var=noise_var, multiplicities=multiplicities
    )
    counts = np.broadcast_to(counts, values.shape)
    require(values.ndim == 1 and powers.shape == values.shape, "Give a power for each eigenvalue.")

    def shrinkage(level: np.ndarray) -> Shrinkage:
        kappa = np.exp(level)
        odds = np.minimum(values, 1e100) / kappa[..., None]
        lost = 1 / (1 + odds)
        learnt = odds * lost  # 1 − u, which subtraction would lose on tiny modes
        biases = lost @ powers + noise, lost**2 @ powers + noise
        return Shrinkage(kappa, learnt @ counts, learnt**2 @ counts, *biases)

    scale = np.log(np.where(np.isfinite(values), values, 0) @ counts + 1e-100)
    return _solve(shrinkage, (scale - 60, scale + 30), n, p, ridge)


def pool_shrinkage(gram: ArrayLike, targets: ArrayLike, intercept: bool = False) -> Shrinkage:
    """Estimate the shrinkage, over the whole range of κ, from a pool of N labelled samples.

    `gram` is the pool's (N, N) kernel matrix K, and `targets` is (N,) or (N, outputs). It takes
    one eigendecomposition. Let ê be the eigenvalues of K/N, û = κ̂/(ê + κ̂), q = mean û and
    v = mean û². A finite pool is itself a penalty, so κ = κ̂/q, d₁ = Σ(1 − û) and
    d₂ = d₁ − (q/v)Σû(1 − û). With r the pool's leave-one-out residuals at the penalty Nκ̂,
    B₁ = mean(y·r) and B₂ = (1 − d₂/N) mean‖r‖².
    """
    matrix, y = np.asarray(gram, dtype=np.float64), np.asarray(targets, dtype=np.float64)
    size = len(y)
    require(matrix.shape == (size, size), f"gram must be {size} × {size}, one row for each target.")
    y, trace = y.reshape(size, -1), max(matrix.trace(), 1e-100)
    if intercept:  # centre, and make the constant vector the top eigenvector
        means = matrix.mean(0)
        matrix = matrix - means - (means - means.mean() - 2 * trace / size)[:, None]
        y = y - y.mean(0)
    values, vectors = np.linalg.eigh(matrix)
    values = np.where(values > np.finfo(float).eps * size**0.5 * trace, values / size, 0)
    low, high = values[values > 0].min(initial=trace / size) / 1e3, 1e4 * trace / size
    levels = np.geomspace(low, high, int(_STEPS_PER_DECADE * np.log10(high / low)))
    if intercept:
        values[-1] = np.inf
    lost = levels / (values[:, None] + levels)  # (modes, levels)
    q, v = lost.mean(0), (lost**2).mean(0)
    d1 = (1 - lost).sum(0)
    d2 = d1 - q / v * (lost * (1 - lost)).sum(0)
    squares = vectors**2
    slack, b1, b2 = squares @ lost, np.zeros_like(levels), np.zeros_like(levels)
    for output, projected in zip(y.T, y.T @ vectors, strict=True):
        residuals = vectors @ (projected[:, None] * lost) / slack
        b1 += output @ residuals / size
        b2 += (residuals**2).mean(0) * (1 - d2 / size)
    spread = leverage_spread(squares, 1 - lost)
    return Shrinkage(levels / q, d1, np.clip(d2, 0, d1), np.maximum(b1, 0), b2, spread)


def pool_risk(
    n: ArrayLike,
    p: ArrayLike,
    pool: Shrinkage,
    ridge: Penalty = 0.0,
    ensemble: ArrayLike = 1,
    dim: ArrayLike | None = None,
) -> np.ndarray:
    """Asymptotic: `random_feature_risk` on real data, from the result of `pool_shrinkage`.

    The pool must be larger than the smaller of n and p. If it has an intercept, count that in p.

    >>> rng = np.random.default_rng(0)
    >>> inputs = rng.standard_normal((500, 20))
    >>> pool = pool_shrinkage(inputs @ inputs.T, rng.choice([-1, 1], 500))
    >>> round(float(pool_risk(40, np.inf, pool)))  # least squares on pure noise: 1/(1 − 20/40)
    2
    """
    return fit_at(n, p, solve_pool(n, p, pool, ridge), ensemble, dim).risk


def solve_pool(n: ArrayLike, p: ArrayLike, pool: Shrinkage, ridge: Penalty) -> Shrinkage:
    """A fit's shrinkage, for the arguments of `pool_risk`."""
    steps = np.arange(len(pool.kappa))
    logs = [np.log(np.maximum(column, 1e-300)) for column in pool[:-1]]

    def shrinkage(level: np.ndarray) -> Shrinkage:
        return Shrinkage(*(np.exp(np.interp(level, steps, column)) for column in logs))

    return _solve(shrinkage, (0, steps[-1]), n, p, ridge)
