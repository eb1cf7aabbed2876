"""The `exact` engine, which factorises, and the one that fits nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from ddtorch.engines.base import Sharing, checked
from ddtorch.engines.memory import LinearSizes
from ddtorch.engines.references import exact_fits, penalties
from ddtorch.engines.stages import LinearStage
from ddtorch.engines.tasks import Learnt, StagedEngine
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.linalg.samples import sample_path
from ddtorch.linalg.system import Fits
from ddtorch.models import LinearModel
from ddtorch.scores.linear import score_fits, with_losses
from ddtorch.scores.rows import Outcome
from ddtorch.scores.weights import needs_values
from ddtorch.settings import require
from ddtorch.solvers import LinearSolver

_ASSUMED = ("solver.prior", "solver.noise_var")  # as numbers, these are only a penalty
_SEQUENCE_WEIGHTS = 2**20  # in one trial of a job


def is_ridge(point: Point) -> bool:
    return point.solver.penalty(point) is not None


@dataclass(frozen=True)
class ExactEngine(StagedEngine):
    """The widths, fake-feature counts, sample counts or penalties of a sweep share their work.

    Task sequences, and LMMSE with assumed matrices, go stage by stage.
    """

    name: ClassVar[str] = "exact"

    def supports(self, point: Point) -> bool:
        return point.solver.algorithm == "exact" and point.is_least_squares

    def sharing(self, point: Point) -> Sharing:
        if not is_ridge(point):
            return ((),)
        model, options = point.model, super().sharing(point)
        if point.tasks > 1 or not isinstance(model, LinearModel) or not model.nested:
            return tuple(keys + _ASSUMED for keys in options)
        options = tuple(keys + _ASSUMED for keys in (*options, ("ridge", "fake_features")))
        rows_nest = point.data.nested_in_rows and not point.intercept
        if rows_nest and isinstance(point.ridge, float) and not point.loo:
            options += (("data.n",),)
        return options

    def points_per_job(self, point: Point) -> int | None:
        """In a task sequence, every point's weights are held several times over."""
        if point.tasks == 1:
            return None
        return max(16, _SEQUENCE_WEIGHTS // (point.params * point.source.outputs))

    def memory(self, points: Sequence[Point], trials: int) -> int:
        lead, sizes = points[-1], LinearSizes(points, trials)
        if not is_ridge(lead):
            return sizes.staged(LinearSizes.assumed_covariances, stacks=True, whole=True)
        if lead.tasks > 1:  # each later task is fitted again, from where the last one ended
            again = LinearSizes([lead], trials).exact_fits(predicts=False)
            return sizes.staged(lambda _: again, stacks=True)
        return sizes.features() + sizes.exact_fits(predicts=True)

    def stacks(self, point: Point) -> bool:
        return True

    def learn(self, work: Workspace, stage: LinearStage) -> Learnt:
        return Learnt(*checked(stage.lead.solver, LinearSolver).train(stage))

    @staticmethod
    def _all_fits(work: Workspace) -> Iterator[Fits]:
        design, lead = work.design(), work.lead
        system = design.system(loo=lead.loo, predicts=not (work.keeps_model or needs_values()))
        if work.points[0].n == lead.n:
            yield from exact_fits(system, design, work.points)
            return
        ridge = penalties(design, [lead])
        for fits in sample_path(system, [point.n for point in work.points], float(ridge[0, 0])):
            yield replace(fits, ridge=ridge.expand(-1, len(fits.index)))

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        lead = work.lead
        if lead.tasks > 1 or not is_ridge(lead):
            yield from super().fit(work)
            return
        for fits in self._all_fits(work):
            scores = score_fits(work.design(), [work.points[j] for j in fits.index], fits)
            model = None
            if work.keeps_model and fits.weights is not None:
                model = checked(lead.model, LinearModel).export(
                    work.design(), lead.width, fits.weights
                )
            yield Outcome(fits.index, with_losses(scores), model=model)


@dataclass(frozen=True)
class PredictEngine(ExactEngine):
    """Leaves the rows empty for the theory, in the groups that share its work."""

    name: ClassVar[str] = "predict"

    def supports(self, point: Point) -> bool:
        return point.solver.algorithm == "predict"

    def check(self, point: Point) -> None:
        require(
            point.theory and (point.pool or point.model.has_formula(point)),
            "solver=predict has nothing to predict from. Set pool=…, "
            "or use model=linear, rff, relu or kernel on data=gaussian.",
        )

    def memory(self, points: Sequence[Point], trials: int) -> int:
        return 0

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        yield Outcome(range(len(work.points)), {})
