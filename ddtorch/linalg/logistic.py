"""Logistic and softmax regression at many widths, by Newton's method.

Two classes have one weight vector x, and minimise Σ log(1 + exp(−s_i a_iᵀx)) + λ‖x‖² for the
signs s_i = ±1. More classes have a vector each, and minimise the summed cross-entropy plus λ times
their squared lengths. This is scikit-learn's `LogisticRegression` with C = 1/(2λ).

Newton's equations are solved by conjugate gradients, for a batch of widths at once, so that the
work is matrix products. A fit that is too ill-conditioned for that goes on alone, preconditioned
by a Cholesky factor of its own Hessian.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ddtorch.lazy import torch
from ddtorch.linalg.columns import identity
from ddtorch.linalg.margin import separators
from ddtorch.linalg.spectrum import Spectrum
from ddtorch.linalg.system import EPS
from ddtorch.settings import require

Operator = Callable[["torch.Tensor"], "torch.Tensor"]

_TOLERANCE = 3e-7  # a bound on the error of the weights, relative to their length
_BATCH = 16  # weight vectors; a matrix product is then no longer bound by memory
_NEWTON_STEPS = 100
_LONGEST_MOVE = 20.0  # of a logit, in the first try along a step
_ABSENT = math.log(EPS)  # the logit of a class with no sample, beside the others'
_FLAT = 1e-11  # curvature, where a sample on the boundary has 1/4


@dataclass(frozen=True)
class Classifier:
    """One fit. With two classes there is one vector, whose logit is that of the second class."""

    weights: torch.Tensor  # (vectors, features)
    offsets: torch.Tensor  # (vectors,)
    converged: bool
    separates: bool = False  # it is the maximum-margin separator, scaled to a least logit of 1

    def stacked(self, outputs: int) -> torch.Tensor:
        """(1 + features, outputs): the intercept above the weights. For two outputs, the one
        vector x is shared out as −x/2 and x/2."""
        stacked = torch.cat([self.offsets[None], self.weights.T])
        return torch.cat([-stacked, stacked], 1) / 2 if outputs == 2 else stacked


def _dot(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Of each fit's (vectors, ·) block: (fits, 1, 1)."""
    return (left * right).sum((1, 2), keepdim=True)


def _without_common_part(step: torch.Tensor) -> torch.Tensor:
    """Adding one vector to every class changes no probability, so none is ever added."""
    return step - step.mean(1, keepdim=True) if step.shape[1] > 1 else step


class _Derivatives:
    """Of the loss, by the (fits, vectors, samples) `logits`, for (classes, samples) one-hot labels.

    No 1 − probability is formed by subtraction, since on separable data that tiny number is all
    that holds the weights.
    """

    def __init__(self, logits: torch.Tensor, labels: torch.Tensor) -> None:
        self.logits, self.labels = logits, labels
        if len(labels) == 2:
            signs = labels[1] - labels[0]
            self.chances = (-signs * logits).sigmoid_()  # of the wrong class
            self.slopes = -signs * self.chances
        else:
            self.chances = logits.softmax(1)
            wrong = self.chances * (1 - labels)
            self.slopes = wrong.addcmul_(labels, wrong.sum(1, keepdim=True), value=-1)

    def curvatures(self) -> torch.Tensor:
        """The Hessian's diagonal."""
        if len(self.labels) == 2:
            return self.logits.sigmoid() * (-self.logits).sigmoid_()
        return self.chances * torch.where(self.labels > 0, -self.slopes, 1 - self.chances)

    def hessian(self, dtype: torch.dtype) -> Operator:
        """The Hessian, as a function of moves in the logits, which it may overwrite."""
        if len(self.labels) == 2:
            curvatures = self.curvatures().to(dtype)
            return lambda moves: moves.mul_(curvatures)
        chances, labels = self.chances.to(dtype), self.labels.to(dtype)

        def product(moves: torch.Tensor) -> torch.Tensor:
            moves -= (labels * moves).sum(1, keepdim=True)
            moves *= chances
            return moves.addcmul_(chances, moves.sum(1, keepdim=True), value=-1)

        return product


def _conjugate_gradients(
    hessian: Operator, precondition: Operator, right: torch.Tensor, share: torch.Tensor, most: int
) -> tuple[torch.Tensor, int]:
    """Solve until each fit's residual has shrunk to `share`; also return the iterations used."""
    solution, residual = torch.zeros_like(right), right.clone()
    direction = precondition(residual).clone()
    size = _dot(residual, direction)
    goal, used = size * share.to(size) ** 2, 0
    while used < most and (open_ := size > goal).any():
        image, used = hessian(direction), used + 1
        curvature = _dot(direction, image)
        length = torch.where(open_ & (curvature > 0), size / curvature, 0)
        solution.addcmul_(length, direction)
        residual.addcmul_(length, image, value=-1)
        smoothed = precondition(residual)
        previous, size = size, _dot(residual, smoothed)
        direction.mul_(torch.where(open_, size / previous, 0)).add_(smoothed)
    return solution, used


@dataclass(frozen=True)
class _Objective:
    """Fits side by side. Weights are (fits, vectors, features), and zero outside `inside`."""

    columns: torch.Tensor  # (features, samples)
    labels: torch.Tensor  # (classes, samples)
    penalty: torch.Tensor  # (fits, 1, features): 2λ, or 0 for the intercept
    inside: torch.Tensor  # (fits, 1, features)

    def hessian(self, of_logits: Operator, columns: torch.Tensor) -> Operator:
        inside, penalty = self.inside.to(columns), self.penalty.to(columns)
        return lambda x: (of_logits(x @ columns) @ columns.T).mul_(inside).addcmul_(penalty, x)

    def gradient(self, weights: torch.Tensor, of_logits: torch.Tensor) -> torch.Tensor:
        return (of_logits @ self.columns.T).mul_(self.inside).addcmul_(self.penalty, weights)

    def at(self, weights: torch.Tensor) -> _Derivatives:
        return _Derivatives(weights @ self.columns, self.labels)

    def advance(
        self, weights: torch.Tensor, here: _Derivatives, step: torch.Tensor
    ) -> _Derivatives:
        """Move `weights`, in place, to near the lowest point along `step`.

        The search goes by the slope, which stays accurate where the loss no longer changes.
        """
        step = _without_common_part(step)
        moves, pulled = step @ self.columns, self.penalty * step
        linear, quadratic = _dot(pulled, weights), _dot(pulled, step)
        first = _dot(here.slopes, moves) + linear
        low, high = torch.zeros_like(first), torch.full_like(first, torch.inf)
        # Where the loss is nearly flat, Newton's step is huge and can land on another flat part.
        length = (_LONGEST_MOVE / moves.abs().amax((1, 2), keepdim=True)).clamp(max=1) * (first < 0)
        for tries_left in reversed(range(30)):
            there = _Derivatives(here.logits.addcmul(length, moves), self.labels)
            slope = _dot(there.slopes, moves) + linear + length * quadratic
            if (settled := (slope.abs() <= -first / 10) | (first >= 0)).all() or not tries_left:
                break
            low, high = torch.where(slope < 0, length, low), torch.where(slope < 0, high, length)
            curvature = _dot(there.hessian(moves.dtype)(moves.clone()), moves) + quadratic
            newton = length - slope / curvature
            safe = (newton > low) & (newton < high.minimum(4 * length))
            guess = torch.where(safe, newton, ((low + high) / 2).minimum(4 * length))
            # The loss is known to have fallen at `low`, so the last try goes back there.
            length = torch.where(settled, length, guess if tries_left > 1 else low)
        weights.addcmul_(length, step)
        return there

    def among(self, fits: torch.Tensor) -> _Objective:
        """Of some of the fits, without the columns that only the others use."""
        inside = self.inside[fits]
        used = int(inside.sum(2).max())
        penalty = self.penalty[fits, :, :used]
        return _Objective(self.columns[:used], self.labels, penalty, inside[..., :used])


def _together(
    objective: _Objective, rough: torch.Tensor, weights: torch.Tensor, budget: int
) -> torch.Tensor:
    """Improve `weights` in place, within `budget` Hessian products; return which have converged.

    The loss curves by at least 2λ, so a fit is within ‖gradient‖/(2λ) of its minimum. The steps
    need not be exact, so they are found on `rough`, a float32 copy of the columns.
    """
    here, least = objective.at(weights), objective.penalty.amax(2, keepdim=True)
    for _ in range(_NEWTON_STEPS):
        gradient = objective.gradient(weights, here.slopes)
        size, scale = _dot(gradient, gradient).sqrt(), least * _dot(weights, weights).sqrt()
        done = (size <= _TOLERANCE * scale).flatten()
        if done.all() or budget <= 0:
            break
        if done.any():
            rest = objective.among(~done)
            own = weights[~done, :, : len(rest.columns)]
            reached = _together(rest, rough, own, budget)
            weights[~done, :, : len(rest.columns)] = own
            return done.masked_scatter(~done, reached)
        # Solve more exactly near the end, but no more so than the tolerance needs.
        share = ((size / scale).sqrt() / 3).maximum(_TOLERANCE * scale / size / 2).clamp(1e-3, 0.1)
        hessian = objective.hessian(here.hessian(rough.dtype), rough[: weights.shape[2]])
        unit = (-gradient / size).to(rough)
        step, used = _conjugate_gradients(hessian, lambda residual: residual, unit, share, budget)
        here = objective.advance(weights, here, step.nan_to_num_(0, 0, 0) * size)
        budget -= used + 2
    return done


def _alone(objective: _Objective, weights: torch.Tensor) -> bool:
    """Improve one fit in place, and return whether it converged. The preconditioner is each
    vector's own block of the Hessian, which for two classes is the whole of it."""
    columns, here = objective.columns, objective.at(weights)
    share = weights.new_tensor(1e-2)
    for _ in range(_NEWTON_STEPS):
        blocks = torch.stack([(columns * each) @ columns.T for each in here.curvatures()[0]])
        # The last term keeps the factor positive. It changes the path, but not where it ends.
        blocks.diagonal(dim1=1, dim2=2).mul_(1 + 1e-13).add_(objective.penalty[0])
        lower, failed = torch.linalg.cholesky_ex(blocks)
        if failed.any():
            return False

        def precondition(residual: torch.Tensor, lower: torch.Tensor = lower) -> torch.Tensor:
            solved = torch.cholesky_solve(residual[0, ..., None], lower)
            return _without_common_part(solved[None, ..., 0])

        gradient = objective.gradient(weights, here.slopes)
        step, _ = _conjugate_gradients(
            objective.hessian(here.hessian(columns.dtype), columns),
            precondition,
            -gradient,
            share,
            200,
        )
        if _dot(step, step) <= (_TOLERANCE / 100) ** 2 * _dot(weights, weights) or (
            (step @ columns).abs().max() < 1e-14
        ):
            weights += step
            if objective.penalty.any() or not len(columns):
                return True
            # With no penalty, a direction in which the loss has gone flat is one that it falls
            # along for ever: some of the samples are separable.
            lengths = columns.square().sum(1).sqrt()
            return bool(torch.linalg.eigvalsh(blocks[0] / lengths / lengths[:, None])[0] > _FLAT)
        here = objective.advance(weights, here, step)
    return False


def _objective(
    columns: torch.Tensor,
    labels: torch.Tensor,
    widths: Sequence[int],
    ridges: Sequence[float],
    intercept: bool,
) -> _Objective:
    """With an intercept, the first of the `columns` is the constant one."""
    index = torch.arange(max(widths) + intercept, device=columns.device) - int(intercept)
    inside = (index < columns.new_tensor(widths)[:, None, None]).to(columns)
    penalty = 2 * columns.new_tensor(ridges)[:, None, None] * (index >= 0)
    return _Objective(columns[: len(index)], labels, penalty, inside)


def _finish_alone(
    columns: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, ridge: float, free: int
) -> bool:
    """`_alone` in the coordinates of the features' row space, where the solution lies; the first
    `free` columns are unpenalised. `weights` is (1, vectors, features), and changes in place."""
    spectrum = Spectrum.by_svd(columns[free:].T[None])
    rank = int((spectrum.values > 0).sum())
    directions = spectrum.to_weights(identity(spectrum.values.shape[1], columns)[None, ..., None])
    basis = torch.block_diag(identity(free, columns), directions[0, :, :rank, 0])
    rotated = weights @ basis
    converged = _alone(_objective(basis.T @ columns, labels, [rank], [ridge], bool(free)), rotated)
    weights.copy_(rotated @ basis.T)
    return converged


def _with_absent_classes(
    matrix: torch.Tensor, targets: torch.Tensor, widths: Sequence[int], ridges: Sequence[float]
) -> Iterator[tuple[int, Classifier]]:
    """An unpenalised intercept would sink for ever for a class with no sample. So the others are
    fitted alone, and it gets no weights and a probability of about one rounding error."""
    present, classes = targets.sum(0) > 0, targets.shape[1]
    count = int(present.sum())
    if count == 1:
        nothing = (matrix.new_zeros(1, width) for width in widths)
        fits = enumerate(Classifier(each, matrix.new_zeros(1), True) for each in nothing)
    else:  # two classes share one vector x as ∓x/2, whose squared lengths add up to ‖x‖²/2
        penalties = [ridge / 2 if count == 2 else ridge for ridge in ridges]
        fits = logistic_path(matrix, targets[:, present], widths, penalties, True)  # type: ignore[assignment]
    for position, fit in fits:
        own = fit.stacked(count)
        typical = (matrix[:, : widths[position]] @ own[1:] + own[0]).logsumexp(1).min()
        stacked = own.new_zeros(len(own), classes)
        stacked[0] = typical + _ABSENT
        stacked[:, present] = own
        vectors = stacked[:, 1:] - stacked[:, :1] if classes == 2 else stacked
        yield position, Classifier(vectors[1:].T, vectors[0], fit.converged)


def logistic_path(
    matrix: torch.Tensor,
    targets: torch.Tensor,
    widths: Sequence[int],
    ridges: Sequence[float],
    intercept: bool = False,
) -> Iterator[tuple[int, Classifier]]:
    """Fit the first `widths[j]` columns at the penalty `ridges[j]`; yield each j with its fit.

    `matrix` is (samples, features) and `targets` is one-hot, (samples, classes). Two separable
    classes have no minimiser at λ = 0, and get the maximum-margin separator, towards which
    gradient descent turns. If only some of their samples are separable there is neither, and the
    fit is returned as not converged. More than two classes need λ > 0.

    >>> matrix = torch.ones(4, 1).double()
    >>> targets = torch.tensor([[1, 0], [0, 1], [0, 1], [0, 1]]).double()
    >>> ((_, fit),) = logistic_path(matrix, targets, widths=[1], ridges=[0.0])
    >>> round(fit.weights.exp().item(), 6)  # the odds of the second class
    3.0
    """
    free, labels = int(intercept), targets.T.contiguous()
    vectors = 1 if len(labels) == 2 else len(labels)
    require(vectors == 1 or all(ridges), "More than two classes need a penalty above 0.")
    if intercept and not labels.sum(1).all():
        yield from _with_absent_classes(matrix, targets, widths, ridges)
        return
    waiting = sorted(range(len(widths)), key=lambda j: (widths[j], -ridges[j]))
    if vectors == 1:
        bare = [j for j in waiting if ridges[j] == 0]
        signs = labels[1] - labels[0]
        for place, found in separators(matrix, signs, [widths[j] for j in bare], intercept):
            waiting.remove(bare[place])
            yield bare[place], Classifier(found.weights[None], found.offset[None], True, True)
    if not waiting:
        return
    columns = matrix[:, : widths[waiting[-1]]].T
    centre = columns.mean(1) * intercept
    # The constant column is scaled like the others, which keeps the Hessian well conditioned.
    constant = float(columns[: widths[waiting[0]]].var(1, correction=0).sum().sqrt()) or 1.0
    ones = columns.new_full((free, len(matrix)), constant)
    columns = torch.cat([ones, columns - centre[:, None]])
    last, size = columns.new_zeros(1, vectors, 0), max(_BATCH // vectors, 4)
    rough = columns.float()
    batches = [[j] for j in waiting if not ridges[j]]
    penalised = [j for j in waiting if ridges[j]]
    batches += [penalised[low : low + size] for low in range(0, len(penalised), size)]
    for batch in batches:
        own_widths, own_ridges = [widths[j] for j in batch], [ridges[j] for j in batch]
        objective = _objective(columns, labels, own_widths, own_ridges, intercept)
        start = torch.nn.functional.pad(last, (0, len(objective.columns) - last.shape[2]))
        weights, done = start * objective.inside, [False] * len(batch)
        if all(own_ridges):
            budget = 100 + min(own_widths[-1], len(matrix))
            done = _together(objective, rough, weights, budget).tolist()
        for place, position in enumerate(batch):
            width = widths[position]
            fit = weights[place : place + 1, :, : free + width]
            converged = done[place] or _finish_alone(
                columns[: free + width], labels, fit, ridges[position], free
            )
            last = fit if converged else last
            slopes = fit[0, :, free:]
            offsets = constant * fit[0, :, :free].sum(1) - slopes @ centre[:width]
            yield position, Classifier(slopes, offsets, converged)
