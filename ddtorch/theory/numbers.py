"""Arithmetic in which an infinite risk is `inf`, and 0 · ∞ is 0."""

import numpy as np
from numpy.typing import ArrayLike

from ddtorch.settings import require


def nonnegative(**named: ArrayLike) -> list[np.ndarray]:
    arrays = [np.asarray(value, dtype=np.float64) for value in named.values()]
    for name, array in zip(named, arrays, strict=True):
        require((array >= 0).all(), f"{name} must be at least 0.")
    return arrays


def ratio(top: ArrayLike, bottom: ArrayLike) -> np.ndarray:
    """top / bottom; where bottom ≤ 0 it is infinite, unless top is 0."""
    top, bottom = np.asarray(top), np.asarray(bottom)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(top == 0, 0.0, np.where(bottom > 0, top / bottom, np.inf))
