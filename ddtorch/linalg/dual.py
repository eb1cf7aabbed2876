"""Every width past the threshold, from one (rows, rows) Gram matrix G = A Aᵀ + λI.

The weights are x = Aᵀα, for the *duals* α = G⁻¹y. Each new column adds its outer product to G, so
the widths share one sum, and neighbouring ones share a Cholesky factor too (see `anchor`). Where G
is too ill-conditioned, one SVD fits that width and recombines the rows for the widths after it.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence

from ddtorch.lazy import torch
from ddtorch.linalg.anchor import Update, block_end, longest_block
from ddtorch.linalg.columns import Columns, add_product, pieces
from ddtorch.linalg.loo import inverse_forms, loo_sse, slack_outside
from ddtorch.linalg.singular import Spectra
from ddtorch.linalg.spectrum import Spectrum
from ddtorch.linalg.system import (
    EPS,
    QR_LIMIT,
    Fits,
    System,
    apply,
    inverse_traces,
    known_rank,
    leading,
    solve_triangular,
    squared_lengths,
    squares,
    trusted_cholesky,
)


class _Whitening:
    """Rows recombined as P = (s² + λ)^(−1/2) Uᵀ, which makes the Gram matrix the identity.

    The solution is unchanged, but repeated rows and ill-conditioning are gone. It holds for
    wider matrices while they stay in the same range and under the same rank cut-off.
    """

    def __init__(self, system: System, spectrum: Spectrum, ridge: float) -> None:
        self.dropped, self.rank = spectrum.values == 0, spectrum.rank[:, None]
        variances = torch.where(self.dropped, torch.inf, spectrum.values.square() + ridge)
        self.penalty = ridge / variances
        self.matrix = (spectrum.left * variances.rsqrt()[:, None]).mT
        self.outside = system.y - spectrum.left @ (spectrum.left.mT @ system.y)
        self.slack = slack_outside(system, spectrum.left) if system.loo else None
        self.cutoff = spectrum.cutoff


def _reach(columns: Columns, spectrum: Spectrum, ridge: float, width: int, widest: int) -> int:
    """The last width, up to `widest`, for which the whitening of this `width` holds."""
    kept, left = spectrum.values > 0, spectrum.left
    smallest = torch.where(kept, spectrum.values.square() + ridge, torch.inf).amin(1, keepdim=True)
    energy = spectrum.values.square().sum(1, keepdim=True)
    leak = torch.zeros_like(energy)
    for piece in pieces(widest - width, columns.trials * columns.rows):
        low, high = width + piece.start, width + piece.stop
        block = columns.block(low, high)
        energy = energy[:, -1:] + squared_lengths(block.mT).cumsum(1)
        valid = energy < QR_LIMIT * smallest
        if not kept.all():
            leak = leak[:, -1:] + squared_lengths((block - left @ (left.mT @ block)).mT).cumsum(1)
            counts = torch.arange(low + 1, high + 1, dtype=block.dtype, device=block.device)
            valid &= leak <= (spectrum.cutoff * counts / width).square()
        if not valid.all():
            return low + leading(valid.all(0))
    return widest


def kernel_pays(rows: int, test_rows: int, widths: Sequence[int], outputs: int) -> bool:
    """Whether predicting through A_test Aᵀ takes fewer operations than through weights."""
    by_weights = (rows + test_rows) * sum(widths) * outputs
    return test_rows * rows * (widths[-1] + 1.25 * len(widths) * outputs) < by_weights


class _Path:
    """The Gram matrix of the first `filled` columns, and the fits that follow from it."""

    def __init__(self, system: System, ridge: float, whitening: _Whitening | None = None) -> None:
        self.system, self.ridge, self.whitening, self.filled = system, ridge, whitening, 0
        self.columns, self.y = system.columns, system.y
        self.gram = self.y.new_zeros(len(self.y), system.rows, system.rows)
        # A dropped direction has a row of zeros; a one on the diagonal keeps the factor regular.
        shift = whitening.penalty + whitening.dropped if whitening else ridge
        self.gram.diagonal(dim1=1, dim2=2).add_(shift)
        if whitening:
            raw, mix = system.columns, whitening.matrix
            shape = raw.trials, raw.rows, raw.count
            self.columns = Columns(lambda low, high: mix @ raw.block(low, high), shape).hold()
            self.y = whitening.matrix @ system.y
        self.kernel: torch.Tensor | None = None
        self.waiting: list[tuple[int, torch.Tensor, torch.Tensor, torch.Tensor | None]] = []

    def _fill(self, width: int) -> None:
        self.columns.add_gram(self.gram, self.filled, width)
        if self.kernel is not None and self.system.test:
            for low, high in self.columns.spans(self.filled, width):
                new = self.columns.block(low, high).mT
                add_product(self.kernel, self.system.test.block(low, high), new)
        self.filled = width

    def _to_samples(self, vectors: torch.Tensor) -> torch.Tensor:
        if self.whitening:
            vectors = apply(self.whitening.matrix.mT, vectors)
        return self.system.to_samples(vectors)

    def _errors(
        self, duals: torch.Tensor, diagonal: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Training and leave-one-out sums of squares. The training residual is λα."""
        train = duals.new_zeros(len(duals), duals.shape[2])
        if self.ridge or diagonal is not None:
            duals = self._to_samples(duals)
            train += self.ridge**2 * squares(duals)
        white = self.whitening
        if white:
            train += squares(white.outside[:, :, None])
        if diagonal is None:
            return train, None
        if white and white.slack is not None:
            outside, slack = self.system.to_samples(white.outside), white.slack[..., None]
            cutoff = white.cutoff[..., None]
            return train, loo_sse(outside[:, :, None], slack, duals, diagonal, self.ridge, cutoff)
        return train, squares(duals / diagonal[..., None])

    def _rank(self, like: torch.Tensor) -> torch.Tensor:
        rank = self.whitening.rank if self.whitening else self.system.rows
        return known_rank(rank, torch.full_like(like, self.ridge))

    def _diagonals(self, update: Update) -> torch.Tensor:
        """(trials, samples, 1 + columns): G⁻¹'s diagonal after 0, 1, … columns of the block."""
        start = inverse_forms(update.lower, self._to_samples)[..., None]
        lost = self._to_samples(update.downdates()).square_().neg_()
        return torch.cat([start, lost], 2).cumsum_(2)

    def _flush(self, widths: Sequence[int]) -> Iterator[Fits]:
        """Turn the waiting duals into weights, in one pass over the columns."""
        if self.waiting:
            firsts, duals, train, loo = zip(*self.waiting, strict=True)
            self.waiting = []
            joined = torch.cat(duals, 2)
            index = range(firsts[0], firsts[0] + joined.shape[2])
            served = widths[index.start : index.stop]
            weights = self.columns.transposed_times(joined, served)
            left_out = torch.cat(loo, 1) if self.system.loo else None
            errors = torch.cat(train, 1)
            yield Fits(index, served, errors, weights, left_out, rank=self._rank(errors))

    def run(self, widths: Sequence[int], first: int, stop: int) -> Iterator[Fits]:
        """Fit `widths[first:stop]` in order, ending early where the Gram matrix is untrusted."""
        system, rows, widths = self.system, self.system.rows, widths[:stop]
        if system.test and kernel_pays(rows, system.test.rows, widths[first:], self.y.shape[2]):
            self.kernel = self.y.new_zeros(len(self.y), system.test.rows, rows)
        longest = longest_block(len(self.y), rows, 2 if self.kernel is None else 3)
        capacity = next(system.chunks(stop, widths[-1])).stop
        while first < stop:
            self._fill(widths[first])
            lower = trusted_cholesky(self.gram)
            if lower is None:
                break
            last = block_end(widths, first + 1, self.filled, rows, longest)
            update = Update(lower, self.columns.gather(self.filled, widths[last - 1]))
            last = bisect_right(widths, self.filled + update.length, first, last)
            diagonals = self._diagonals(update) if system.loo else None
            for low in range(first, last, capacity):
                index = range(low, min(low + capacity, last))
                served = widths[low : index.stop]
                lengths = [width - self.filled for width in served]
                duals, on_block = update.solve(self.y, lengths)
                train, loo = self._errors(
                    duals, None if diagonals is None else diagonals[..., lengths]
                )
                if self.kernel is not None and system.test:
                    predictions = self.kernel @ duals.flatten(2)
                    new = system.test.block(self.filled, served[-1])
                    add_product(predictions, new, on_block[:, : lengths[-1]].flatten(2))
                    norm = (duals * self.y[:, :, None]).sum((1, 3))  # ‖x‖² = yᵀα − λ‖α‖²
                    norm -= self.ridge * squares(self._to_samples(duals)) if self.ridge else 0
                    shaped = predictions.unflatten(2, duals.shape[2:])
                    norm, rank = norm.clamp(min=0), self._rank(train)
                    yield Fits(index, served, train, None, loo, shaped, norm, rank=rank)
                    continue
                if self.waiting and index.stop - self.waiting[0][0] > capacity:
                    yield from self._flush(widths)
                self.waiting.append((low, duals, train, loo))
            first = last
            del lower, update, diagonals  # or two factors would be held while the next is made
        yield from self._flush(widths)


def _by_qr(columns: Columns, y: torch.Tensor) -> Fits | None:
    """The minimum-norm fit x = Q R⁻ᵀy, from Aᵀ = QR, in a fifth of an SVD's time.

    None unless the rows are clearly independent in every trial.
    """
    reflected, scales = torch.geqrf(columns.whole().mT)
    lower = reflected[:, : columns.rows].mT.tril()
    condition = squared_lengths(lower).sum(1) * inverse_traces(lower)[:, -1]
    if not (condition < min(QR_LIMIT, 0.01 / (EPS * columns.count) ** 2)).all():
        return None
    padded = y.new_zeros(len(y), columns.count, y.shape[2])
    padded[:, : columns.rows] = solve_triangular(lower, y, upper=False)
    weights, zero = torch.ormqr(reflected, scales, padded)[:, :, None], y.new_zeros(len(y), 1)
    return Fits([0], [columns.count], zero, weights, rank=zero + columns.rows)


def dual_path(system: System, widths: Sequence[int], ridge: float) -> Iterator[Fits]:
    """Fit all the ascending `widths`; those that the Gram matrix cannot serve take an SVD."""
    done, stop, whitening = 0, len(widths), None
    spectra = Spectra(system, widths[-1])
    while done < len(widths):
        spectrum = None
        if done < stop and widths[done] >= system.rows:
            path = _Path(system, ridge, whitening)
            for fits in path.run(widths, done, stop):
                done += len(fits.index)
                yield fits
            # Whitening and leave-one-out need the range as accurately as only the SVD gives it.
            if done + 1 == len(widths) and not (system.loo or whitening or ridge):
                columns = system.columns.first(widths[done])
                # Repeated rows need no more than the Gram matrix, and a QR holds all the columns.
                is_held = columns.held is not None
                last = _by_qr(columns, system.y) if is_held else None
                spectrum = None if last else Spectrum.by_gram(columns, path.gram)
                if not (last or spectrum or is_held):
                    last = _by_qr(columns, system.y)
                if last:
                    yield last.at([done])
                    return
            del path
        if done == len(widths):
            return
        width, whitening = widths[done], None
        spectrum, rotated = (spectrum, system) if spectrum else spectra.at(width)
        yield spectrum.fit(rotated, system.y.new_full((len(system.y), 1), ridge)).at([done])
        done += 1
        if width >= system.rows:
            stop = bisect_right(widths, _reach(system.columns, spectrum, ridge, width, widths[-1]))
            whitening = _Whitening(system, spectrum, ridge) if stop > done else None
