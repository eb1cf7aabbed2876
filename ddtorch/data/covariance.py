"""Covariance matrices: checking users' own, and building the named families."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ddtorch.settings import Array, require
from ddtorch.theory.covariance import normal_quadrature

MAX_DIM = 20_000
ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda g: np.maximum(g, 0),
    "abs": np.abs,
    "tanh": np.tanh,
}


@lru_cache(maxsize=8)
def check_covariance(key: str, given: float | Array, size: int) -> None:
    """Refuse all but a variance, `size` variances, or a symmetric PSD `size` × `size` matrix."""
    if not isinstance(given, Array):
        return
    values = given.values
    require(
        values.shape in ((size,), (size, size)),
        f"{key} has shape {values.shape}; it must be a number, {size} variances or a "
        f"{size} × {size} matrix.",
    )
    if values.ndim == 1:
        require(values.min() >= 0, f"{key} has the negative variance {values.min():g}.")
        return
    scale = np.abs(values).max()
    row, column = np.unravel_index(np.abs(values - values.T).argmax(), values.shape)
    require(
        abs(values[row, column] - values[column, row]) <= 1e-10 * scale,
        f"{key} is not symmetric: entries ({row}, {column}) and ({column}, {row}) differ.",
    )
    smallest = np.linalg.eigvalsh(values)[0]
    require(
        smallest >= -1e-10 * scale * size,
        f"{key} is not positive semi-definite: it has the eigenvalue {smallest:g}.",
    )


def lower_root(covariance: np.ndarray) -> np.ndarray:
    """Lower-triangular L with L Lᵀ = Σ; a column is zero where its input adds nothing new."""
    size = len(covariance)
    floors = 1e-13 * size * covariance.diagonal()
    try:
        root = np.linalg.cholesky(covariance)
        if (root.diagonal() ** 2 > floors).all():
            return root
    except np.linalg.LinAlgError:
        pass
    root = np.zeros((size, size))
    for j in range(size):
        column = covariance[j:, j] - root[j:, :j] @ root[j, :j]
        if column[0] > floors[j]:
            root[j:, j] = column / np.sqrt(column[0])
    return root


@lru_cache(maxsize=4)
def given_root(given: float | Array, size: int) -> np.ndarray:
    """`lower_root` of a variance, a vector of variances or a matrix."""
    values = given.values if isinstance(given, Array) else np.full(size, given)
    return lower_root(values) if values.ndim == 2 else np.diag(np.sqrt(values))


def moments(activation: str) -> tuple[float, float]:
    """The mean and standard deviation of φ(g) for g ~ N(0, 1)."""
    if activation == "tanh":
        points, weights = normal_quadrature()
        return 0.0, float(np.sqrt(weights @ np.tanh(points) ** 2))
    share = 0.5 if activation == "relu" else 1.0
    mean = share * np.sqrt(2 / np.pi)
    return float(mean), float(np.sqrt(share - mean**2))


def arc_cosine(cosines: np.ndarray, activation: str) -> np.ndarray:
    """E[φ(g)φ(g′)] for standard normals of correlation `cosines`, for relu or abs."""
    cosines = np.clip(cosines, -1, 1)
    absolute = 2 / np.pi * (np.sqrt(1 - cosines**2) + cosines * np.arcsin(cosines))
    return np.asarray(absolute if activation == "abs" else (absolute + cosines) / 4)


def activated_covariance(cosines: np.ndarray, activation: str) -> np.ndarray:
    """The exact covariance of standardised φ(Wz), given W Wᵀ."""
    mean, deviation = moments(activation)
    if activation != "tanh":
        return (arc_cosine(cosines, activation) - mean**2) / deviation**2
    # Mehler's formula: Σ_j a_j² ρ^j, with a_j the coefficients in normalised Hermite polynomials.
    points, weights = normal_quadrature()
    previous, current, squared = np.zeros_like(points), np.ones_like(points), []
    for degree in range(40):
        squared.append((weights @ (np.tanh(points) * current)) ** 2)
        following = (points * current - np.sqrt(degree) * previous) / np.sqrt(degree + 1)
        previous, current = current, following
    return np.asarray(np.polynomial.polynomial.polyval(cosines, squared) / sum(squared))
