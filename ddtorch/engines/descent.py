"""`gd` and `sgd` on linear models: each fit's plan, and the rules that all their engines follow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ddtorch.engines.base import asked_plan, trainer_limit
from ddtorch.engines.curve import checks
from ddtorch.engines.stages import LinearStage, LossStage
from ddtorch.experiment import Point
from ddtorch.lazy import torch
from ddtorch.linalg.grams import top_eigenvalue
from ddtorch.linalg.system import squared_lengths
from ddtorch.optim.plan import Plan
from ddtorch.optim.step_sizes import linear_statistics

Converged = Callable[["torch.Tensor"], "torch.Tensor"]  # from weights to (trials, fits) flags
Plans = Sequence[Sequence[Plan]]  # by trial, then by fit
_CHECK_GROWTH = 1.25


def _bounds(stage: LinearStage, width: int, *, samples_matter: bool) -> list[list[float]]:
    """Of A's first columns, for each trial: the largest eigenvalue of AᵀA, and the greatest
    squared length of a sample's rows."""
    gram = stage.grams.at(width)
    eigenvalue = top_eigenvalue(gram)
    if not samples_matter:
        return [[value, 0.0] for value in eigenvalue.tolist()]
    lengths = (
        gram.diagonal(dim1=1, dim2=2)
        if stage.is_wide
        else squared_lengths(stage.centred[..., :width])
    )
    longest = lengths.unflatten(1, (stage.samples, -1)).sum(2).amax(1)
    return torch.stack([eigenvalue, longest], 1).tolist()


def plans_of(stage: LinearStage) -> Plans:
    """The completed plan of every fit, in the units of its module."""
    asked, trials = asked_plan(stage.lead, stage.samples), len(stage.start)
    is_full = asked.batch == stage.samples
    residuals = (torch.zeros_like(stage.ridge) if is_full else stage.leaves_residual()).tolist()
    factor = stage.loss.penalty_factor(stage.start.shape[3])

    @cache
    def bounds(width: int) -> list[list[float]]:
        if not asked.needs_step:
            return [[0.0, 0.0]] * trials
        return _bounds(stage, width, samples_matter=not is_full)

    def plan(trial: int, fit: int, ridge: float) -> Plan:
        point = stage.points[fit]
        eigenvalue, longest = (point.scale**2 * each for each in bounds(point.params)[trial])
        statistics = linear_statistics(
            stage.samples,
            eigenvalue,
            longest,
            loss_curvature=stage.loss.curvature,
            ridge=factor * ridge * point.scale**2,
            trains_intercept=stage.trains_intercept,
            leaves_residual=bool(residuals[trial][fit]),
        )
        return asked.completed(statistics)

    ridges = enumerate(stage.ridge.tolist())
    return [[plan(trial, *each) for each in enumerate(own)] for trial, own in ridges]


def within(stage: LinearStage, tolerance: torch.Tensor | float | None) -> Converged:
    """A fit has converged once it is this near the exact one, relatively.

    A classifier with no penalty may have no minimiser, and could go on for ever. Unless it is told
    how long to train, it ends once it interpolates.
    """
    assert tolerance is not None
    if isinstance(stage, LossStage) and stage.loss.needs_classes and not has_set_length(stage.lead):
        return lambda weights: (stage.distance(weights) <= tolerance) | stage.interpolates(weights)
    return lambda weights: stage.distance(weights) <= tolerance


def has_set_length(point: Point) -> bool:
    limits = (trainer_limit(point, key) for key in ("max_epochs", "max_steps"))
    return bool(point.identity.get("solver.epochs")) or any(limits)


def convergence_checks(plan: Plan) -> list[int]:
    """The epochs after which single steps are tested for convergence."""
    assert plan.epochs
    return checks(plan.epochs, _CHECK_GROWTH)


def leap_counts(total: int) -> list[int]:
    """The gradient steps after each leap: 1, 3, 7, …, up to `total`."""
    return [min(2**leaps - 1, total) for leaps in range(1, total.bit_length() + 1)]


def matched_ridge(
    stage: LinearStage, lr: torch.Tensor, steps: int, solve: Callable[[torch.Tensor], torch.Tensor]
) -> dict[str, Any]:
    """The penalty that damps the same directions as stopping plain descent does, and its error.

    `lr` is each trial's step on the unscaled features. `solve` gives the ridge solution's weights
    for each trial's penalty.
    """
    if stage.lead.tasks > 1:
        return {}
    matched = stage.ridge + stage.samples / (2 * lr[:, None] * float(steps))
    error = stage.scores(solve(matched[:, 0]))["test_mse"]
    return {"matched_ridge": matched * stage.lead.scale**2, "matched_ridge_mse": error}
