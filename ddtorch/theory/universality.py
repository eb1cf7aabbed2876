"""When features may be treated as Gaussian, as the formulas do.

That fails when a few samples have directions to themselves. A fit then errs hugely on such a
sample, and the risk can be thousands of times the Gaussian one. A pool of samples shows them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ddtorch.theory.numbers import ratio

_LEAST_SLACK = 1e-6  # 1 − h is rounding below this


class Fit(NamedTuple):
    """A formula's risk, with what it takes to judge whether the formula holds."""

    risk: np.ndarray
    learnt: np.ndarray  # d₁, the number of modes that the fit learns
    load: np.ndarray  # the risk is proportional to 1/(1 − load)


def leverage_spread(squares: np.ndarray, learnt: np.ndarray) -> np.ndarray:
    """How unevenly a fit's variance falls on the samples of a pool.

    `squares` is U², (samples, modes), for the left singular vectors U of the pool's features.
    `learnt` is (modes, fits): the share f = e/(e + κ) that each fit learns of each mode. With
    h = U²f, unit noise in the other labels gives a sample's prediction the variance
    v = (U²f² − h²)/(1 − h)². The result is std(v)/mean(v), for each fit.

    >>> rows = np.random.default_rng(0).standard_normal((1000, 50))
    >>> for features in (rows, np.exp(rows)):
    ...     squares = np.linalg.svd(features, full_matrices=False).U ** 2
    ...     print(leverage_spread(squares, np.ones((50, 1))).round(1))
    [0.2]
    [1.6]
    """
    leverages = squares @ learnt
    scatter = np.maximum(squares @ learnt**2 - leverages**2, 0)
    variances = scatter / np.maximum(1 - leverages, _LEAST_SLACK) ** 2
    return ratio(variances.std(-2), variances.mean(-2))


def is_even(spread: ArrayLike, load: ArrayLike) -> np.ndarray:
    """Whether the formulas hold for a fit with this `leverage_spread`, whose risk is proportional
    to 1/(1 − load): spread · min(load, 1/3) < 1/8.

    Both constants come from simulations. The first lets even features keep their line through
    the peak, where the load is 1.

    >>> is_even([0.2, 1.1, 1.1], load=[1, 1, 0.05]).tolist()
    [True, False, True]
    """
    return np.asarray(np.asarray(spread) * np.minimum(load, 1 / 3) < 1 / 8)


def feature_spreads(features: np.ndarray, intercept: bool) -> tuple[np.ndarray, np.ndarray]:
    """Rising shares d₁/p of the modes learnt, and the `leverage_spread` at each.

    `features` is (draws, samples, p), and the spread is the root mean square over the draws. The
    formulas treat random features as they treat samples. So the spread is also taken over the
    features, where units that are rarely on show, and the larger of the two counts.
    """
    features = features - intercept * features.mean(1, keepdims=True)
    values, vectors = np.linalg.eigh(features.mT @ features)
    top = max(values.max(), 1e-100)
    floor = np.finfo(float).eps * values.shape[1] * top
    values = np.where(values > floor, values, 0)[..., None]
    squares = (features @ vectors) ** 2 / np.where(values > 0, values, np.inf).mT
    least = values[values > 0].min(initial=top)
    learnt = values / (values + np.geomspace(10 * top, least / 100, 40))
    spreads = np.array([leverage_spread(side, learnt) for side in (squares, vectors**2)])
    return learnt.mean((0, 1)), np.sqrt((spreads**2).mean(1)).max(0)


def near_gaussian(dim: ArrayLike, n: ArrayLike, p: ArrayLike, learnt: ArrayLike) -> np.ndarray:
    """Whether the formulas can hold for p nonlinear features of `dim` Gaussian inputs.

    `learnt` is d₁, the number of modes that a fit on n samples learns: min(n, p) without a penalty.
    The later modes are polynomials of high degree, with heavy tails. So either the fit must stop
    short of them, d₁ ≤ dim³/25, or the penalty must be what limits it,
    (1 − d₁/n)(1 − d₁/p) ≥ 1/4. Both constants come from simulations.

    >>> near_gaussian(5, n=100, p=200, learnt=[100, 20]).tolist()
    [False, True]
    """
    penalised = (1 - ratio(learnt, n)) * (1 - ratio(learnt, p)) >= 1 / 4
    return np.asarray(penalised | (np.asarray(learnt) <= np.asarray(dim, float) ** 3 / 25))
