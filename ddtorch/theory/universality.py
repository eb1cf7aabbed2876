"""When nonlinear features of a few inputs may be treated as Gaussian, as the formulas do."""

import numpy as np
from numpy.typing import ArrayLike

from ddtorch.theory.numbers import ratio


def near_gaussian(dim: ArrayLike, n: ArrayLike, p: ArrayLike, learnt: ArrayLike) -> np.ndarray:
    """Whether the formulas hold for a fit of p nonlinear features of `dim` inputs, on n samples.

    `learnt` is d₁, the number of modes that it learns: min(n, p) without a penalty. The later modes
    are polynomials of high degree, whose heavy tails can make the risk thousands of times the
    Gaussian one. So either the fit must stop short of them, d₁ ≤ dim³/25, or the penalty must be
    what limits it, (1 − d₁/n)(1 − d₁/p) ≥ 1/4. Both constants come from simulations.

    >>> near_gaussian(5, n=100, p=200, learnt=[100, 20]).tolist()
    [False, True]
    """
    penalised = (1 - ratio(learnt, n)) * (1 - ratio(learnt, p)) >= 1 / 4
    return np.asarray(penalised | (np.asarray(learnt) <= np.asarray(dim, float) ** 3 / 25))
