"""A least-squares problem, the fits made of it, and when a factorisation can be trusted."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ddtorch.lazy import torch
from ddtorch.linalg.columns import WORK_LIMIT, Columns, add_product, product

EPS = float(np.finfo(np.float64).eps)
# A QR factor loses cond(A) · eps, and a Gram matrix cond(A)² · eps. Past these limits on
# cond(A)² the SVD takes over, so its answer and its rank cut-off are the ones returned.
QR_LIMIT = 1e18
GRAM_LIMIT = 1e8
# A tiny penalty amplifies a QR factor's rounding in the directions that the SVD cuts off.
PENALISED_QR_LIMIT = 1e10
_LARGEST_COPY = 512  # rows of a triangular factor


@dataclass(frozen=True)
class System:
    """The problem of minimising ‖y − A x‖² + λ‖x‖², without its widths and penalties.

    `columns` is A, (trials, rows, columns), and `y` is (trials, rows, outputs). With `loo`, fits
    also report their leave-one-out error. `test` holds the same columns on the test rows; it lets
    a route return predictions where those are cheaper than weights.

    An unpenalised intercept is fitted by passing A and y through `drop_mean` and setting
    `centred`. The rows are then combinations of the samples, and one fewer than they.

    >>> A = torch.eye(3, 2, dtype=torch.float64)[None]
    >>> System(Columns.of(drop_mean(A)), drop_mean(A[..., :1]), centred=True).rows
    2
    """

    columns: Columns
    y: torch.Tensor
    loo: bool = False
    centred: bool = False
    test: Columns | None = None
    counts: torch.Tensor | None = None  # (samples,): the copies that each stands for, if `merged`

    @property
    def rows(self) -> int:
        return self.columns.rows

    @property
    def most_slack(self) -> torch.Tensor | float:
        """Each sample's 1 − leverage in a fit of the intercept alone, or of nothing."""
        if self.centred and self.counts is not None:
            return 1 - self.counts / self.counts.sum()
        return self.rows / (self.rows + self.centred)

    def to_samples(self, vectors: torch.Tensor) -> torch.Tensor:
        """Undo `drop_mean`, but for the mean: (trials, rows, …) to (trials, samples, …)."""
        if not self.centred:
            return vectors
        if self.counts is not None:
            return reflected(torch.cat([vectors, torch.zeros_like(vectors[:, :1])], 1), self.counts)
        root = math.sqrt(self.rows + 1)
        total = vectors.sum(1, keepdim=True) / root
        samples = torch.cat([vectors, -total], 1)
        samples[:, :-1] -= total / (root + 1)
        return samples

    def to_rows(self, samples: torch.Tensor) -> torch.Tensor:
        """(trials, samples, …) values as this system's rows."""
        if not self.centred:
            return samples
        return (
            drop_mean(samples) if self.counts is None else reflected(samples, self.counts)[:, :-1]
        )

    def merged(self, firsts: torch.Tensor, counts: torch.Tensor) -> System:
        """The same problem with each distinct sample once, times the root of its count.

        Every fit is as before, but leave-one-out now leaves a sample's copies out with it.
        """
        merged = replace(self, counts=counts)
        columns, y = (
            merged.to_rows(self.to_samples(each)[:, firsts] * counts.sqrt()[:, None])
            for each in (self.columns.whole(), self.y)
        )
        return replace(merged, columns=Columns.of(columns), y=y)

    def chunks(self, count: int, width: int) -> Iterator[slice]:
        """Ranges of fits that are small enough to hold and score at once."""
        trials, rows, outputs = self.y.shape
        size = chunk_size(trials, max(rows, width, self.test.rows if self.test else 0), outputs)
        return (slice(low, min(low + size, count)) for low in range(0, count, size))


def reflected(samples: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
    """Turn the intercept's direction onto the last of merged (trials, samples, …), or back."""
    mirror = (counts / counts.sum()).sqrt()
    mirror[-1] += 1
    along = torch.tensordot(samples, mirror / mirror[-1], ([1], [0]))[:, None]
    return samples - mirror.reshape(-1, *[1] * (samples.ndim - 2)) * along


def chunk_size(trials: int, longest: int, outputs: int) -> int:
    """How many fits are handled at once, if a fit's weights or predictions are this long."""
    return min(max(1, WORK_LIMIT // (trials * longest * outputs)), 256)


def drop_mean(samples: torch.Tensor) -> torch.Tensor:
    """Centre (trials, samples, …) values, and write them in one row fewer.

    A reflection turns the constant vector onto the last row, which is dropped. Lengths and inner
    products are those of the centred values, but the rows are no longer linearly dependent.
    """
    centred = samples - samples.mean(1, keepdim=True)
    root = math.sqrt(samples.shape[1])
    shift = (centred.sum(1, keepdim=True) / root + centred[:, -1:]) / (root + 1)
    return centred[:, :-1].sub_(shift)


@dataclass(frozen=True)
class Fits:
    """A batch of fits, in ascending width. `sse` is a sum of squared errors over rows and outputs.

    They carry `weights`, or else `predictions` and `squared_norm`. `rank` counts the singular
    values of the fit's columns above the SVD's cut-off. Under a penalty only the SVD finds it, and
    the other routes give NaN.

    >>> weights = torch.tensor([3.0, 4.0]).reshape(1, 2, 1, 1)
    >>> Fits(index=[0], widths=[2], train_sse=torch.zeros(1, 1), weights=weights).norm()
    tensor([[5.]])
    """

    index: Sequence[int]  # each fit's position in the request
    widths: Sequence[int]
    train_sse: torch.Tensor  # (trials, fits)
    weights: torch.Tensor | None = None  # (trials, columns, fits, outputs), padded with zeros
    loo_sse: torch.Tensor | None = None  # (trials, fits)
    predictions: torch.Tensor | None = None  # (trials, test rows, fits, outputs)
    squared_norm: torch.Tensor | None = None  # (trials, fits)
    ridge: torch.Tensor | None = None  # (trials, fits), where the penalty was tuned
    rank: torch.Tensor | None = None  # (trials, fits), as float64

    def at(self, positions: Sequence[int]) -> Fits:
        """The same fits, indexed within the larger request that `positions` came from."""
        return replace(self, index=[positions[i] for i in self.index])

    def predict(self, test: Columns) -> torch.Tensor:
        """(trials, test rows, fits, outputs), on the test columns that the system was given."""
        if self.predictions is not None:
            return self.predictions
        assert self.weights is not None
        return test.times(self.weights, self.widths)

    def norm(self) -> torch.Tensor:
        """The (trials, fits) lengths of the weights, over all outputs."""
        squared = self.squared_norm if self.weights is None else squares(self.weights)
        assert squared is not None
        return squared.sqrt()


def known_rank(rank: torch.Tensor | int, ridges: torch.Tensor) -> torch.Tensor:
    """`rank` for each of the (trials, fits) penalties that is zero, and NaN for the others.

    A penalty makes any Gram matrix regular, so factorising it says nothing of the rank.
    """
    return torch.where(ridges == 0, torch.zeros_like(ridges) + rank, torch.nan)


def squares(values: torch.Tensor) -> torch.Tensor:
    """The (trials, fits) sums of squares of (trials, rows or columns, fits, outputs) values."""
    return values.square().sum(1).sum(-1)


def squared_lengths(rows: torch.Tensor) -> torch.Tensor:
    """The sums of squares along the last axis, with no copy of `rows`."""
    squared: torch.Tensor = torch.linalg.vector_norm(rows, dim=-1).square()
    return squared


def leading(flags: torch.Tensor) -> int:
    """How many of a vector's entries are true before the first false one."""
    return int(flags.cumprod(0).sum())


def tail_sums(values: torch.Tensor, dim: int) -> torch.Tensor:
    """Entry j is the sum of entries j and later; a zero is appended for the empty tail."""
    padded = torch.cat([values, values.sum(dim, keepdim=True) * 0], dim)
    return padded.flip(dim).cumsum(dim).flip(dim)


def solve_triangular(factor: torch.Tensor, right: torch.Tensor, *, upper: bool) -> torch.Tensor:
    """factor⁻¹ right, for a right side of (trials, rows, …). One triangle is read."""
    flat = right.flatten(2)
    if _is_large_view(factor):
        solved = flat.expand(len(factor), -1, -1).clone()
        _substitute(factor, solved, upper)
    else:
        solved = torch.linalg.solve_triangular(factor, flat, upper=upper)
    return solved.unflatten(2, right.shape[2:])


def _is_large_view(factor: torch.Tensor) -> bool:
    """Whether this is a corner of a larger matrix, which torch's solver would copy whole."""
    dense = factor.is_contiguous() or factor.mT.is_contiguous()
    return not dense and factor.shape[1] > _LARGEST_COPY


def _substitute(factor: torch.Tensor, right: torch.Tensor, upper: bool) -> None:
    """Overwrite `right` with factor⁻¹ right, by halves. Matrix products read views in place."""
    if not _is_large_view(factor):
        right.copy_(torch.linalg.solve_triangular(factor, right, upper=upper))
        return
    halves = slice(factor.shape[1] // 2), slice(factor.shape[1] // 2, None)
    known, rest = halves[::-1] if upper else halves
    _substitute(factor[:, known, known], right[:, known], upper)
    add_product(right[:, rest], factor[:, rest, known], -right[:, known])
    _substitute(factor[:, rest, rest], right[:, rest], upper)


def apply(matrix: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """matrix @ right, for a right side of (trials, the matrix's columns, …)."""
    return product(matrix, right.flatten(2)).unflatten(2, right.shape[2:])


@lru_cache(maxsize=8)
def _probes(size: int, device: torch.device) -> torch.Tensor:
    return torch.as_tensor(np.random.default_rng(0).standard_normal((1, size, 4)), device=device)


def inverse_traces(lower: torch.Tensor) -> torch.Tensor:
    """(trials, order) estimates of ‖L_j⁻¹‖²_F, for each leading corner L_j of a lower factor.

    That is at least 1/s², for the corner's smallest singular value s, and so measures conditioning
    at every width for the cost of one solve. It is not finite where the corner is singular.
    """
    probes = _probes(lower.shape[1], lower.device)
    return solve_triangular(lower, probes, upper=False).square().mean(-1).cumsum(1)


def trusted_cholesky(gram: torch.Tensor, *, overwrite: bool = False) -> torch.Tensor | None:
    """The lower factor of a Gram matrix, unless rounding would spoil it in some trial.

    Only the lower triangle is read. With `overwrite`, the factor takes the place of `gram`.
    """
    largest = gram.diagonal(dim1=1, dim2=2).amax(1)
    lower = gram if overwrite else gram.clone(memory_format=torch.contiguous_format)
    failed = gram.new_empty(len(gram), dtype=torch.int32)
    # LAPACK works in place on the transpose, and is a fifth faster on its upper triangle.
    torch.linalg.cholesky_ex(lower.mT, upper=True, out=(lower.mT, failed))
    condition = largest * inverse_traces(lower)[:, -1]
    return lower if not failed.any() and (condition < GRAM_LIMIT).all() else None
