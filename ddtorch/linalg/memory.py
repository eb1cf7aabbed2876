"""How many float64 numbers an exact fit holds at its peak, worked out without importing torch.

The estimates are for features on which the fast routes are accurate. A width that needs an SVD
takes about 3·rows·width + 5·min(rows, width)² numbers instead.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ddtorch.linalg.anchor import longest_block
from ddtorch.linalg.columns import HOLD_LIMIT, PIECE_LIMIT
from ddtorch.linalg.dual import kernel_pays
from ddtorch.linalg.path import routes
from ddtorch.linalg.penalties import many_penalties
from ddtorch.linalg.primal import gram_may_do, primal_reach
from ddtorch.linalg.system import chunk_size
from ddtorch.linalg.tuning import CANDIDATES


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """The sizes of a `System` whose columns are made on demand and held if they are small.

    The peaks count the entries of all the trials, beside the columns' own (`column_entries`).

    >>> square = Footprint(trials=1, rows=60_000, outputs=10, test_rows=10_000)
    >>> round(square.fit_all([30_000, 60_000, 120_000], [0.0] * 3) / 60_000**2, 1)
    2.0
    """

    trials: int
    rows: int
    outputs: int = 1
    test_rows: int = 0
    loo: bool = False
    holds: bool = True  # false if the columns are never held, however small

    def fit_all(self, widths: Sequence[int], ridges: Sequence[float | None]) -> int:
        """The peak of `fit_all`, given each fit's penalty, or None where the trials' differ."""
        by_penalty, by_width = routes(widths, ridges)
        widest = max(widths)
        peaks = []
        for ridge, positions in by_penalty.items():
            ascending = [widths[j] for j in positions]
            split = bisect_right(ascending, primal_reach(self.rows, ridge))
            if near := ascending[:split]:
                factors = self._primal_path(near[-1], ridge, widest)
                peaks.append(self.trials * factors + self.scoring(near[-1], len(near)))
            if far := ascending[split:]:
                peaks.append(self._dual_path(far))
        if counts := {width: len(positions) for width, positions in by_width.items()}:
            factors = self._penalty_path(counts, widest)
            peaks.append(self.trials * factors + self.scoring(max(counts), sum(counts.values())))
        return max(peaks)

    def tuned_path(self, widths: Sequence[int]) -> int:
        """The peak of `tuned_path`, for a footprint with `loo`."""
        factors = self._penalty_path(dict.fromkeys(widths, CANDIDATES), max(widths))
        candidates = self._chunk(max(widths), CANDIDATES) * 3 * max(self.rows, *widths)
        return self.trials * factors + candidates

    def sample_path(self, counts: Sequence[int], width: int, ridge: float) -> int:
        """The peak of `sample_path`, whose ascending counts end at `rows`."""
        few = bisect_right(counts, width)
        stacked = counts[few - 1] * (width + counts[few - 1] * bool(ridge)) if few else 0
        by_qr = (1 + bool(ridge)) * stacked + (counts[few - 1] ** 2 if few else 0)
        factors = max(by_qr, 3 * width**2 * (few < len(counts)))
        whole = self._copy(width, width)
        return self.trials * (whole + factors) + self.scoring(width, len(counts))

    def scoring(self, widest: int, fits: int) -> int:
        """The weights, residuals and predictions of one chunk of this many fits."""
        lengths = 2 * widest + (2 + 3 * self.loo) * self.rows + 3 * self.test_rows
        return self._chunk(widest, fits) * lengths

    def _chunk(self, widest: int, fits: int) -> int:
        size = chunk_size(self.trials, max(self.rows, widest, self.test_rows), self.outputs)
        return self.trials * min(size, fits) * self.outputs

    def _copy(self, width: int, widest: int) -> int:
        """One trial's first `width` columns in one piece, which is free if all are held."""
        is_held = self.holds and self.trials * self.rows * widest <= HOLD_LIMIT
        return 0 if is_held else self.rows * width

    def _pieces(self, order: int) -> int:
        """What leave-one-out needs to work through a (rows, order) matrix in pieces."""
        return self.loo * 3 * min(PIECE_LIMIT // self.trials, self.rows * order)

    def _primal_path(self, count: int, ridge: float, widest: int) -> int:
        rows = self.rows
        if gram_may_do(rows, count) or (ridge and not self.loo):
            return self._copy(count, widest) + count**2 + self.loo * rows * count
        stacked, nulls = (rows + count * bool(ridge)) * count, 2 * count * max(count - rows, 0)
        return stacked + nulls + self.loo * min(rows, count) ** 2 + self._pieces(count)

    def _dual_path(self, widths: Sequence[int]) -> int:
        rows, span = self.rows, widths[-1] - widths[0]
        updated = span < (len(widths) - 1) * max(32, rows // 4)
        block = min(longest_block(self.trials, rows), span) * updated
        factors = rows * (2 * rows + (2 + 2 * self.loo) * block) + self._pieces(rows)
        if not (self.test_rows and kernel_pays(rows, self.test_rows, widths, self.outputs)):
            return self.trials * factors + self.scoring(widths[-1], len(widths))
        # Each block's fits are predicted at once through A_test Aᵀ, and need no weights.
        in_block = 1 + len(widths) * block // (span + 1)
        return self.trials * (factors + rows * self.test_rows) + self.scoring(block, in_block)

    def _penalty_path(self, penalties: Mapping[int, int], widest: int) -> int:
        widths, rows = sorted(penalties), self.rows
        many = many_penalties(max(penalties.values()), self.loo)
        squares = 4 if many else 2  # with its eigenvectors and LAPACK's workspace, or one factor
        tall = bisect_left(widths, rows)
        count = widths[tall - 1] if tall else 0
        by_sample = 2 * rows * count if many else self._pieces(count)
        kept = self._copy(count, widest) * (gram_may_do(rows, count) or self.loo)
        narrow = kept + max(squares * count**2, 2 * count**2 + self.loo * by_sample)
        return max(narrow, squares * rows**2 * (tall < len(widths)))
