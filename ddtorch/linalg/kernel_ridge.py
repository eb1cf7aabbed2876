"""Kernel ridge regression: predict k(z)ᵀα + b, where (K + λI)α = y − b.

`gram` is the (trials, samples, samples) matrix K and `y` is (trials, samples, outputs). The
intercept b is optional and unpenalised. Modes of K that rounding cannot tell from zero are
dropped, unless the penalty is so large that they do no harm. At λ = 0 that gives the interpolant
of least norm. With an intercept, the modes are those of the centred K.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns, identity, prefixes
from ddtorch.linalg.loo import left_out, left_out_with_care
from ddtorch.linalg.path import fit_all
from ddtorch.linalg.penalties import EIGH_COST, tuned_path
from ddtorch.linalg.system import (
    EPS,
    System,
    apply,
    drop_mean,
    inverse_traces,
    solve_triangular,
    squares,
)
from ddtorch.linalg.tuning import best_penalty, candidate_penalties

_CLEARANCE = 100  # of the cut-off by K + λI, beyond which no mode is dropped
_FAR = 1e4  # a sample is far if its k(z, z) is this many times the median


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


def _shrinkage(gram: torch.Tensor) -> torch.Tensor:
    """(trials, samples) factors that bring far samples in, and are 1 for all the others.

    Under a kernel that grows with its inputs, one far sample would otherwise lift the cut-off
    above the modes of all the rest.
    """
    diagonal = gram.diagonal(dim1=1, dim2=2)
    usual = diagonal.sort(1).values[:, (diagonal.shape[1] - 1) // 2, None]
    return torch.where((diagonal > _FAR * usual) & (usual > 0), (usual / diagonal).sqrt(), 1)


def _modes(
    gram: torch.Tensor, constant: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The ascending eigenvalues, the eigenvectors and the (trials, 1) cut-off.

    A (trials, samples, 1) unit vector `constant` is projected out, and is then the last mode.
    """
    diagonal = gram.diagonal(dim1=1, dim2=2)
    if constant is not None:
        image = gram @ constant
        lift = constant.mT @ image + (2 * diagonal.sum(1) + 1e-300)[:, None, None]
        gram = (gram - constant * image.mT).addcmul_(lift * constant - image, constant.mT)
    values, vectors = torch.linalg.eigh(gram)
    return values.clamp(min=0), vectors, _cutoff(diagonal)[:, -1:]


@dataclass(frozen=True)
class KernelBasis:
    """The features k(z, Z) K^(−1/2), on which ridge regression is kernel ridge regression.

    Weights x stand for α = `inverse_root` x. The leading axis of trials may be left out.

    >>> twice = torch.ones(1, 2, 2).double()  # the kernel of a sample and its copy
    >>> KernelBasis.of(twice).features(twice)[0].round(decimals=4).tolist()
    [[0.7071, 0.7071], [0.7071, 0.7071]]
    """

    inverse_root: torch.Tensor  # (trials, samples, samples)
    dropped_modes: torch.Tensor  # (trials, samples, any): orthonormal columns, and zero ones
    kernel_means: torch.Tensor  # (trials, 1, samples): taken from k(z, Z), given an intercept

    @staticmethod
    def of(gram: torch.Tensor, intercept: bool = False) -> KernelBasis:
        scales = _shrinkage(gram)[..., None]
        constant = scales / scales.norm(dim=1, keepdim=True)
        means = intercept * (constant.square().mT @ gram)
        shrunk = (gram * scales).mul_(scales.mT)
        values, vectors, cutoff = _modes(shrunk, constant if intercept else None)
        kept = values > cutoff
        kept[:, -1] &= not intercept
        halves = torch.where(kept, values.rsqrt(), 0)[..., None]
        some = ~kept.all(0)
        dropped = vectors[..., some] * ~kept[:, None, some]
        return KernelBasis((vectors @ (halves * vectors.mT)).mul_(scales), dropped, means)

    @staticmethod
    def holding(gram: torch.Tensor, duals: torch.Tensor) -> tuple[KernelBasis, torch.Tensor]:
        """A basis that drops nothing, and its weights for any (trials, samples, outputs) α.

        A penalised α has a part in every mode. Those under the cut-off are raised to it.
        """
        scales = _shrinkage(gram)[..., None]
        values, vectors, cutoff = _modes((gram * scales).mul_(scales.mT), None)
        roots = values.maximum(cutoff).clamp(min=1e-300).sqrt()[..., None]
        inverse_root = (vectors @ (vectors.mT / roots)).mul_(scales)
        basis = KernelBasis(inverse_root, vectors[..., :0], torch.zeros_like(gram[:, :1]))
        return basis, vectors @ (roots * (vectors.mT @ (duals / scales)))

    def features(self, cross: torch.Tensor) -> torch.Tensor:
        """(trials, rows, samples), from the kernel of those rows with the samples."""
        raw = (cross - self.kernel_means) @ self.inverse_root
        # The root magnifies rounding, which in a dropped mode would pass for a feature.
        return raw - raw @ self.dropped_modes @ self.dropped_modes.mT


@dataclass(frozen=True)
class KernelSpectrum:
    """The eigenpairs of K, which serve every penalty. With an intercept they are those of the
    centred K, without the constant vector."""

    values: torch.Tensor  # (trials, modes), ascending
    vectors: torch.Tensor  # (trials, samples, modes)
    means: torch.Tensor | None  # (trials, 1, samples): K's column means, given an intercept
    cutoff: torch.Tensor  # (trials, 1)
    originals: torch.Tensor | None = None  # (samples,): the first of each one's copies

    @staticmethod
    def of(gram: torch.Tensor, intercept: bool = False) -> KernelSpectrum:
        samples, means, constant = gram.shape[1], None, None
        if intercept:
            means = gram.mean(1, keepdim=True)
            constant = torch.full_like(means.mT, samples**-0.5)
        (values, vectors, cutoff), modes = _modes(gram, constant), samples - intercept
        return KernelSpectrum(values[:, :modes], vectors[..., :modes], means, cutoff)

    def inverse(self, ridges: torch.Tensor) -> torch.Tensor:
        """1/(e + λ), or 0 for a dropped mode: (trials, modes, fits) for (trials, fits) λ."""
        inverse, cutoff = 1 / (self.values[..., None] + ridges[:, None]), self.cutoff[..., None]
        is_clear = _CLEARANCE * cutoff * inverse.sum(1, keepdim=True) < 1
        return torch.where(is_clear | (self.values[..., None] > cutoff), inverse, 0)

    def _by_group(self, values: torch.Tensor) -> torch.Tensor:
        """Sum (trials, samples, …) over copies, at unit length, so they are left out together."""
        if self.originals is None:
            return values
        _, group, counts = self.originals.unique(return_inverse=True, return_counts=True)
        sums = torch.zeros_like(values[:, : len(counts)]).index_add_(1, group, values)
        return sums / counts.to(values).sqrt().reshape(-1, *[1] * (values.ndim - 2))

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
            vectors, own = self._by_group(self.vectors), self._by_group(duals)
            squared = vectors.square()
            diagonal, slack = squared @ inverse, squared @ dropped
            outside = apply(vectors, dropped[..., None] * projected)
            interpolated = slack <= self.cutoff[..., None] * diagonal
            penalties = ridges[:, None]
            loo_sse = squares(
                left_out_with_care(outside, slack, own, diagonal, penalties, interpolated)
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
    clear = (_CLEARANCE * cutoff * inverse_traces(lower) < 1).all(0).cumprod(0).sum()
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


def _on_features(
    gram: torch.Tensor,
    y: torch.Tensor,
    ridges: Sequence[float | None],
    intercept: bool,
    loo: bool,
    originals: torch.Tensor | None,
) -> Iterator[KernelFits]:
    """The fits on all the samples, by least squares on `KernelBasis`. It spans twice as many
    orders of magnitude as an eigendecomposition of K, which far samples need."""
    basis, size = KernelBasis.of(gram, intercept), gram.shape[1]
    features = basis.features(gram)
    rows, targets = (drop_mean(each) if intercept else each for each in (features, y))
    system = System(Columns.of(rows), targets, loo, intercept)
    if originals is not None:
        firsts, counts = originals.unique(return_counts=True)
        system = system.merged(firsts, counts.to(y))
    for position, ridge in enumerate(ridges):
        penalty = y.new_full((len(y), 1), ridge or 0.0)
        (fits,) = tuned_path(system, [size]) if ridge is None else fit_all(system, [size], penalty)
        assert fits.weights is not None
        duals = apply(basis.inverse_root, fits.weights)
        fitted = apply(features.mean(1, True), fits.weights) + apply(basis.kernel_means, duals)
        yield KernelFits(
            [position],
            duals,
            intercept * (y.mean(1, keepdim=True) - fitted[:, 0]),
            penalty if fits.ridge is None else fits.ridge,
            torch.full_like(penalty, torch.nan) if fits.rank is None else fits.rank,
            fits.train_sse,
            squares(fits.weights),
            fits.loo_sse,
        )


def kernel_path(
    gram: torch.Tensor,
    y: torch.Tensor,
    counts: Sequence[int],
    ridges: Sequence[float | None],
    *,
    intercept: bool = False,
    loo: bool = False,
    originals: torch.Tensor | None = None,
) -> Iterator[KernelFits]:
    """Fit the first `counts[j]` samples at the penalty `ridges[j]`, for every j, in any order.

    `originals` gives each sample's first copy, and leave-one-out then leaves copies out together.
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
    nests &= originals is None or not loo
    by_count: dict[int, list[int]] = defaultdict(list)
    for ridge, positions in by_ridge.items():
        sizes = [counts[j] for j in positions]
        if nests and ridge is not None and (fits := _nested(gram, y, sizes, ridge, intercept, loo)):
            yield replace(fits, index=positions[: len(fits.index)])
            positions = positions[len(fits.index) :]
        for position in positions:
            by_count[counts[position]].append(position)
    for count, positions in by_count.items():
        block, own = gram[:, :count, :count], y[:, :count]
        firsts = None if originals is None else originals[:count]
        if (_shrinkage(block) < 1).any():
            asked = [ridges[j] for j in positions]
            for fits in _on_features(block, own, asked, intercept, loo, firsts):
                yield replace(fits, index=[positions[fits.index[0]]])
            continue
        spectrum = replace(KernelSpectrum.of(block, intercept), originals=firsts)
        penalties = [
            spectrum.tuned(own) if (ridge := ridges[j]) is None else y.new_full((len(y), 1), ridge)
            for j in positions
        ]
        is_scored = loo or any(ridges[j] is None for j in positions)
        yield replace(spectrum.fit(own, torch.cat(penalties, 1), is_scored), index=positions)
