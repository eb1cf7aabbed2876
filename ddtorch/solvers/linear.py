"""What the solvers of linear models share: exact references, and task sequences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ddtorch.features.design import Design
from ddtorch.job import Job
from ddtorch.lazy import torch
from ddtorch.linalg.columns import HOLD_LIMIT, Columns
from ddtorch.linalg.path import fit_all
from ddtorch.linalg.penalties import tuned_path
from ddtorch.linalg.system import Fits, System, squares
from ddtorch.models import LinearModel, Model
from ddtorch.scoring import Scores, score_weights
from ddtorch.solvers.base import BLOW_UP, Sharing, Solver

if TYPE_CHECKING:
    from ddtorch.experiment import Point
    from ddtorch.training.loop import Schedule

_PARTS = ("included_mse", "fake_mse", "missing_mse")
_MOST_EVALUATIONS = 50  # columns of the task-by-time matrix


def penalties(design: Design, points: Sequence[Point]) -> torch.Tensor:
    """(T, W) penalties on the unscaled columns; NaN where leave-one-out is to choose."""
    asked = [point.solver.penalty(point) for point in points]
    asked = [
        point.ridge if value is None else value for point, value in zip(points, asked, strict=True)
    ]
    fixed = [
        np.nan if isinstance(v, str) or v is None else v / p.scale**2
        for p, v in zip(points, asked, strict=True)
    ]
    values = np.tile(fixed, (len(design.y), 1))
    for column, point in enumerate(points):
        if asked[column] == "optimal" and design.truth:
            values[:, column] = design.truth.optimal_ridge(
                point.n, point.width, point.fake_features
            )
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
class _Reference:
    """The exact fits of all a job's points on one task, which share their factorisations."""

    weights: torch.Tensor  # (T, p, W, k)
    ridge: torch.Tensor  # (T, W)
    loo_mse: torch.Tensor

    @staticmethod
    def of(job: Job, design: Design) -> _Reference:
        (trials, _, outputs), count = design.y.shape, len(job.points)
        weights = design.y.new_zeros(trials, job.lead.params, count, outputs)
        ridge, loo_mse = design.y.new_full((2, trials, count), torch.nan)
        for fits in exact_fits(design.system(loo=job.lead.loo), design, job.points):
            assert fits.weights is not None and fits.ridge is not None
            index = list(fits.index)
            weights[:, : fits.weights.shape[1], index], ridge[:, index] = fits.weights, fits.ridge
            if fits.loo_sse is not None:
                loo_mse[:, index] = fits.loo_sse / job.lead.n
        return _Reference(weights, ridge, loo_mse)


@dataclass
class Stage:
    """Some of a job's points on one task of their sequence. Weights are (T, p, W, k)."""

    job: Job
    index: Sequence[int]
    design: Design
    visit: int
    start: torch.Tensor
    ridge: torch.Tensor  # (T, W), on the unscaled columns
    exact: torch.Tensor | None = None  # where centralised gradient descent from `start` ends
    extra: dict[str, Any] = field(default_factory=dict)  # more columns for the results
    kept: dict[str, Any] = field(default_factory=dict)  # lasts until this task's next visit

    @property
    def points(self) -> list[Point]:
        return [self.job.points[position] for position in self.index]

    @property
    def columns(self) -> Columns:
        return self.design.prefix(self.start.shape[1])

    def aim_at(self, reference: _Reference) -> None:
        index = list(self.index)
        self.exact = reference.weights[:, : self.start.shape[1], index]
        if self.job.lead.loo:
            self.extra["loo_mse"] = reference.loo_mse[:, index]
        # Without a penalty, whatever the new rows cannot see stays as it was.
        for j, point in enumerate(self.points if self.visit else ()):
            if not self.ridge[:, j].any():
                own = self.start[:, : point.params, j : j + 1]
                system = replace(self.design.system(), y=self.design.train.times(own)[:, :, 0])
                (seen,) = fit_all(system, [point.params], self.ridge[:, j : j + 1])
                assert seen.weights is not None
                self.exact[:, : point.params, j : j + 1] += own - seen.weights

    def distance(self, weights: torch.Tensor) -> torch.Tensor:
        assert self.exact is not None
        return (squares(weights - self.exact) / squares(self.exact).clamp(min=1e-300)).sqrt()

    def measure(self, weights: torch.Tensor, positions: Sequence[int] = ()) -> Scores:
        """Score one fit for each point, or any number of them if there is one point."""
        points = self.points * (weights.shape[2] // len(self.index))
        scores = score_weights(self.design, points, weights)
        if self.exact is not None:
            scores["min_norm_distance"] = self.distance(weights)
        return {name: value for name, value in scores.items() if name not in _PARTS}

    def schedule(self, checks: Sequence[int], logs: Sequence[int], **options: Any) -> Schedule:
        from ddtorch.training.loop import Schedule

        job = self.job
        defaults: dict[str, Any] = {
            "checkpoint": job.checkpoint(list(self.index), self.visit),
            "checkpoint_seconds": job.lead.checkpoint_seconds,
            "on_log": job.live(self.index),
        }
        return Schedule(checks, logs if job.logs_history else (), **defaults | options)

    def _objective(self, weights: torch.Tensor) -> torch.Tensor:
        residuals = self.design.y[:, :, None] - self.design.train.times(weights)
        return squares(residuals) + self.ridge * squares(weights)

    def run(self, module: Any) -> torch.Tensor:
        """Train, and return the weights. They are NaN for a fit whose loss has blown up."""
        module.run(self.job.draws.device)
        self.job.add_history(self.index, module.history, self.visit)
        weights = module.weights()
        at_start = self._objective(self.start) + squares(self.design.y[:, :, None])
        blown_up = self._objective(weights) > BLOW_UP * at_start
        return torch.where(blown_up[:, None, :, None], torch.nan, weights)


@dataclass(frozen=True, kw_only=True)
class LinearSolver(Solver):
    """Subclass with `train`, which gets one point at a time unless `stacks` is true."""

    def train(self, stage: Stage) -> tuple[torch.Tensor, torch.Tensor | bool]:
        """The weights after this stage, and whether each of the (T, W) fits converged."""
        raise NotImplementedError

    def fits(self, model: Model) -> bool:
        return isinstance(model, LinearModel)

    def stacks(self, point: Point) -> bool:
        return False

    def penalty(self, point: Point) -> float | str | None:
        return point.ridge

    def sharing(self, point: Point) -> Sharing:
        nested = isinstance(point.model, LinearModel) and point.model.nested
        return (("ridge", "width") if nested and point.data.nested_in_width else ("ridge",),)

    def points_per_job(self, point: Point) -> int | None:
        return 16

    def memory(self, point: Point) -> int:
        model, outputs = point.model, point.source.outputs
        assert isinstance(model, LinearModel)
        rows, count = model.rows(point), point.params
        test = 0 if point.knows_truth else point.source.test_rows
        held = min((rows + test) * count, 2 * HOLD_LIMIT) + test * point.source.inputs
        whole = 3 * rows * count if count < 1.25 * rows or self.holds_features(point) else 0
        factors = (1 if whole else 4) * min(rows, count) ** 2  # a QR works in those copies
        return point.tasks * max(whole, held) + factors + 6 * count * outputs + model.memory(point)

    def needs_reference(self, point: Point) -> bool:
        """Whether `train` is given `stage.exact`."""
        return True

    def holds_features(self, point: Point) -> bool:
        return False

    def designs(self, job: Job, point: Point) -> list[Design]:
        return [job.design(task) for task in range(point.tasks)]

    def fit(self, job: Job) -> None:
        everyone = list(range(len(job.points)))
        references = [
            _Reference.of(job, design) if self.needs_reference(job.lead) else None
            for design in self.designs(job, job.lead)
        ]
        for index in [everyone] if self.stacks(job.lead) else [[j] for j in everyone]:
            solver = job.points[index[0]].solver
            assert isinstance(solver, LinearSolver)
            solver._learn_tasks(job, index, references)

    def _learn_tasks(
        self, job: Job, index: list[int], references: Sequence[_Reference | None]
    ) -> None:
        points = [job.points[position] for position in index]
        lead, designs = points[-1], self.designs(job, points[-1])
        for design in designs:
            design.system(predicts=True)  # holds the columns that every evaluation needs
        trials, _, outputs = designs[0].y.shape
        weights = designs[0].y.new_zeros(trials, lead.params, len(index), outputs)
        converged = torch.ones_like(weights[:, 0, :, 0], dtype=torch.bool)
        kept: list[dict[str, Any]] = [{} for _ in designs]
        visits = len(job.task_order)
        stride = -(-visits // max(_MOST_EVALUATIONS, lead.tasks))
        for visit, task in enumerate(job.task_order):
            design, reference = designs[task], references[task]
            ridge = reference.ridge[:, index] if reference else penalties(design, points)
            stage = Stage(job, index, design, visit, weights, ridge, kept=kept[task])
            if reference:
                stage.aim_at(reference)
            weights, settled = self.train(stage)
            converged &= settled
            if (visits - 1 - visit) % stride:
                continue
            by_task = [score_weights(design, points, weights) for design in designs]
            for seen, each in enumerate(by_task if lead.tasks > 1 else ()):
                means = {name: each[name].mean(0).cpu() for name in ("train_mse", "test_mse")}
                job.add_table("tasks", point=index, visit=visit, task=seen, trials=trials, **means)
        scores = {
            name: torch.stack([each[name] for each in by_task]).mean(0) for name in by_task[0]
        }
        if lead.tasks > 1:
            earlier = [each["train_mse"] for seen, each in enumerate(by_task) if seen != task]
            scores["forgetting"] = torch.stack(earlier).mean(0)
        scores["ridge_value"] = stage.ridge * stage.ridge.new_tensor([p.scale**2 for p in points])
        if stage.exact is not None:
            scores["min_norm_distance"] = stage.distance(weights)
        if "loo_mse" in stage.extra:  # it describes the exact solution
            stage.extra["loo_mse"][~converged] = torch.nan
        job.record(index, scores | stage.extra, converged)
        self.keep(job, designs[0], weights)

    @staticmethod
    def keep(job: Job, design: Design, weights: torch.Tensor) -> None:
        if job.keeps_model and isinstance(job.lead.model, LinearModel):
            job.model = job.lead.model.export(design, job.lead.width, weights)
