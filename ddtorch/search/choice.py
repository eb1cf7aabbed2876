"""The search: coarse on few rows and features, then refined, with ties going to the simpler."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce

import numpy as np

from ddtorch.lazy import torch
from ddtorch.search.penalties import Losses, PenaltyPath

# A bandwidth is 2^(step/2) times the inputs' root-mean-square length: √d once standardised.
_COARSE_STEPS, _FURTHEST_STEP = (-6, -3, 0, 3, 6), 12
_FEW_ROWS, _COARSE_ROWS, _REFINING_ROWS = 1000, 2000, 6000
_WORTHWHILE = 0.99  # the features are tripled while the error falls below this share of itself


@dataclass(frozen=True, eq=False)
class Family:
    """A feature map whose width, and perhaps whose bandwidth, is to be chosen.

    `columns(inputs, width, bandwidth)` gives the (rows, width) matrix that the penalty applies to.
    """

    name: str
    columns: Callable[[torch.Tensor, int, float | None], torch.Tensor]
    widths: Sequence[int] | None = None  # each is tried; None widens for as long as it pays
    has_bandwidth: bool = False
    margin: float = 1.0  # the standard errors by which it must beat a simpler family


@dataclass(frozen=True, eq=False)
class Fit:
    """One feature matrix at its best penalty, with each row's loss when it is left out."""

    family: Family
    width: int
    bandwidth: float | None
    ridge: float
    squared: np.ndarray = field(repr=False)
    wrong: np.ndarray = field(repr=False)
    weights: torch.Tensor = field(repr=False)  # (width, outputs)
    intercept: torch.Tensor = field(repr=False)
    curve: dict[str, np.ndarray] = field(repr=False)  # the scores at every penalty

    @property
    def loo_mse(self) -> float:
        return float(self.squared.mean())

    @property
    def loo_error(self) -> float:
        return float(self.wrong.mean())


@dataclass(frozen=True)
class Choice:
    """What a search found."""

    best: Fit
    finalists: list[Fit]  # the best of each family
    flexible: Fit  # the best after the first family, or that one if it is alone
    tried: list[Fit]  # every fit that was made on all the rows


def ties(losses: np.ndarray, lowest: np.ndarray, margin: float = 1.0) -> np.ndarray:
    """Which columns of (rows, fits) `losses` are not clearly above the (rows,) `lowest`.

    Clearly is by more than `margin` standard errors of the difference, taken row by row.
    """
    excess = np.subtract(losses, lowest[:, None], dtype=float)
    return np.asarray(excess.mean(0) <= margin * excess.std(0) / math.sqrt(len(excess)))


def _best_of(squared: np.ndarray, wrong: np.ndarray, classes: bool) -> int:
    """The column of least squared error; for classes, among those that misclassify least.

    A count of mistakes moves in steps and by chance, so it only rules fits out.
    """
    errors = squared.mean(0)
    if classes:
        errors[~ties(wrong, wrong[:, wrong.mean(0).argmin()])] = np.inf
    return int(errors.argmin())


def widest(rows: int, inputs: int) -> int:
    """The most random features worth a wait of seconds: far past the peak, if that is in reach."""
    by_time = min(max(10 * rows, 1000), 4000) if rows <= 2000 else 1500
    by_memory = min(2 * 10**8 // rows, 5 * 10**7 // inputs)
    return max(min(by_time, by_memory), 100)


def memory(rows: int, inputs: int, width: int) -> int:
    """The peak bytes of a fit: three matrices of features, a Gram matrix's factors, the draws."""
    return 8 * (3 * rows * width + 4 * min(rows, width) ** 2 + inputs * (rows + width))


def is_quick(rows: int, width: int) -> bool:
    """Whether a fit with next to no penalty, which needs the slow SVD, takes moments."""
    return rows * width * min(rows, width) <= 2 * 10**9


@dataclass(frozen=True)
class Search:
    """Fits to (rows, inputs) `inputs` and (rows, outputs) `targets`, one-hot if `classes`.

    With `ridges`, only those penalties are tried. `counts` says how often each row occurs.

    >>> x = torch.linspace(-2, 2, 50).double()[:, None]
    >>> line = Family("line", lambda x, width, _: x, [1])
    >>> powers = Family("powers", lambda x, width, _: x ** torch.arange(1, width + 1), [2, 3])
    >>> [Search(x, y + x.mul(40).sin()).choose([line, powers]).best.family.name for y in (x, x**3)]
    ['line', 'powers']
    """

    inputs: torch.Tensor
    targets: torch.Tensor
    classes: bool = False
    ridges: Sequence[float] | None = None
    counts: torch.Tensor | None = None

    def fit(self, family: Family, width: int, bandwidth: float | None, rows: int = 0) -> Fit:
        """One factorisation and its best penalty: on all the rows, or on about `rows` of them."""
        stride = -(-len(self.inputs) // rows) if rows else 1
        # Sorted or periodic files are common, so a part of the rows is drawn at random.
        part = np.random.default_rng(0).permutation(len(self.inputs))[::stride]
        inputs, targets = (x[part] if stride > 1 else x for x in (self.inputs, self.targets))
        counts = self.counts[part] if self.counts is not None and stride > 1 else self.counts
        path = PenaltyPath(family.columns(inputs, width, bandwidth), targets, self.ridges, counts)
        losses = path.losses()
        best = self._best_penalty(losses)
        curve = {
            "ridge": losses.ridges,
            "train_mse": losses.train_mse,
            "loo_mse": losses.squared.mean(0),
            "weight_norm": losses.weight_norm,
        }
        squared, wrong = losses.squared[:, best].copy(), losses.wrong[:, best].copy()
        ridge = float(losses.ridges[best])
        return Fit(family, width, bandwidth, ridge, squared, wrong, *path.fit(best), curve)

    def _best_penalty(self, losses: Losses) -> int:
        allowed = np.flatnonzero(losses.is_steady | (not losses.is_steady.any()))
        squared, wrong = losses.squared[:, allowed], losses.wrong[:, allowed]
        return int(allowed[_best_of(squared, wrong, self.classes)])

    def _best(self, fits: Sequence[Fit]) -> Fit:
        squared, wrong = (
            np.column_stack([getattr(fit, name) for fit in fits]) for name in ("squared", "wrong")
        )
        return fits[_best_of(squared, wrong, self.classes)]

    def _tune_bandwidth(self, family: Family, width: int) -> float:
        """Try a few bandwidths on part of the rows, then walk downhill from the best of them."""
        length = math.sqrt(float(self.inputs.var(0, correction=0).sum())) or 1.0

        def bandwidth(step: int) -> float:
            return float(f"{length * 2 ** (step / 2):.3g}")

        @cache
        def error(step: int, rows: int) -> float:
            return self.fit(family, width, bandwidth(step), rows).loo_mse

        coarse, fine = (min(len(self.inputs), rows) for rows in (_COARSE_ROWS, _REFINING_ROWS))
        best = min(_COARSE_STEPS, key=lambda step: error(step, coarse))
        for direction in (-1, 1):
            while abs(step := best + direction) <= _FURTHEST_STEP and (
                error(step, fine) < error(best, fine)
            ):
                best = step
        return bandwidth(best)

    def _coarse(self, family: Family) -> list[Fit]:
        """The fits at the family's own widths, or else one with few enough features to be quick."""
        rows, inputs = self.inputs.shape
        most = max(family.widths or [widest(rows, inputs)])
        width, bandwidth = min(most, 1000 if rows <= _FEW_ROWS else 500), None
        if family.has_bandwidth:
            bandwidth = self._tune_bandwidth(family, width)
        return [self.fit(family, each, bandwidth) for each in family.widths or [width]]

    def _widened(self, fit: Fit) -> list[Fit]:
        """Ever wider fits, for as long as that pays. More features only make a draw less noisy."""
        rows, inputs = self.inputs.shape
        fits, most = [fit], widest(rows, inputs)
        while fit.width < most:
            width = most if rows <= _FEW_ROWS else min(3 * fit.width, most)
            fits.append(fit := self.fit(fit.family, width, fit.bandwidth))
            if fit.loo_mse > _WORTHWHILE * fits[-2].loo_mse:
                break
        return fits[1:]

    def _beats(self, fit: Fit, holder: Fit) -> bool:
        """Whether `fit` is better by its family's margin.

        One outlier can hide a real gain in the spread of the squared errors. So it is enough that
        their mean is lower while the absolute errors clear the margin; alone, they must clear it
        with a standard error to spare.
        """
        margin = fit.family.margin
        if self.classes:
            return not ties(holder.wrong[:, None], fit.wrong, margin)[0]
        old, new = holder.squared[:, None], fit.squared
        usually = fit.loo_mse < holder.loo_mse and not ties(old**0.5, new**0.5, margin)[0]
        return usually or not ties(old, new, margin + 1)[0]

    def _winner(self, fits: Sequence[Fit]) -> Fit:
        """The first fit, unless a later one beats the holder."""
        return reduce(lambda holder, fit: fit if self._beats(fit, holder) else holder, fits)

    def choose(self, families: Sequence[Family]) -> Choice:
        """Compare `families`, the simplest first. Only the most promising one is widened."""
        explored = {family: self._coarse(family) for family in families}
        finalists = {family: self._best(fits) for family, fits in explored.items()}
        if open_ended := [fit for family, fit in finalists.items() if family.widths is None]:
            family = self._winner(open_ended).family
            explored[family] += self._widened(finalists[family])
            finalists[family] = explored[family][-1]
        best = list(finalists.values())
        winner = self._winner(best)
        flexible = self._winner(best[1:] or best) if winner is best[0] else winner
        return Choice(winner, best, flexible, [fit for fits in explored.values() for fit in fits])
