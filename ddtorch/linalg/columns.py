"""A matrix that can be made a block of columns at a time, and products that suit its shapes."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence

from ddtorch.lazy import torch

HOLD_LIMIT = 2**26  # entries (512 MB); a larger matrix is regenerated on each pass
WORK_LIMIT = 2**24  # entries in one intermediate result
PIECE_LIMIT = 2**21  # entries in one piece of a square matrix that is worked through in pieces
_SPAN = 512
_FEW_COLUMNS = 16
_PANEL = 48  # rows; a multiple of the tile sizes of matrix-product kernels


def add_product(total: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> None:
    """total += left @ right, in place, for batches of matrices; a batch of one broadcasts."""
    if len(total) == 1 and right.shape[2] == 1:
        total[0, :, 0].addmv_(left[0], right[0, :, 0])
    elif len(total) == 1:
        total[0].addmm_(left[0], right[0])
    else:
        total.baddbmm_(left.expand(len(total), -1, -1), right.expand(len(total), -1, -1))


def _product_zeros(like: torch.Tensor, trials: int, rows: int, columns: int) -> torch.Tensor:
    """For a product to be added to. A tall result of many columns is found up to twice as fast
    if it is stored column by column. On small ones, copying it back would cost more than that."""
    if _FEW_COLUMNS < columns < rows and rows >= _SPAN and trials == 1:
        return like.new_zeros(trials, columns, rows).mT
    return like.new_zeros(trials, rows, columns)


def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """left @ right. A batched product is several times slower than `mv` on a single vector."""
    if len(left) == len(right) == right.shape[2] == 1:
        return torch.mv(left[0], right[0, :, 0])[None, :, None]
    return left @ right


def add_outer(gram: torch.Tensor, block: torch.Tensor) -> torch.Tensor:
    """gram += block @ blockᵀ in the lower triangle only, which halves the work."""
    _, size, depth = block.shape
    panel = _PANEL * min(8, -(-size // 400)) if size * depth > 2**16 else max(size, 1)
    # Every panel reads the same columns, so take only as many as stay in the cache.
    for part in block.split(max(1024, 2**18 // max(size, 1)), 2):
        for low in range(0, size, panel):
            high = low + panel
            add_product(gram[:, low:high, :high], part[:, low:high], part[:, :high].mT)
    return gram


def outer(block: torch.Tensor) -> torch.Tensor:
    """The lower triangle of block @ blockᵀ."""
    trials, size, _ = block.shape
    return add_outer(block.new_zeros(trials, size, size), block)


def pieces(count: int, entries_each: int) -> Iterator[slice]:
    """Split `count` vectors into ranges that are small to hold, yet make efficient products."""
    step = max(_SPAN // 2, PIECE_LIMIT // max(entries_each, 1))
    return (slice(low, min(low + step, count)) for low in range(0, count, step))


def column_entries(trials: int, rows: int, count: int, *, holds: bool = True) -> int:
    """The entries that a matrix takes after `Columns.hold`: all, or two spans at a time."""
    whole = trials * rows * count
    return whole if holds and whole <= HOLD_LIMIT else trials * rows * min(count, 4 * _SPAN)


class Columns:
    """A (trials, rows, count) matrix that need never be in memory whole.

    `make(start, stop)` returns a range of its columns, and the same numbers on every call.

    >>> powers = Columns(lambda a, b: 2.0 ** torch.arange(a, b)[None, None], (1, 1, 4))
    >>> powers.block(1, 3)
    tensor([[[2., 4.]]])
    >>> powers.times(torch.ones(1, 4, 1, 1)).item()
    15.0
    """

    def __init__(self, make: Callable[[int, int], torch.Tensor], shape: Sequence[int]) -> None:
        self.make = make
        self.trials, self.rows, self.count = shape
        self.held: torch.Tensor | None = None

    @staticmethod
    def of(matrix: torch.Tensor) -> Columns:
        """The columns of a (trials, rows, count) tensor that is already in memory."""
        columns = Columns(lambda start, stop: matrix[..., start:stop], matrix.shape)
        columns.held = matrix
        return columns

    def hold(self, limit: int = HOLD_LIMIT) -> Columns:
        """Generate the matrix once and keep it, if it is small enough."""
        if self.trials * self.rows * self.count <= limit:
            self.whole()
        return self

    def whole(self) -> torch.Tensor:
        """The matrix, which is held from now on whatever its size."""
        if self.held is None:
            self.held = self.make(0, self.count)
        return self.held

    def block(self, start: int, stop: int) -> torch.Tensor:
        """Columns [start, stop). They may be a view, so do not write to them."""
        return self.make(start, stop) if self.held is None else self.held[..., start:stop]

    def first(self, count: int) -> Columns:
        """The first `count` columns: a view of these if they are held, else made on demand."""
        if self.held is not None:
            return Columns.of(self.held[..., :count])
        return Columns(self.make, (self.trials, self.rows, count))

    def gather(self, start: int, stop: int) -> torch.Tensor:
        """Like `block`, but made a span at a time, so that no temporary is of the full size."""
        if self.held is not None or stop - start <= 2 * _SPAN:
            return self.block(start, stop)
        matrix = None
        for low, high in self.spans(start, stop):
            part = self.make(low, high)
            if matrix is None:
                matrix = part.new_empty(*part.shape[:2], stop - start)
            matrix[..., low - start : high - start] = part
        assert matrix is not None
        return matrix

    def spans(self, start: int, stop: int, *, stairs: bool = False) -> Iterator[tuple[int, int]]:
        """Ranges to work in. With `stairs`, short ones let narrow fits skip the later columns."""
        step = max(_SPAN, stop // 16 if stairs else stop) if self.held is not None else 2 * _SPAN
        return ((low, min(low + step, stop)) for low in range(start, stop, step))

    def add_gram(self, gram: torch.Tensor, start: int, stop: int) -> None:
        """Add the outer products of columns [start, stop) to the lower triangle of `gram`."""
        for low, high in self.spans(start, stop):
            add_outer(gram, self.block(low, high))

    def times(self, weights: torch.Tensor, widths: Sequence[int] | None = None) -> torch.Tensor:
        """A x: (trials, columns, fits, outputs) weights to (trials, rows, fits, outputs).

        If the weights of fit j are zero past the ascending `widths[j]`, those columns are skipped.
        """
        trials, count, fits, outputs = weights.shape
        flat = weights.flatten(2)
        total = _product_zeros(weights, trials, self.rows, fits * outputs)
        for low, high in self.spans(0, count, stairs=widths is not None and widths[0] < count):
            first = bisect_right(widths, low) * outputs if widths else 0
            add_product(total[..., first:], self.block(low, high), flat[:, low:high, first:])
        return total.contiguous().unflatten(2, (fits, outputs))

    def transposed_times(self, duals: torch.Tensor, widths: Sequence[int]) -> torch.Tensor:
        """A[:, :widths[j]]ᵀ α_j for each fit j, at ascending widths.

        The duals α are (trials, rows, fits, outputs), and the result is (trials, widths[-1], fits,
        outputs), with zeros past each fit's width.
        """
        trials, _, fits, outputs = duals.shape
        flat = duals.flatten(2)
        weights = _product_zeros(duals, trials, widths[-1], fits * outputs)
        for low, high in self.spans(0, widths[-1], stairs=widths[0] < widths[-1]):
            first = bisect_right(widths, low) * outputs
            add_product(weights[:, low:high, first:], self.block(low, high).mT, flat[..., first:])
        weights = weights.contiguous().unflatten(2, (fits, outputs))
        if widths[0] < widths[-1]:
            weights *= prefixes(widths[-1], widths, duals)
        return weights


def identity(size: int, like: torch.Tensor, columns: int | None = None) -> torch.Tensor:
    """Made where `like` lives, so that nothing is copied to the device."""
    return torch.eye(size, columns or size, dtype=like.dtype, device=like.device)


def prefixes(size: int, lengths: Sequence[int], like: torch.Tensor) -> torch.Tensor:
    """A (size, fits, 1) mask whose column j keeps the first `lengths[j]` entries."""
    limits = torch.as_tensor(lengths, device=like.device)
    return (torch.arange(size, device=like.device)[:, None] < limits)[..., None]
