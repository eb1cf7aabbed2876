"""Kernels: the inner products of infinitely many features.

Each depends on two inputs only through their lengths and their inner product, which is what
lets `ddtorch.theory.kernel_modes` find its spectrum on Gaussian inputs.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np

from ddtorch import theory
from ddtorch.lazy import torch

KERNELS = ("gaussian", "laplace", "relu", "ntk")
# A square root or an arc cosine would blow up rounding at this level to 1e-7, so that a sample
# no longer matched its own copy.
_ROUNDING = 1e-14
_BLOCK = 2**18  # entries worked on at once, which then stay in the cache


@dataclass(frozen=True)
class KernelFunction:
    """k(z, z′). Call it on inputs of shape (…, rows, d) and (…, columns, d) to get the
    (…, rows, columns) matrix. A subclass gives `of_products`."""

    shift_invariant: ClassVar[bool] = False

    def of_products(
        self, left: torch.Tensor, right: torch.Tensor, products: torch.Tensor
    ) -> torch.Tensor:
        """k from ‖z‖², ‖z′‖² and zᵀz′. The first two broadcast; `products` may be overwritten."""
        raise NotImplementedError

    def tail_dimension(self, dim: int) -> int:
        """The dimension by which `theory.near_gaussian` should judge it, on N(0, I) inputs."""
        return dim

    def profile(self, left: np.ndarray, right: np.ndarray, products: np.ndarray) -> np.ndarray:
        """`of_products` for NumPy arrays."""
        return self.of_products(*map(torch.tensor, (left, right, products))).numpy()

    def __call__(self, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        if self.shift_invariant:  # far from the origin, the distances would cancel away
            centre = right.mean(-2, keepdim=True)
            left, right = left - centre, right - centre
        matrix = left @ right.mT
        rows, columns = left.square().sum(-1)[..., None], right.square().sum(-1)[..., None, :]
        step = max(1, _BLOCK // max(matrix[..., :1, :].numel(), 1))
        for low in range(0, matrix.shape[-2], step):
            block = matrix[..., low : low + step, :]
            block.copy_(self.of_products(rows[..., low : low + step, :], columns, block))
        return matrix


def _squared_distances(
    left: torch.Tensor, right: torch.Tensor, products: torch.Tensor
) -> torch.Tensor:
    squared = products.mul_(-2).add_(left).add_(right)
    return squared.masked_fill_(squared < 2 * _ROUNDING * left, 0)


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
class GaussianKernel(KernelFunction):
    """exp(−‖z − z′‖²/(2 bandwidth²)), the limit of random Fourier features.

    >>> points = torch.tensor([[0.0], [1.0]])
    >>> GaussianKernel(0.5**0.5)(points, points)[0]
    tensor([1.0000, 0.3679])
    """

    shift_invariant: ClassVar[bool] = True
    bandwidth: float

    def tail_dimension(self, dim: int) -> int:
        """A wide kernel is nearly a polynomial, whose tails are as heavy as in a third as many."""
        return dim if self.bandwidth <= math.sqrt(2 * dim) else dim // 3

    def of_products(
        self, left: torch.Tensor, right: torch.Tensor, products: torch.Tensor
    ) -> torch.Tensor:
        squared = _squared_distances(left, right, products)
        # The floor keeps out subnormal numbers, which slow every later product.
        return squared.div_(self.bandwidth).div_(-2 * self.bandwidth).clamp_(min=-200).exp_()


@dataclass(frozen=True)
class LaplaceKernel(KernelFunction):
    """exp(−‖z − z′‖/bandwidth), with the Euclidean distance.

    >>> points = torch.tensor([[0.0, 0.0], [3.0, 4.0]])
    >>> LaplaceKernel(5.0)(points, points)[0]
    tensor([1.0000, 0.3679])
    """

    shift_invariant: ClassVar[bool] = True
    bandwidth: float

    def of_products(
        self, left: torch.Tensor, right: torch.Tensor, products: torch.Tensor
    ) -> torch.Tensor:
        squared = _squared_distances(left, right, products)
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
