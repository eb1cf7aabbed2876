"""Kernel ridge regression: predict k(z)ᵀα + b, where (K + λI)α = y − b.

`gram` is the (trials, samples, samples) matrix K and `y` is (trials, samples, outputs). The
intercept b is optional and unpenalised. Modes of K + λI that rounding cannot tell from zero are
dropped, which at λ = 0 gives the interpolant of least norm.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ddtorch.lazy import torch
from ddtorch.linalg.columns import identity, prefixes
from ddtorch.linalg.loo import left_out, left_out_with_care
from ddtorch.linalg.penalties import EIGH_COST
from ddtorch.linalg.system import EPS, apply, inverse_traces, solve_triangular, squares
from ddtorch.linalg.tuning import best_penalty, candidate_penalties


@dataclass(frozen=True)
class KernelFits:
    """Several fits of one kernel. A field with no shape beside it is (trials, fits)."""

    index: Sequence[int]  # positions in the request
    duals: torch.Tensor  # (trials, samples, fits, outputs), zero past each fit's own samples
    offsets: torch.Tensor  # (trials, fits, outputs)
    ridge: torch.Tensor
    rank: torch.Tensor
    train_sse: torch.Tensor
    squared_norm: torch.Tensor  # αᵀKα, which is ‖x‖² for features with these inner products
    loo_sse: torch.Tensor | None

    def predict(self, cross: torch.Tensor) -> torch.Tensor:
        """(trials, rows, fits, outputs), from the (trials, rows, samples) kernel of new inputs."""
        return apply(cross[..., : self.duals.shape[1]], self.duals) + self.offsets[:, None]


def _cutoff(diagonal: torch.Tensor) -> torch.Tensor:
    """The eigenvalue under which a mode is rounding, for each leading block: (trials, samples)."""
    sizes = torch.arange(1, diagonal.shape[1] + 1, device=diagonal.device, dtype=diagonal.dtype)
    return 4 * EPS * sizes.sqrt() * diagonal.cumsum(1)


@dataclass(frozen=True)
class KernelSpectrum:
    """The eigenpairs of K, which serve every penalty. With an intercept they are those of the
    centred K, without the constant vector."""

    values: torch.Tensor  # (trials, modes), ascending
    vectors: torch.Tensor  # (trials, samples, modes)
    means: torch.Tensor | None  # (trials, 1, samples): K's column means, given an intercept
    cutoff: torch.Tensor  # (trials, 1)

    @staticmethod
    def of(gram: torch.Tensor, intercept: bool = False) -> KernelSpectrum:
        diagonal = gram.diagonal(dim1=1, dim2=2)
        cutoff, means, samples = _cutoff(diagonal)[:, -1:], None, gram.shape[1]
        if intercept:  # centre, and lift the constant vector to the top, where it is cut off
            means = gram.mean(1, keepdim=True)
            lift = (2 * diagonal.mean(1) + 1e-300)[:, None, None]
            gram = (gram - means).sub_(means.mT - means.mean(2, keepdim=True) - lift)
        values, vectors = torch.linalg.eigh(gram)
        modes = samples - intercept
        return KernelSpectrum(values[:, :modes].clamp(min=0), vectors[..., :modes], means, cutoff)

    def inverse(self, ridges: torch.Tensor) -> torch.Tensor:
        """1/(e + λ), or 0 for a dropped mode: (trials, modes, fits) for (trials, fits) λ."""
        shifted = self.values[..., None] + ridges[:, None]
        return torch.where(shifted > self.cutoff[..., None], 1 / shifted, 0)

    def inverse_root(self) -> torch.Tensor:
        """The symmetric K^(−1/2), without the dropped modes: (trials, samples, samples)."""
        halves = self.inverse(torch.zeros_like(self.cutoff)).sqrt()
        return self.vectors @ (halves * self.vectors.mT)

    def fit(self, y: torch.Tensor, ridges: torch.Tensor, loo: bool = False) -> KernelFits:
        """One fit for each of the (trials, fits) penalties."""
        inverse, projected = self.inverse(ridges), (self.vectors.mT @ y)[:, :, None]
        dropped, solved = (inverse == 0).to(y), inverse[..., None] * projected
        unfitted = dropped + ridges[:, None] * inverse  # the share of each mode left in y − ŷ
        duals, loo_sse = apply(self.vectors, solved), None
        offsets = torch.zeros_like(duals[:, 0])
        if self.means is not None:
            offsets = y.mean(1, keepdim=True) - apply(self.means, duals)[:, 0]
        if loo:
            squared = self.vectors.square()
            diagonal, slack = squared @ inverse, squared @ dropped
            outside = apply(self.vectors, dropped[..., None] * projected)
            interpolated = slack <= self.cutoff[..., None] * diagonal
            penalties = ridges[:, None]
            loo_sse = squares(
                left_out_with_care(outside, slack, duals, diagonal, penalties, interpolated)
            )
        return KernelFits(
            range(ridges.shape[1]),
            duals,
            offsets,
            ridges,
            (self.values > self.cutoff).sum(1, keepdim=True).expand_as(ridges),
            squares(unfitted[..., None] * projected),
            squares(self.values.sqrt()[..., None, None] * solved),
            loo_sse,
        )

    def tuned(self, y: torch.Tensor) -> torch.Tensor:
        """The (trials, 1) penalty of least leave-one-out error."""
        ridges = candidate_penalties(self.values.mean(1, keepdim=True))
        errors = self.fit(y, ridges, loo=True).loo_sse
        assert errors is not None
        return best_penalty(ridges, errors, self.values, self.values.shape[1])


def _nested(
    gram: torch.Tensor,
    y: torch.Tensor,
    counts: Sequence[int],
    ridge: float,
    intercept: bool,
    loo: bool,
) -> KernelFits | None:
    """The fits on the first `counts[j]` samples, for as many of the ascending counts as keep clear
    of the cut-off. A leading block of a Cholesky factor is the factor of that leading block."""
    size = counts[-1]
    shifted = gram[:, :size, :size].clone()
    diagonal = shifted.diagonal(dim1=1, dim2=2)
    cutoff = _cutoff(diagonal)
    diagonal.add_(ridge)
    failed = y.new_empty(len(y), dtype=torch.int32)
    lower, _ = torch.linalg.cholesky_ex(shifted.mT, out=(shifted.mT, failed))
    if failed.any():
        size = int(failed[failed > 0].min()) - 1
        fewer = [count for count in counts if count <= size]
        return _nested(gram, y, fewer, ridge, intercept, loo) if fewer else None
    clear = (100 * cutoff * inverse_traces(lower) < 1).all(0).cumprod(0).sum()
    if not (counts := [count for count in counts if count <= clear]):
        return None
    size = counts[-1]
    lower, kept = lower[:, :size, :size], prefixes(size, counts, y)
    sides = torch.cat([y[:, :size], torch.ones_like(y[:, :size, :1])], 2)
    halves = solve_triangular(lower, sides, upper=False)[:, :, None] * kept  # L⁻¹y and L⁻¹1
    targets, ones = halves[..., :-1], halves[..., -1:]
    weight = ones.square().sum(1, keepdim=True)
    offsets = intercept * (ones * targets).sum(1, keepdim=True) / weight
    targets -= ones * offsets
    solved = solve_triangular(lower.mT, halves, upper=True)
    duals, loo_sse = solved[..., :-1], None
    if loo:
        inverse = solve_triangular(lower, identity(size, y)[None], upper=False)
        slack = inverse.square_().mT @ kept[..., 0].to(y)
        slack = slack - intercept * (solved[..., -1:].square() / weight)[..., 0]
        loo_sse = squares(torch.where(kept, left_out(duals, slack), 0))
    length, ridges = squares(duals), y.new_full((len(y), len(counts)), ridge)
    return KernelFits(
        range(len(counts)),
        duals,
        offsets[:, 0],
        ridges,
        torch.as_tensor(counts, device=y.device).expand_as(ridges) - int(intercept),
        squares(ridge * duals),
        (squares(targets) - ridge * length).clamp(min=0),
        loo_sse,
    )


def kernel_path(
    gram: torch.Tensor,
    y: torch.Tensor,
    counts: Sequence[int],
    ridges: Sequence[float | None],
    *,
    intercept: bool = False,
    loo: bool = False,
) -> Iterator[KernelFits]:
    """Fit the first `counts[j]` samples at the penalty `ridges[j]`, for every j, in any order.

    A penalty of None is tuned by leave-one-out. All counts that share a penalty share one Cholesky
    factorisation; where that is dearer or inaccurate, each count gets one eigendecomposition.

    >>> gram, y = torch.eye(3).double()[None], torch.ones(1, 3, 1).double()
    >>> (fits,) = kernel_path(gram, y, counts=[2, 3], ridges=[1.0, 1.0])
    >>> fits.train_sse.round(decimals=6).tolist()
    [[0.5, 0.75]]
    """
    by_ridge: dict[float | None, list[int]] = defaultdict(list)
    for position in sorted(range(len(counts)), key=counts.__getitem__):
        by_ridge[ridges[position]].append(position)
    factorising = sum(counts[positions[-1]] ** 3 for positions in by_ridge.values())
    nests = factorising * (3 if loo else 1) <= EIGH_COST * sum(c**3 for c in set(counts))
    by_count: dict[int, list[int]] = defaultdict(list)
    for ridge, positions in by_ridge.items():
        sizes = [counts[j] for j in positions]
        if nests and ridge is not None and (fits := _nested(gram, y, sizes, ridge, intercept, loo)):
            yield replace(fits, index=positions[: len(fits.index)])
            positions = positions[len(fits.index) :]
        for position in positions:
            by_count[counts[position]].append(position)
    for count, positions in by_count.items():
        spectrum, own = KernelSpectrum.of(gram[:, :count, :count], intercept), y[:, :count]
        penalties = [
            spectrum.tuned(own) if (ridge := ridges[j]) is None else y.new_full((len(y), 1), ridge)
            for j in positions
        ]
        is_scored = loo or any(ridges[j] is None for j in positions)
        yield replace(spectrum.fit(own, torch.cat(penalties, 1), is_scored), index=positions)
