"""What the engines of linear models share: task sequences, exact references and final scores."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ddtorch.engines.base import BLOW_UP, Engine, Sharing
from ddtorch.engines.curve import Curve
from ddtorch.engines.memory import LinearSizes
from ddtorch.engines.references import Reference, penalties
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.features.design import Design
from ddtorch.lazy import torch
from ddtorch.linalg.columns import HOLD_LIMIT
from ddtorch.linalg.system import squares
from ddtorch.models import LinearModel
from ddtorch.scores.linear import score_weights, with_losses
from ddtorch.scores.predictions import Scores
from ddtorch.scores.rows import Outcome, Table, table_of
from ddtorch.solvers.linear import REACHED, Stage

_MOST_EVALUATIONS = 50  # columns of the task-by-time matrix
Converged = Callable[["torch.Tensor"], "torch.Tensor"]  # from weights to (trials, fits) flags


@dataclass(frozen=True)
class Visit:
    """A stage, with what an engine needs beside the mathematics."""

    work: Workspace
    index: Sequence[int]  # of the stage's points in the job
    stage: Stage
    kept: dict[str, Any] = field(default_factory=dict)  # lasts until this task's next visit
    shared: dict[str, Any] = field(default_factory=dict)  # lasts until the job's next point

    @property
    def lead(self) -> Point:
        return self.work.points[self.index[-1]]


@dataclass(frozen=True)
class Learnt:
    """The end of a stage."""

    weights: torch.Tensor  # (trials, features, fits, outputs)
    converged: torch.Tensor | bool
    columns: Mapping[str, Any] = field(default_factory=dict)  # more of them for the results
    curve: Curve | None = None
    stopped: bool = False  # it was told when to stop
    scores: Scores | None = None  # those of `weights` on this task, if they are known already


@dataclass(frozen=True)
class PlainTraining:
    """How a Trainer takes one point's module through a stage, to an engine's numbers."""

    arguments: Mapping[str, Any]  # of the module
    epochs: int
    checks: Sequence[int]  # when to ask `converged`
    logs: Sequence[int]
    converged: Converged
    batch: int | None = None  # samples; None is all
    columns: Mapping[str, Any] = field(default_factory=dict)
    stopped: bool = False
    time: Callable[[int], float] = float  # the iterations that so many epochs stand for


def without_blow_ups(stage: Stage, weights: torch.Tensor) -> torch.Tensor:
    """The weights, with NaN for each fit whose objective has blown up."""
    at_start = stage.objective(stage.start) + squares(stage.design.y[:, :, None])
    blown_up = stage.objective(weights) > BLOW_UP * at_start
    return torch.where(blown_up[:, None, :, None], torch.nan, weights)


def is_least_squares(point: Point) -> bool:
    return isinstance(point.model, LinearModel) and point.model.loss == "squared"


@dataclass(frozen=True)
class StagedEngine(Engine):
    """Subclass it with `learn`, which takes some points through one task."""

    def learn(self, visit: Visit) -> Learnt:
        raise NotImplementedError

    def plainly(self, visit: Visit) -> PlainTraining:
        """What `engine=lightning` does in this engine's place, for one point and trial."""
        raise NotImplementedError

    def stacks(self, point: Point) -> bool:
        """Whether `learn` takes all a job's points at once, rather than one at a time."""
        return False

    def needs_reference(self, point: Point) -> bool:
        """Whether the stage has `exact`."""
        return True

    def holds_features(self, point: Point) -> bool:
        return False

    def designs(self, work: Workspace, point: Point) -> list[Design]:
        """One for each task."""
        return [work.design(task) for task in range(point.tasks)]

    def sharing(self, point: Point) -> Sharing:
        nested = isinstance(point.model, LinearModel) and point.model.nested
        return (("ridge", "width") if nested and point.data.nested_in_width else ("ridge",),)

    def points_per_job(self, point: Point) -> int | None:
        return 16

    def stage_memory(self, sizes: LinearSizes) -> int:
        """What `learn` holds for these points, beside their features and their final scores."""
        return 0

    def memory(self, points: Sequence[Point], trials: int) -> int:
        lead, sizes = points[-1], LinearSizes(points, trials)
        stages = [sizes] if self.stacks(lead) else [LinearSizes([p], trials) for p in points]
        peak = max(self.stage_memory(each) + each.scoring(len(each.points)) for each in stages)
        if self.needs_reference(lead):
            references = lead.tasks * sizes.weights(len(points))
            peak = references + max(peak, sizes.exact_fits(predicts=False))
        whole = self.holds_features(lead) and not sizes.steps_on_samples
        return sizes.features(whole=whole) + peak

    def trial_weight(self, points: Sequence[Point]) -> int:
        point = points[-1]
        model, outputs = point.model, point.source.outputs
        assert isinstance(model, LinearModel)
        rows, count = model.rows(point), point.params
        test = 0 if point.knows_truth else point.source.test_rows
        held = min((rows + test) * count, 2 * HOLD_LIMIT) + test * point.source.inputs
        whole = 3 * rows * count if count < 1.25 * rows or self.holds_features(point) else 0
        factors = (1 if whole else 4) * min(rows, count) ** 2  # a QR works in those copies
        return point.tasks * max(whole, held) + factors + 6 * count * outputs + model.memory(point)

    def references(self, work: Workspace) -> list[Reference | None]:
        wanted = self.needs_reference(work.lead)
        designs = self.designs(work, work.lead)
        return [Reference.of(design, work.points) if wanted else None for design in designs]

    @staticmethod
    def stage(
        work: Workspace,
        index: Sequence[int],
        design: Design,
        reference: Reference | None,
        start: torch.Tensor | None = None,
        visit: int = 0,
    ) -> Stage:
        points = [work.points[position] for position in index]
        if start is None:
            trials, _, outputs = design.y.shape
            start = design.y.new_zeros(trials, points[-1].params, len(index), outputs)
        if reference is None:
            return Stage(points, design, visit, start, penalties(design, points))
        exact = reference.reached_from(start, index, [point.params for point in points])
        return Stage(points, design, visit, start, reference.ridge[:, list(index)], exact)

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        everyone, references = list(range(len(work.points))), self.references(work)
        shared: list[dict[str, Any]] = [{} for _ in references]
        for index in [everyone] if self.stacks(work.lead) else [[j] for j in everyone]:
            yield self._learn_tasks(work, index, references, shared)

    def _learn_tasks(
        self,
        work: Workspace,
        index: list[int],
        references: Sequence[Reference | None],
        shared: Sequence[dict[str, Any]],
    ) -> Outcome:
        points = [work.points[position] for position in index]
        lead, designs = points[-1], self.designs(work, points[-1])
        for design in designs:
            design.system(predicts=True)  # holds the columns that every evaluation needs
        kept: list[dict[str, Any]] = [{} for _ in designs]
        tables: dict[str, list[Table]] = {"history": [], "tasks": []}
        weights, converged, visits = None, True, len(work.task_order)
        stride = -(-visits // max(_MOST_EVALUATIONS, lead.tasks))
        for visit, task in enumerate(work.task_order):
            reference = references[task]
            stage = self.stage(work, index, designs[task], reference, weights, visit)
            learnt = self.learn(Visit(work, index, stage, kept[task], shared[task]))
            weights, converged = learnt.weights, converged & learnt.converged  # type: ignore[assignment]
            tables["history"] += learnt.curve.tables(visit) if learnt.curve else ()
            if (visits - 1 - visit) % stride:
                continue
            by_task = [
                (seen == task and learnt.scores) or score_weights(design, points, weights)
                for seen, design in enumerate(designs)
            ]
            for seen, each in enumerate(by_task if lead.tasks > 1 else ()):
                means = {name: each[name].mean(0) for name in ("train_mse", "test_mse")}
                where = {"point": index, "visit": visit, "task": seen, "trials": len(work.trials)}
                tables["tasks"].append(table_of(**where, **means))
        assert weights is not None
        scores = {
            name: torch.stack([each[name] for each in by_task]).mean(0) for name in by_task[0]
        }
        if lead.tasks > 1:
            earlier = [each["train_mse"] for seen, each in enumerate(by_task) if seen != task]
            scores["forgetting"] = torch.stack(earlier).mean(0)
        scores["ridge_value"] = stage.ridge * stage.ridge.new_tensor([p.scale**2 for p in points])
        if reference:
            scores |= {name: values[:, index] for name, values in reference.scores.items()}
            scores["min_norm_distance"] = stage.distance(weights)
        if "loo_mse" in scores:  # it describes the exact solution
            reached = converged & (scores["min_norm_distance"] <= REACHED)
            scores["loo_mse"] = torch.where(reached, scores["loo_mse"], torch.nan)
        assert isinstance(lead.model, LinearModel)
        model = lead.model.export(designs[0], lead.width, weights) if work.keeps_model else None
        columns = {**with_losses(scores), **learnt.columns}
        return Outcome(index, columns, converged, learnt.stopped, tables, model)
