"""The exact solutions of a job's points: what `exact` returns, and the others are held against."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ddtorch.data.tables.copies import ProblemWithCopies
from ddtorch.engines.stages import LinearStage, LossStage
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.features.design import Design
from ddtorch.lazy import torch
from ddtorch.linalg.logistic import logistic_path
from ddtorch.linalg.path import fit_all
from ddtorch.linalg.penalties import tuned_path
from ddtorch.linalg.system import Fits, System
from ddtorch.models import NTK, LinearModel
from ddtorch.scores.linear import rank_of
from ddtorch.scores.predictions import Scores
from ddtorch.settings import require
from ddtorch.solvers import Exact


def penalties(design: Design, points: Sequence[Point]) -> torch.Tensor:
    """(trials, points) penalties on the unscaled columns; NaN where leave-one-out is to choose."""
    claimed = (point.solver.penalty(point) for point in points)
    asked = [p.ridge if v is None else v for p, v in zip(points, claimed, strict=True)]
    fixed = [
        np.nan if isinstance(value, str) else value / point.scale**2
        for point, value in zip(points, asked, strict=True)
    ]
    values = np.tile(fixed, (len(design.y), 1))
    for column, point in enumerate(points):
        if asked[column] == "optimal" and (truth := design.problem.truth):
            sizes = point.n, point.width, point.fake_features
            values[:, column] = truth.optimal_ridge(*sizes)
    return design.problem.draws.tensor(values)


def exact_fits(system: System, design: Design, points: Sequence[Point]) -> Iterator[Fits]:
    """The ridge or minimum-norm fit of each point, with the penalty that it used."""
    ridges = penalties(design, points)
    tuned = ridges[0].isnan().tolist()
    if isinstance(design.problem, ProblemWithCopies) and (system.loo or any(tuned)):
        system = system.merged(*design.problem.distinct())
    if given := [j for j, unknown in enumerate(tuned) if not unknown]:
        for fits in fit_all(system, [points[j].params for j in given], ridges[:, given]):
            placed = fits.at(given)
            yield replace(placed, ridge=ridges[:, list(placed.index)])
    if chosen := [j for j, unknown in enumerate(tuned) if unknown]:
        for fits in tuned_path(system, [points[j].params for j in chosen]):
            yield fits.at(chosen)


def _is_logistic(point: Point) -> bool:
    """The outputs of `ntk` share their weights, so it is no logistic regression."""
    model = point.model
    is_plain = isinstance(model, LinearModel) and not isinstance(model, NTK)
    return is_plain and point.identity["model.loss"] == "cross_entropy"


def is_exact_classifier(point: Point) -> bool:
    """Whether it asks for logistic regression's minimiser."""
    return _is_logistic(point) and type(point.solver) is Exact


def check_exact_classifier(point: Point) -> None:
    require(
        point.ridge or point.source.outputs == 2,
        "With more than two classes, solver=exact needs ridge above 0 under cross_entropy: "
        "separable classes have no minimiser. Try ridge=0.001.",
    )


def has_reference(point: Point) -> bool:
    """CoCoA is held against the centralised fit on one task, if one process has every column."""
    return point.solver.algorithm != "cocoa" or point.solver.process_count == point.tasks == 1


@dataclass(frozen=True)
class Reference:
    """The exact fits of all a job's points on one task, which share their factorisations."""

    design: Design
    weights: torch.Tensor  # in the layout of the points' stage, with a fit for each point
    ridge: torch.Tensor  # (trials, points)
    scores: Scores  # `rank` and `loo_mse`; or the `solved` and `separates` of a `LossStage`

    @staticmethod
    def of(design: Design, points: Sequence[Point]) -> Reference | None:
        if not has_reference(points[-1]):
            return None
        make = _least_squares if points[-1].is_least_squares else _other_loss
        return make(design, points)

    def reached_from(
        self, start: torch.Tensor, index: Sequence[int], sizes: Sequence[int]
    ) -> torch.Tensor:
        """Where gradient descent from `start` ends, for the points at `index` with these sizes.

        Without a penalty, whatever this task's rows cannot see stays as it was.
        """
        exact, design = self.weights[:, : start.shape[1], list(index)], self.design
        for column, (position, size) in enumerate(zip(index, sizes, strict=True)):
            ridge, own = self.ridge[:, position, None], start[:, :size, column, None]
            if own.any() and not ridge.any():
                system = replace(design.system(), y=design.train.times(own)[:, :, 0])
                (seen,) = fit_all(system, [size], ridge)
                assert seen.weights is not None
                exact[:, :size, column, None] += own - seen.weights
        return exact


def _least_squares(design: Design, points: Sequence[Point]) -> Reference:
    (trials, _, outputs), lead = design.y.shape, points[-1]
    weights = design.y.new_zeros(trials, lead.params, len(points), outputs)
    ridge, rank, loo_mse = design.y.new_full((3, trials, len(points)), torch.nan)
    for fits in exact_fits(design.system(loo=lead.loo), design, points):
        assert fits.weights is not None and fits.ridge is not None
        index = list(fits.index)
        weights[:, : fits.weights.shape[1], index], ridge[:, index] = fits.weights, fits.ridge
        rank[:, index] = rank_of(fits).get("rank", torch.nan)
        if fits.loo_sse is not None:
            loo_mse[:, index] = fits.loo_sse / lead.n
    scores = {"rank": rank}
    if lead.loo or any(point.ridge == "loo" for point in points):
        scores["loo_mse"] = loo_mse
    return Reference(design, weights, ridge, scores)


def _other_loss(design: Design, points: Sequence[Point]) -> Reference:
    """Only logistic regression has an exact fit, and with many classes only under a penalty."""
    (trials, _, outputs), lead, ridge = design.y.shape, points[-1], penalties(design, points)
    weights = design.y.new_zeros(trials, 1 + lead.params, len(points), outputs)
    solved, separates = torch.zeros_like(ridge, dtype=torch.bool).repeat(2, 1, 1)
    index = [j for j, point in enumerate(points) if point.ridge or outputs == 2]
    if index and _is_logistic(lead):
        features = design.system().to_samples(design.train.block(0, lead.params))
        asked = [points[j].params for j in index], ridge[0, index].tolist(), lead.intercept
        for trial, targets in enumerate(design.problem.targets):
            for place, fit in logistic_path(features[trial], targets, *asked):
                j, stacked = index[place], fit.stacked(outputs)
                weights[trial, : len(stacked), j] = stacked
                solved[trial, j], separates[trial, j] = fit.converged, fit.separates
    return Reference(design, weights, ridge, {"solved": solved, "separates": separates})


def stage_of(
    work: Workspace,
    index: Sequence[int],
    design: Design,
    reference: Reference | None,
    task: int = 0,
    visit: int = 0,
    start: torch.Tensor | None = None,
) -> LinearStage:
    """Of the job's points at `index`, which start from zero unless they have learnt a task."""
    points, (trials, _, outputs) = [work.points[j] for j in index], design.y.shape
    lead = points[-1]
    if start is None:
        size = lead.params + (not lead.is_least_squares)
        start = design.y.new_zeros(trials, size, len(index), outputs)
    fields: dict[str, Any] = {"points": points, "index": index, "task": task, "visit": visit}
    fields |= {"design": design, "start": start}
    if lead.source.n_val and not work.validates:
        fields["validation"] = work.validation.design(task)
    if reference is None:
        return LinearStage(ridge=penalties(design, points), **fields)
    fields["ridge"] = reference.ridge[:, list(index)]
    fields["exact"] = reference.reached_from(start, index, [point.params for point in points])
    scores = {name: values[:, list(index)] for name, values in reference.scores.items()}
    if lead.is_least_squares:
        return LinearStage(exact_scores=scores, **fields)
    fields |= scores
    return LossStage(**fields)
