"""The spectrum of a rotation-invariant kernel on standard normal inputs of dimension d.

Each eigenfunction is a function of the radius ‖z‖ times a spherical harmonic of some degree l,
and shares its eigenvalue with the other harmonics of that degree (the Funk–Hecke formula). A
linear target lies in degree 1. The integrals over radius and angle are Gaussian quadratures.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ddtorch.settings import require

_RADII, _ANGLES = 12, 48
_DEGREES = 24
_COUNTLESS = 1e9  # modes of one degree; so many act together as a plain penalty


class Modes(NamedTuple):
    """Groups of equal modes, and the share of a linear target's power that lies in each.

    The shares sum to 1. What the kernel cannot learn lies in a group whose eigenvalue is 0.

    >>> modes = activation_modes(np.tanh, dim=40)
    >>> int(modes.multiplicities[modes.shares.argmax()])  # one linear mode for each input
    40
    """

    eigenvalues: np.ndarray
    multiplicities: np.ndarray
    shares: np.ndarray


def _quadrature(diagonal: np.ndarray, beside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Golub and Welsch's rule: the nodes, and √weight times each orthonormal polynomial there."""
    nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside, -1))
    return nodes, vectors * np.where(vectors[0] < 0, -1, 1)


def _radii(dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes for ‖z‖, and the roots of their weights: ‖z‖²/2 has a gamma law."""
    k = np.arange(_RADII)
    halves, vectors = _quadrature(2 * k + dim / 2, np.sqrt(k * (k + dim / 2 - 1))[1:])
    return np.sqrt(2 * halves), vectors[0]


def _angles(dim: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes for the cosine between two inputs, the (nodes, degrees) weights that give a function's
    eigenvalue in each degree, and each degree's number of harmonics."""
    require(dim >= 3, f"dim={dim} must be at least 3.")
    k = np.arange(1, _ANGLES)
    beside = np.sqrt(k * (k + dim - 3) / ((2 * k + dim - 2.0) * (2 * k + dim - 4.0)))
    cosines, vectors = _quadrature(np.zeros(_ANGLES), beside)
    sizes = [math.comb(dim + k - 1, k) - math.comb(dim + k - 3, dim - 1) for k in range(_DEGREES)]
    counts = np.array([size for size in sizes if size < _COUNTLESS], dtype=np.float64)
    return cosines, (vectors[0] * vectors[: len(counts)]).T / np.sqrt(counts), counts


def _modes(
    blocks: np.ndarray, counts: np.ndarray, diagonal: np.ndarray, dim: int, intercept: bool
) -> Modes:
    """From each degree's kernel between radii, (degrees, radii, radii), and k(z, z) at each."""
    radii, roots = _radii(dim)
    blocks = blocks * np.outer(roots, roots)
    trace = diagonal @ roots**2
    rest = max(trace - np.trace(blocks, axis1=1, axis2=2) @ counts, 0)
    if intercept:
        centring = np.eye(_RADII) - np.outer(roots, roots)
        blocks[0] = centring @ blocks[0] @ centring
    values, vectors = np.linalg.eigh(blocks)
    shares = np.zeros_like(values)
    shares[1] = (radii * roots @ vectors[1]) ** 2 / dim
    repeats = np.broadcast_to(counts[:, None], values.shape)
    kept = values * np.sqrt(repeats) > 1e-14 * trace  # the others are rounding
    return Modes(
        np.r_[values[kept], rest / _COUNTLESS, 0, [np.inf] * intercept],
        np.r_[repeats[kept], _COUNTLESS, 1, [1] * intercept],
        np.r_[shares[kept], 0, shares[~kept].sum(), [0] * intercept],
    )


def kernel_modes(
    kernel: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    dim: int,
    intercept: bool = False,
) -> Modes:
    """The modes of `kernel(‖z‖², ‖z′‖², zᵀz′)`, a function that broadcasts.

    With `intercept`, the constant function is a mode of infinite eigenvalue.

    >>> linear = kernel_modes(lambda left, right, product: product, dim=30)
    >>> float(linear.eigenvalues[0].round(6)), int(linear.multiplicities[0])
    (1.0, 30)
    """
    (cosines, weights, counts), (radii, _) = _angles(dim), _radii(dim)
    left, right = radii[:, None, None], radii[None, :, None]
    blocks = np.moveaxis(kernel(left**2, right**2, left * right * cosines) @ weights, 2, 0)
    return _modes(blocks, counts, kernel(radii**2, radii**2, radii**2), dim, intercept)


def activation_modes(
    activation: Callable[[np.ndarray], np.ndarray], dim: int, intercept: bool = False
) -> Modes:
    """The modes of the features φ(wᵀz), with w uniform on the unit sphere, for a smooth φ.

    In many dimensions they tend to those of Mei and Montanari (2022): the power of degree l in
    φ's Hermite expansion, spread evenly over that degree's modes.
    """
    (cosines, weights, counts), (radii, _) = _angles(dim), _radii(dim)
    values = activation(radii[:, None] * cosines)
    profiles = (values @ weights).T  # (degrees, radii)
    blocks = profiles[:, :, None] * profiles[:, None]
    return _modes(blocks, counts, values**2 @ weights[:, 0], dim, intercept)
