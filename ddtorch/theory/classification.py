"""The test error of linear classifiers, for two classes and isotropic Gaussian features.

The label is the sign of a linear teacher. The model's p features carry the part `share` of the
teacher's variance; the rest is noise or missing features. Each training label is flipped with
probability `flip`, and no test label is. All results are asymptotic, and have no intercept.
"""

import numpy as np
from numpy.typing import ArrayLike

from ddtorch.settings import require
from ddtorch.theory.isotropic import ridge_risk
from ddtorch.theory.numbers import nonnegative, ratio

# A grid for z ~ N(0, 1) that is densest at 0, where the label changes.
_GRID = np.linspace(-1, 1, 96) * np.arcsinh(7 / 0.25)
_Z = 0.25 * np.sinh(_GRID)
_WEIGHTS = np.cosh(_GRID) * np.exp(-(_Z**2) / 2)
_WEIGHTS /= _WEIGHTS.sum()
_NUDGE = 1e-6
# Under this 2λ/p the grid cannot resolve a separable fit, whose error is then within 0.005 of
# the maximum-margin separator's.
_NEGLIGIBLE = 1e-8


def _checked(
    n: ArrayLike, p: ArrayLike, ridge: ArrayLike, share: ArrayLike, flip: ArrayLike
) -> list[np.ndarray]:
    arrays = nonnegative(n=n, p=p, ridge=ridge, share=share, flip=flip)
    require((arrays[3] <= 1).all(), "share must be at most 1.")
    require((arrays[4] <= 0.5).all(), "flip must be at most 0.5.")
    return list(np.broadcast_arrays(*arrays))


def _error(correlation: np.ndarray) -> np.ndarray:
    return np.asarray(np.arccos(np.minimum(correlation, 1)) / np.pi)


def _logistic_round(
    state: np.ndarray, law: np.ndarray, start: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """One pass through the fixed-point equations, and the h that it found at each z.

    `state` holds the logarithms of m̂V, q̂V² and V on its last axis, and `law` holds α, ℓ, the
    share and ε. Given `start`, the h of a state close by, one Newton step from there is enough.
    """
    from scipy.special import expit, ndtr

    along, across, v = np.moveaxis(np.exp(state), -1, 0)[..., None]
    alpha, penalty, share, flip = np.moveaxis(law, -1, 0)[..., None]
    q = share * along**2 + across
    v0 = (share * (1 - share) * along**2 + across) / q
    mu = share * along / np.sqrt(q * v0) * _Z
    density = flip + (1 - 2 * flip) * ndtr(mu)
    slope = (1 - 2 * flip) * np.exp(-(mu**2) / 2) / np.sqrt(2 * np.pi * v0)
    # From between the root and the inflection at 0, Newton's steps cannot overshoot.
    field = np.sqrt(q) * _Z
    h = np.clip(0, field, field + v) if start is None else start
    for _ in range(200 if start is None else 1):
        g = expit(-h)
        step = (field + v * g - h) / (1 + v * g * (1 - g))
        h = h + step
        if np.abs(step).max(initial=0) < 1e-7:
            break
    g = expit(-h)
    c = g * (1 - g)
    m_hat, q_hat, v_hat = (
        2 * alpha[..., 0] * (values @ _WEIGHTS)
        for values in (slope * g, density * g**2, density * c / (1 + v * c))
    )
    v = 1 / (penalty[..., 0] + v_hat)
    return np.log(np.stack([m_hat * v, q_hat * v**2, v], -1)), h


def _logistic_correlation(law: np.ndarray) -> np.ndarray:
    """m/√q for each row of `law`, by Newton's method on the fixed point; NaN if that fails."""
    state, open_ = np.zeros((len(law), 3)), np.arange(len(law))
    state[:, 2] = -np.log(law[:, 1] + law[:, 0] / 4)
    for iteration in range(100):
        here, own = state[open_], law[open_]
        image, h = _logistic_round(here, own, None)
        step = image - here
        if iteration >= 2:
            nudged = _logistic_round(here + _NUDGE * np.eye(3)[:, None], own, h)[0]
            jacobian = np.moveaxis(nudged - image, 0, 2) / _NUDGE
            step = (np.linalg.pinv(np.eye(3) - jacobian) @ step[..., None])[..., 0]
        length = np.abs(step).max(1)
        state[open_] += step / np.maximum(length / 1.5, 1)[:, None]
        if not len(open_ := open_[length > 1e-5]):
            break
    state[open_] = np.nan
    along, across, share = np.exp(state[:, 0]), np.exp(state[:, 1]), law[:, 2]
    return np.asarray(share * along / np.sqrt(share * along**2 + across))


def _widest_margin(
    alpha: np.ndarray, share: np.ndarray, flip: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The largest margin κ of a unit vector, and that vector's correlation with the teacher.

    At the angle θ from the part of the teacher that the features carry, the margins u = y·aᵀx
    can all be raised to κ just when α E[(κ − u)₊²] ≤ sin²θ. κ ≤ 0 means not separable.
    """
    from scipy.special import ndtr

    alpha, share, flip = (value[..., None, None] for value in (alpha, share, flip))
    low, high = np.zeros_like(alpha), np.full_like(alpha, np.pi / 2)
    for _ in range(5):  # each pass narrows the range of angles about the best one
        angle = low + (high - low) * (np.arange(1, 8)[:, None] / 8)
        correlation = np.sqrt(share) * np.cos(angle)
        mu = correlation / np.sqrt(1 - correlation**2) * _Z
        mass = 2 * alpha * _WEIGHTS * (flip + (1 - 2 * flip) * ndtr(mu))
        margin = np.broadcast_to(4 + alpha**-0.5, angle.shape)
        for _ in range(12):  # Newton's method from above, on a convex function
            short = np.maximum(margin - _Z, 0)
            size = np.sqrt((mass * short**2).sum(-1, keepdims=True))
            rise = (mass * short).sum(-1, keepdims=True)
            margin = margin - (size - np.sin(angle)) * size / rise
        best = np.take_along_axis(angle, margin.argmax(-2)[..., None], -2)
        low, high = best - (high - low) / 8, best + (high - low) / 8
    return margin.max((-2, -1)), (np.sqrt(share) * np.cos(best))[..., 0, 0]


def max_margin(
    n: ArrayLike, p: ArrayLike, share: ArrayLike = 1.0, flip: ArrayLike = 0.0
) -> np.ndarray:
    """Asymptotic: the largest min y·aᵀx over unit vectors x; 0 if the classes are not separable.

    See Montanari, Ruan, Sohn and Yan (2019), "The generalization error of max-margin linear
    classifiers". Random labels are separable from p = n/2 on, as Cover (1965) found:

    >>> (max_margin(1000, [490, 510], flip=0.5) > 0).tolist()
    [False, True]
    """
    n, p, _, share, flip = _checked(n, p, 0, share, flip)
    return np.asarray(np.maximum(_widest_margin(n / p, share, flip)[0], 0))


def logistic_error(
    n: ArrayLike, p: ArrayLike, ridge: ArrayLike, share: ArrayLike = 1.0, flip: ArrayLike = 0.0
) -> np.ndarray:
    """Asymptotic: the test error of the x that minimises Σ log(1 + exp(−y·aᵀx)) + λ‖x‖².

    It is arccos(m/√q)/π, where m and q solve the equations of Aubin, Krzakala, Lu and Zdeborová
    (2020), "Generalization error in high-dimensional perceptrons". Separable data has no minimiser
    at λ = 0, and the error is then that of the maximum-margin separator.

    >>> logistic_error(400, [50, 200, 600], ridge=0.05, flip=0.1).round(3)
    array([0.137, 0.297, 0.353])
    """
    n, p, ridge, share, flip = _checked(n, p, ridge, share, flip)
    laws = np.stack([n / p, 2 * np.minimum(ridge / p, 1e30), share, flip], -1).reshape(-1, 4)
    laws, places = np.unique(laws, axis=0, return_inverse=True)
    correlation, smooth = np.zeros(len(laws)), (laws[:, 2] > 0) & (laws[:, 3] < 0.5)
    if (free := smooth & (laws[:, 1] < _NEGLIGIBLE)).any():
        margin, correlation[free] = _widest_margin(*laws[free][:, [0, 2, 3]].T)
        smooth[free] = margin <= 0
    if smooth.any():
        correlation[smooth] = _logistic_correlation(laws[smooth])
    return _error(correlation)[places].reshape(n.shape)


def least_squares_error(
    n: ArrayLike, p: ArrayLike, ridge: ArrayLike, share: ArrayLike = 1.0, flip: ArrayLike = 0.0
) -> np.ndarray:
    """Asymptotic: the test error of ridge regression on the labels ±1, or on one-hot targets.

    The labels act as a linear signal of power r = (2/π)(1 − 2ε)² share in noise of variance
    1 − r, so `ridge_risk` gives the fit's length and its overlap with the teacher.

    >>> least_squares_error(400, [50, 400, 800], ridge=0).round(3)
    array([0.089, 0.5  , 0.339])
    """
    n, p, ridge, share, flip = _checked(n, p, ridge, share, flip)
    power = 2 / np.pi * (1 - 2 * flip) ** 2 * share
    unit = ridge_risk(n, p, ridge, 1, 0, 1)
    # The bias is u²(1 + variance), where the fit keeps the part 1 − u of the signal on average.
    with np.errstate(invalid="ignore"):
        kept = 1 - np.sqrt(unit.bias / (1 + unit.variance))
        squared_length = power * kept**2 + unit.variance * (1 - power + power * (1 - kept) ** 2)
        correlation = ratio(kept * np.sqrt(power * share), np.sqrt(squared_length))
    return _error(np.where(np.isfinite(unit.variance), correlation, 0))
