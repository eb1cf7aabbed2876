"""Many repetitions of one linear step, by whichever route is cheapest by then."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from ddtorch.lazy import torch
from ddtorch.linalg.columns import product
from ddtorch.linalg.spectrum import repeated_steps
from ddtorch.linalg.system import apply

Times = Callable[["torch.Tensor"], "torch.Tensor"]  # H v, for (trials, size, outputs) v
_CALL = 2**15  # one torch call takes as long as reading this many entries
_LONGEST_SERIES = 2**13  # steps; a series loses about as many times the rounding error
_TERMS_AT_ONCE = 32


def _degree(count: int, top: float) -> int:
    """Past this degree, the Chebyshev coefficients of (1 − h)^count on [0, top] are rounding."""
    return math.ceil(math.sqrt(36 * count * top)) + 12


def products_needed(count: int, top: float) -> int:
    """The products with H that `sums_by_products` takes, if no eigenvalue is above `top`."""
    has_series = 0 < top <= 2 and count <= _LONGEST_SERIES
    return max(0, min(count - 1, _degree(count, top)) if has_series else count - 1)


def product_cost(trials: int, size: int, outputs: int) -> float:
    """Of one product with a (size, size) matrix in each trial, in entries read."""
    return size**2 * max(1, outputs / 2) + 2 * _CALL / trials


def eigenvector_cost(size: int) -> float:
    return size**2 * (size / 2 + 400)


def _by_steps(times: Times, start: torch.Tensor, counts: Sequence[int]) -> torch.Tensor:
    total, sums, taken = start.clone(), [], 1
    for count in counts:
        for _ in range(taken, count):
            total.sub_(times(total)).add_(start)
        sums.append(total * min(count, 1))
        taken = max(taken, count)
    return torch.stack(sums, 2)


def _by_series(
    times: Times, start: torch.Tensor, counts: Sequence[int], top: float
) -> torch.Tensor:
    """The sum is a polynomial in H. In Chebyshev's basis, all but its first terms vanish."""
    terms = _degree(counts[-1], top) + 1
    orders = torch.arange(terms, dtype=start.dtype, device=start.device)
    angles = (orders + 0.5) * (math.pi / terms)
    rates = top * (angles / 2).sin().square()  # where 1 − 2h/top is cos(angle)
    values = repeated_steps(rates[:, None], start.new_tensor(counts))
    coefficients = (orders[:, None] * angles).cos() @ values * (2 / terms)
    coefficients[0] /= 2
    sums = start.new_zeros(len(counts), start.numel())
    # T₍ₖ₊₁₎ = 2(1 − 2H/top)Tₖ − T₍ₖ₋₁₎, in terms of the difference, which rounds less.
    term, difference, waiting = start, times(start) * (2 / top), []
    for order in range(terms):
        if order:
            term = term - difference
            difference = difference.add(times(term), alpha=4 / top)
        waiting.append(term.flatten())
        if len(waiting) == _TERMS_AT_ONCE or order == terms - 1:
            sums.addmm_(coefficients[order + 1 - len(waiting) : order + 1].T, torch.stack(waiting))
            waiting = []
    return sums.unflatten(1, start.shape).permute(1, 2, 0, 3)


def sums_by_products(
    times: Times, start: torch.Tensor, counts: Sequence[int], top: float
) -> torch.Tensor:
    """Σ_{i<count} (I − H)^i v for each of the ascending `counts`, from products with H alone.

    H is symmetric, with eigenvalues from 0 to `top`. v is `start`, (trials, size, outputs), and
    the result is (trials, size, counts, outputs). It takes about 6√count products.

    >>> ones = torch.ones(1, 1, 1, dtype=torch.float64)
    >>> sums_by_products(lambda v: v / 4, ones, [1, 2, 500], top=1).flatten().numpy()
    array([1.  , 1.75, 4.  ])
    """
    if products_needed(counts[-1], top) < counts[-1] - 1:
        return _by_series(times, start, counts, top)
    return _by_steps(times, start, counts)


class Factored(NamedTuple):
    """H = F Fᵀ + diag(d), where F is (trials, size, depth), and is not held as such."""

    times: Times
    form: Callable[[], torch.Tensor]  # H itself
    shape: tuple[int, int, int]  # of F
    top: float  # no eigenvalue is larger


class Repetition:
    """Σ_{i<count} (I − H)^i v, for one H and any number of calls.

    Forming H makes each product cheaper if F is deep, and H's eigenvectors give any count at
    once. Each is found when the products asked for so far would have paid for it.
    """

    def __init__(self, step: Factored) -> None:
        self.step, self.asked = step, 0

    @cached_property
    def _matrix(self) -> torch.Tensor:
        return self.step.form()

    @cached_property
    def _eigen(self) -> tuple[torch.Tensor, torch.Tensor]:
        rates, vectors = torch.linalg.eigh(self._matrix)
        del self._matrix
        return rates[..., None, None], vectors

    def summed(self, start: torch.Tensor, counts: Sequence[int]) -> torch.Tensor:
        """(trials, size, counts, outputs), for the ascending `counts` and v = `start`."""
        (trials, size, depth), top = self.step.shape, self.step.top
        self.asked += products_needed(counts[-1], top)
        through_matrix = product_cost(trials, size, start.shape[2])
        through_factor = 2 * product_cost(trials, math.isqrt(size * depth), start.shape[2])
        forming = size**2 * depth / 24
        cheaper = min(through_factor, through_matrix)
        if "_eigen" in vars(self) or self.asked * cheaper > forming + eigenvector_cost(size):
            rates, vectors = self._eigen
            filters = repeated_steps(rates, start.new_tensor([float(c) for c in counts])[:, None])
            return apply(vectors, filters * product(vectors.mT, start)[:, :, None])
        if self.asked * (through_factor - through_matrix) > forming:
            return sums_by_products(lambda v: product(self._matrix, v), start, counts, top)
        return sums_by_products(self.step.times, start, counts, top)
