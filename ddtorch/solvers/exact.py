"""The ridge or minimum-norm solution by direct factorisation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from ddtorch.job import Job
from ddtorch.lazy import torch
from ddtorch.linalg.samples import sample_path
from ddtorch.linalg.system import Fits
from ddtorch.models import LinearModel
from ddtorch.scoring import score
from ddtorch.settings import require
from ddtorch.solvers.base import Sharing
from ddtorch.solvers.linear import LinearSolver, Stage, exact_fits, penalties

if TYPE_CHECKING:
    from ddtorch.experiment import Point


@dataclass(frozen=True, kw_only=True)
class Exact(LinearSolver):
    """All the widths, fake-feature counts, sample counts or penalties of a sweep share work."""

    def is_direct(self, point: Point) -> bool:
        return point.tasks == 1

    def sharing(self, point: Point) -> Sharing:
        model, options = point.model, super().sharing(point)
        if not self.is_direct(point) or not isinstance(model, LinearModel) or not model.nested:
            return options
        options += (("ridge", "fake_features"),)
        rows_nest = point.data.nested_in_rows and not point.intercept
        if rows_nest and isinstance(point.ridge, float) and not point.loo:
            options += (("data.n",),)
        return options

    def points_per_job(self, point: Point) -> int | None:
        return None

    def stacks(self, point: Point) -> bool:
        return True

    def train(self, stage: Stage) -> tuple[torch.Tensor, torch.Tensor | bool]:
        assert stage.exact is not None
        return stage.exact, True

    def _all_fits(self, job: Job) -> Iterator[Fits]:
        design, lead = job.design(), job.lead
        system = design.system(loo=lead.loo, predicts=not job.keeps_model)
        if job.points[0].n == lead.n:
            yield from exact_fits(system, design, job.points)
            return
        ridge = penalties(design, [lead])
        for fits in sample_path(system, [point.n for point in job.points], float(ridge[0, 0])):
            yield replace(fits, ridge=ridge.expand(-1, len(fits.index)))

    def fit(self, job: Job) -> None:
        if not self.is_direct(job.lead):
            super().fit(job)
            return
        for fits in self._all_fits(job):
            job.record(fits.index, score(job.design(), [job.points[j] for j in fits.index], fits))
            if fits.weights is not None:
                self.keep(job, job.design(), fits.weights)


@dataclass(frozen=True, kw_only=True)
class Predict(Exact):
    """Fit nothing: the rows hold only the theory's prediction."""

    lacks: ClassVar[tuple[str, ...]] = ("partitions", "loo")

    def check(self, point: Point) -> None:
        require(
            point.theory and (point.pool or point.knows_truth),
            "solver=predict has nothing to predict from. Set pool=…, "
            "or use model=linear on data=gaussian.",
        )

    def memory(self, point: Point) -> int:
        return 0

    def fit(self, job: Job) -> None:
        job.record(range(len(job.points)), {})
