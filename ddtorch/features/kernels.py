"""Kernels: the inner products of infinitely many features.

Each depends on two inputs only through their lengths and their inner product, which is what
lets `ddtorch.theory.kernel_modes` find its spectrum on Gaussian inputs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ddtorch import theory
from ddtorch.lazy import torch

KERNELS = ("gaussian", "laplace", "relu", "ntk")
# A square root or an arc cosine would blow up rounding at this level to 1e-7, so that a sample
# no longer matched its own copy.
_ROUNDING = 1e-14
_BLOCK = 2**18  # entries worked on at once, which then stay in the cache
_LOSS = 64  # the factor by which cancelling may magnify rounding before a pair is measured directly
_CENTRE_ROWS = 16  # whose median is the point from which distances are expanded


@dataclass(frozen=True)
class KernelFunction:
    """k(z, z′). Call it on inputs of shape (…, rows, d) and (…, columns, d) to get the
    (…, rows, columns) matrix. A subclass gives `of_products`."""

    def of_products(
        self, left: torch.Tensor, right: torch.Tensor, products: torch.Tensor
    ) -> torch.Tensor:
        """k from ‖z‖², ‖z′‖² and zᵀz′. The first two broadcast; `products` may be overwritten."""
        raise NotImplementedError

    def profile(self, left: np.ndarray, right: np.ndarray, products: np.ndarray) -> np.ndarray:
        """`of_products` for NumPy arrays."""
        return self.of_products(*map(torch.tensor, (left, right, products))).numpy()

    def __call__(self, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        matrix = left @ right.mT
        rows, columns = left.square().sum(-1)[..., None], right.square().sum(-1)[..., None, :]
        for some in _row_blocks(matrix):
            block = matrix[..., some, :]
            block.copy_(self.of_products(rows[..., some, :], columns, block))
        return matrix


def _row_blocks(matrix: torch.Tensor) -> Iterator[slice]:
    step = max(1, _BLOCK // max(matrix[..., :1, :].numel(), 1))
    return (slice(low, low + step) for low in range(0, matrix.shape[-2], step))


def _measure_pairs(
    squared: torch.Tensor, chosen: torch.Tensor, left: torch.Tensor, right: torch.Tensor
) -> None:
    """Overwrite the chosen entries of `squared` with ‖z − z′‖², from the differences themselves."""
    left, right = (each.expand(*squared.shape[:-2], -1, -1) for each in (left, right))
    for pairs in chosen.nonzero().split(max(1, _BLOCK // left.shape[-1])):
        *batch, row, column = pairs.unbind(1)
        differences = left[(*batch, row)] - right[(*batch, column)]
        squared[(*batch, row, column)] = differences.square().sum(-1).to(squared)


@dataclass(frozen=True)
class DistanceKernel(KernelFunction):
    """A function of ‖z − z′‖/bandwidth. A subclass gives `of_squares` and `cancels_under`.

    Distances come from one matrix product, as ‖z‖² + ‖z′‖² − 2zᵀz′ about a central point. That
    cancels for neighbours that are far from the point, so those pairs are measured directly.
    """

    bandwidth: float

    def of_squares(self, squared: torch.Tensor) -> torch.Tensor:
        """k from ‖z − z′‖², which may be overwritten."""
        raise NotImplementedError

    def cancels_under(self, lengths: torch.Tensor) -> torch.Tensor:
        """The ‖z − z′‖² under which the rounding of these ‖z‖² would show in k."""
        raise NotImplementedError

    def of_products(
        self, left: torch.Tensor, right: torch.Tensor, products: torch.Tensor
    ) -> torch.Tensor:
        squared = products.mul_(-2).add_(left).add_(right)
        return self.of_squares(squared.masked_fill_(squared < 2 * _ROUNDING * left, 0))

    def __call__(self, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        # Unlike a mean, a median stays among the rows when one of them is far away.
        spaced = right[..., :: max(1, right.shape[-2] // _CENTRE_ROWS), :]
        centre = spaced.sort(-2).values[..., spaced.shape[-2] // 2, None, :]
        near_left, near_right = left - centre, right - centre
        matrix = near_left @ near_right.mT
        rows = near_left.square().sum(-1)[..., None]
        columns = near_right.square().sum(-1)[..., None, :]
        limits = self.cancels_under(rows).maximum(torch.finfo(rows.dtype).eps ** 0.5 * rows)
        for some in _row_blocks(matrix):
            squared = matrix[..., some, :].mul_(-2).add_(rows[..., some, :]).add_(columns)
            _measure_pairs(squared, squared < limits[..., some, :], left[..., some, :], right)
            squared.copy_(self.of_squares(squared))
        return matrix


def _angles(
    left: torch.Tensor, right: torch.Tensor, products: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """(π − θ)/π and ‖z‖‖z′‖ sin θ/π, for the angle θ between the inputs."""
    lengths = left.sqrt() * right.sqrt()
    cosines = (products / lengths).nan_to_num_(-1.0)  # a zero input switches no unit on
    cosines = torch.where(cosines.abs() > 1 - _ROUNDING, cosines.sign(), cosines)
    sines = (1 - cosines.square()).sqrt_()
    return cosines.neg_().acos_().div_(math.pi), sines.mul_(lengths).div_(math.pi)


@dataclass(frozen=True)
class GaussianKernel(DistanceKernel):
    """exp(−‖z − z′‖²/(2 bandwidth²)), the limit of random Fourier features.

    >>> points = torch.tensor([[0.0], [1.0]])
    >>> GaussianKernel(0.5**0.5)(points, points)[0]
    tensor([1.0000, 0.3679])
    """

    def cancels_under(self, lengths: torch.Tensor) -> torch.Tensor:
        return lengths / _LOSS * (lengths.sqrt() > math.sqrt(_LOSS) * self.bandwidth)

    def of_squares(self, squared: torch.Tensor) -> torch.Tensor:
        # The floor keeps out subnormal numbers, which slow every later product.
        return squared.div_(self.bandwidth).div_(-2 * self.bandwidth).clamp_(min=-200).exp_()


@dataclass(frozen=True)
class LaplaceKernel(DistanceKernel):
    """exp(−‖z − z′‖/bandwidth), with the Euclidean distance.

    >>> points = torch.tensor([[0.0, 0.0], [3.0, 4.0]])
    >>> LaplaceKernel(5.0)(points, points)[0]
    tensor([1.0000, 0.3679])
    """

    def cancels_under(self, lengths: torch.Tensor) -> torch.Tensor:
        """The square root divides that rounding by the distance."""
        return (lengths / (_LOSS * self.bandwidth)).square().minimum(lengths / _LOSS)

    def of_squares(self, squared: torch.Tensor) -> torch.Tensor:
        return squared.sqrt_().div_(-self.bandwidth).clamp_(min=-200).exp_()


@dataclass(frozen=True)
class ReLUKernel(KernelFunction):
    """E[φ(wᵀz)φ(wᵀz′)] for w ~ N(0, variance · I): the arc-cosine kernel of Cho and Saul (2009),
    variance · ‖z‖‖z′‖(sin θ + (π − θ)cos θ)/(2π). φ is ReLU, or with `absolute` it is |·|.

    Directions on the unit sphere of d dimensions give the same kernel, with variance 1/d. A
    `constant` is one more entry of every input, which gives the units a bias.

    >>> ReLUKernel(2.0)(torch.eye(2), torch.eye(2))[0]
    tensor([1.0000, 0.3183])
    """

    variance: float
    absolute: bool = False
    constant: float = 0.0

    def of_products(
        self, left: torch.Tensor, right: torch.Tensor, products: torch.Tensor
    ) -> torch.Tensor:
        if extra := self.constant**2:
            left, right, products = left + extra, right + extra, products.add_(extra)
        overlap, across = _angles(left, right, products)
        twice = across.addcmul_(overlap, products)
        # |g| = 2 relu(g) − g
        return (2 * twice - products if self.absolute else twice / 2).mul_(self.variance)


@dataclass(frozen=True)
class TangentKernel(KernelFunction):
    """The neural tangent kernel (Jacot, Gabriel and Hongler, 2018) of the two-layer ReLU net
    v·relu(Wz + b) + c at infinite width, with Glorot weights and zero biases:

        (zᵀz′ + 1)(π − θ)/π + ‖z‖‖z′‖(sin θ + (π − θ)cos θ)/π + 1.

    The three terms come from W and b, from v, and from c.

    >>> TangentKernel()(torch.eye(2), torch.eye(2))[0]
    tensor([4.0000, 1.8183])
    """

    def of_products(
        self, left: torch.Tensor, right: torch.Tensor, products: torch.Tensor
    ) -> torch.Tensor:
        overlap, across = _angles(left, right, products)
        return across.addcmul_(overlap, products.mul_(2).add_(1)).add_(1)


def named_kernel(
    name: str, inputs: int, bandwidth: float | None = None, bias: float = 0.0
) -> KernelFunction:
    """One of `KERNELS`, or "abs", for inputs of this dimension. The first two take a bandwidth,
    and "relu" and "abs" a bias: the constant that their features append to each input."""
    if name in ("gaussian", "laplace"):
        assert bandwidth is not None
        return GaussianKernel(bandwidth) if name == "gaussian" else LaplaceKernel(bandwidth)
    if name == "ntk":
        return TangentKernel()
    return ReLUKernel(1 / (inputs + bool(bias)), name == "abs", bias)


@lru_cache(maxsize=16)
def isotropic_modes(kernel: KernelFunction, dim: int, intercept: bool) -> theory.Modes:
    """The kernel's spectrum on standard normal inputs."""
    return theory.kernel_modes(kernel.profile, dim, intercept)


@dataclass(frozen=True)
class Limit:
    """The kernel machine that a model is, or tends to, on one problem.

    It fits y − `shift` with `gain` times the kernel of the inputs less `origin`. A gain is the
    same as dividing the penalty by it, so `between` leaves it out.
    """

    kernel: KernelFunction
    origin: torch.Tensor | None = None
    shift: torch.Tensor | float = 0.0
    gain: float = 1.0

    def between(self, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        """(…, rows, columns), for inputs of shape (…, rows, d) and (…, columns, d)."""
        if self.origin is not None:
            left, right = left - self.origin, right - self.origin
        return self.kernel(left, right)
