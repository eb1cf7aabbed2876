"""The exact solutions of a job's points: what `exact` returns, and the others are held against."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ddtorch.experiment import Point
from ddtorch.features.design import Design
from ddtorch.lazy import torch
from ddtorch.linalg.path import fit_all
from ddtorch.linalg.penalties import tuned_path
from ddtorch.linalg.system import Fits, System
from ddtorch.scores.linear import rank_of
from ddtorch.scores.predictions import Scores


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
        if asked[column] == "optimal" and design.truth:
            sizes = point.n, point.width, point.fake_features
            values[:, column] = design.truth.optimal_ridge(*sizes)
    return design.problem.draws.tensor(values)


def exact_fits(system: System, design: Design, points: Sequence[Point]) -> Iterator[Fits]:
    """The ridge or minimum-norm fit of each point, with the penalty that it used."""
    ridges = penalties(design, points)
    tuned = ridges[0].isnan().tolist()
    if given := [j for j, unknown in enumerate(tuned) if not unknown]:
        for fits in fit_all(system, [points[j].params for j in given], ridges[:, given]):
            placed = fits.at(given)
            yield replace(placed, ridge=ridges[:, list(placed.index)])
    if chosen := [j for j, unknown in enumerate(tuned) if unknown]:
        for fits in tuned_path(system, [points[j].params for j in chosen]):
            yield fits.at(chosen)


@dataclass(frozen=True)
class Reference:
    """The exact fits of all a job's points on one task, which share their factorisations."""

    design: Design
    weights: torch.Tensor  # (trials, features, points, outputs)
    ridge: torch.Tensor  # (trials, points)
    scores: Scores  # `rank`, and `loo_mse` if it is wanted

    @staticmethod
    def of(design: Design, points: Sequence[Point]) -> Reference:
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
        scores = {"rank": rank, "loo_mse": loo_mse} if lead.loo else {"rank": rank}
        return Reference(design, weights, ridge, scores)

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
