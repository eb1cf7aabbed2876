"""The Gram matrices of a design's prefixes, each found from the one before."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

import numpy as np

from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns, add_product, outer, product

_BLOCK = 128  # rows that are copied across the diagonal at a time
_SMALL = 200  # a matrix of this order is diagonalised sooner than iterated on
_CHUNK = 2**22  # entries
_CHECK_EVERY = 8
_SETTLED = 1e-7  # the residual of an eigenvector; its eigenvalue's error is about the square


def mirrored(matrix: torch.Tensor) -> torch.Tensor:
    """Copy the lower triangle of (trials, size, size) matrices onto the upper one, in place."""
    for low in range(0, matrix.shape[1], _BLOCK):
        high = low + _BLOCK
        corner = matrix[:, low:high, low:high].tril_()
        corner += corner.tril(-1).mT
        matrix[:, :low, low:high] = matrix[:, low:high, :low].mT
    return matrix


def squares_are_safe(gram: torch.Tensor) -> bool:
    """False if forming this Gram matrix may have overflowed, or underflowed to nothing."""
    return bool((gram.diagonal(dim1=1, dim2=2).amax(1).log10().abs() < 200).all())


def top_eigenvalue(gram: torch.Tensor) -> torch.Tensor:
    """The largest eigenvalue of each (size, size) Gram matrix, by Lanczos' method: (trials,).

    >>> round(float(top_eigenvalue(torch.arange(500.0).double().sqrt().diag()[None]) ** 2), 8)
    499.0
    """
    trials, size, _ = gram.shape
    noise = gram.new_tensor(np.random.default_rng(0).standard_normal((size, 1)))
    vector, before = (noise / noise.norm()).expand(trials, -1, -1), 0 * gram[..., :1]
    diagonal, beside = [], []
    for count in range(1, size // 2 if size > _SMALL else 0):
        image = product(gram, vector).sub_(before)
        diagonal.append((image * vector).sum(1, keepdim=True))
        beside.append(image.addcmul_(vector, diagonal[-1], value=-1).norm(dim=1, keepdim=True))
        vector, before = image / beside[-1].clamp(min=1e-300), vector * beside[-1]
        if count % _CHECK_EVERY == 0:
            small = torch.cat(diagonal, 1)[..., 0].diag_embed()
            small += torch.cat(beside[:-1], 1)[..., 0].diag_embed(-1)
            if not small.isfinite().all():
                break
            values, vectors = torch.linalg.eigh(small)
            if (beside[-1][:, 0, 0] * vectors[:, -1, -1].abs() <= _SETTLED * values[:, -1]).all():
                return values[:, -1]
    return torch.linalg.eigvalsh(gram)[:, -1]


def largest_eigenvalue(features: torch.Tensor) -> torch.Tensor:
    """Of AᵀA, for (trials, rows, features) A: one number for each trial."""
    _, rows, count = features.shape
    return top_eigenvalue(mirrored(outer(features if rows <= count else features.mT)))


def eigenvalue_bound(batches: Iterable[torch.Tensor], rows_each: int = 1) -> tuple[float, float]:
    """For a matrix A that comes as (rows, features) batches and is never held whole: at least
    the largest eigenvalue of AᵀA, and the greatest squared length of `rows_each` rows in a run.

    The eigenvalue is exact while A fits in one chunk. Past that it is the sum of the chunks'.
    """
    eigenvalue, longest, waiting = 0.0, 0.0, []
    for batch in chain(batches, [None]):
        if batch is not None:
            waiting.append(batch.double())
            rows, count = len(waiting) * len(waiting[0]), batch.shape[1]
            if rows < 1024 or rows * count < _CHUNK:
                continue
        if waiting:
            chunk, waiting = torch.cat(waiting), []
            eigenvalue += float(largest_eigenvalue(chunk[None]))
            longest = max(longest, float(chunk.square().sum(1).view(-1, rows_each).sum(1).max()))
    return eigenvalue, longest


class Grams:
    """The smaller of AᵀA and A Aᵀ, for A made of the first columns of `columns`.

    Asked for ascending widths, it works only on the columns that are new. `like` is any tensor
    with the columns' type and device.

    >>> A = torch.tensor([[[1.0, 2.0, 0.0], [1.0, 0.0, 3.0]]])
    >>> grams = Grams(Columns.of(A), like=A)
    >>> grams.at(1).tolist(), grams.at(3).tolist()
    ([[[2.0]]], [[[5.0, 1.0], [1.0, 10.0]]])
    """

    def __init__(self, columns: Columns, like: torch.Tensor) -> None:
        self.columns, self.width = columns, 0
        self.gram = like.new_zeros(columns.trials, 0, 0)

    def at(self, width: int) -> torch.Tensor:
        """(trials, size, size). The next call overwrites it, and nothing else may."""
        rows, known = self.columns.rows, self.width
        if width < known or (known < rows <= width):
            known = 0
        if width >= rows and width > known:
            if not known:
                self.gram = self.gram.new_zeros(len(self.gram), rows, rows)
            self.columns.add_gram(self.gram, known, width)
            mirrored(self.gram)
        elif width > known:
            is_all = width == self.columns.count  # then it is kept, for the caller to use too
            matrix = self.columns.whole() if is_all else self.columns.block(0, width)
            old, new = matrix[..., :known], matrix[..., known:].mT
            gram = self.gram.new_zeros(len(self.gram), width, width)
            gram[:, :known, :known], gram[:, known:, known:] = (
                self.gram[:, :known, :known],
                outer(new),
            )
            add_product(gram[:, known:, :known], new, old)
            self.gram = mirrored(gram)
        self.width = width
        return self.gram
