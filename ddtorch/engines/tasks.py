"""What the engines of linear models share: taking the fits through their tasks, and the rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ddtorch.engines.base import Engine, Sharing
from ddtorch.engines.curve import Curve
from ddtorch.engines.references import Reference, stage_of
from ddtorch.engines.stages import LinearStage
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.features.design import Design
from ddtorch.lazy import torch
from ddtorch.models import LinearModel
from ddtorch.scores.predictions import Scores
from ddtorch.scores.rows import Outcome, Table, table_of
from ddtorch.solvers.linear import REACHED

_MOST_EVALUATIONS = 50  # columns of the task-by-time matrix


@dataclass(frozen=True)
class Learnt:
    """Where a stage's fits have ended."""

    weights: torch.Tensor  # (trials, features, fits, outputs)
    converged: torch.Tensor | bool
    columns: Mapping[str, Any] = field(default_factory=dict)  # more of them for the results
    curve: Curve | None = None
    stopped: bool = False  # it was told when to stop
    scores: Scores | None = None  # those of `weights` on this task, if they are known already


@dataclass(frozen=True)
class StagedEngine(Engine):
    """Subclass it with `learn`, which takes some points through one task."""

    def learn(self, work: Workspace, stage: LinearStage) -> Learnt:
        raise NotImplementedError

    def score(self, work: Workspace, stage: LinearStage, weights: torch.Tensor) -> Scores:
        """Of weights that may have been learnt on another task."""
        return stage.scores(weights)

    def stacks(self, point: Point) -> bool:
        """Whether `learn` takes all a job's points at once, rather than one at a time."""
        return False

    def designs(self, work: Workspace, point: Point) -> list[Design]:
        """One for each task."""
        return [work.design(task) for task in range(point.tasks)]

    def sharing(self, point: Point) -> Sharing:
        nested = isinstance(point.model, LinearModel) and point.model.nested
        return (("ridge", "width") if nested and point.data.nested_in_width else ("ridge",),)

    def points_per_job(self, point: Point) -> int | None:
        return 16

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        everyone, designs = list(range(len(work.points))), self.designs(work, work.lead)
        references = [Reference.of(design, work.points) for design in designs]
        for index in [everyone] if self.stacks(work.lead) else [[j] for j in everyone]:
            yield self._learn_tasks(work, index, references)
        work.scratch.clear()

    def _learn_tasks(
        self, work: Workspace, index: list[int], references: Sequence[Reference | None]
    ) -> Outcome:
        lead = work.points[index[-1]]
        designs = self.designs(work, lead)
        for design in designs:
            design.system(predicts=True)  # holds the columns that every evaluation needs
        tables: dict[str, list[Table]] = {"history": [], "tasks": []}
        weights, visits = None, len(work.task_order)
        converged: Any = True
        stride = -(-visits // max(_MOST_EVALUATIONS, lead.tasks))
        for visit, task in enumerate(work.task_order):
            stage = stage_of(work, index, designs[task], references[task], task, visit, weights)
            learnt = _as_kept(stage, self.learn(work, stage))
            weights, converged = learnt.weights, converged & learnt.converged
            tables["history"] += learnt.curve.tables(visit) if learnt.curve else ()
            if (visits - 1 - visit) % stride:
                continue
            by_task = []
            for seen, design in enumerate(designs):
                own = stage if seen == task else stage_of(work, index, design, None, seen)
                by_task.append((seen == task and learnt.scores) or self.score(work, own, weights))
            for seen, each in enumerate(by_task if lead.tasks > 1 else ()):
                means = {name: each[name].mean(0) for name in ("train_mse", "test_mse")}
                where = {"point": index, "visit": visit, "task": seen, "trials": len(work.trials)}
                tables["tasks"].append(table_of(**where, **means))
        scores = _final_scores(stage, learnt.weights, converged, by_task)
        model = stage.export(learnt.weights) if work.keeps_model else None
        return Outcome(
            index, {**scores, **learnt.columns}, converged, learnt.stopped, tables, model
        )


def _as_kept(stage: LinearStage, learnt: Learnt) -> Learnt:
    """With `solver.keep=best`, the fits go back to their best epochs."""
    if not (learnt.curve and (best := learnt.curve.best)):
        return learnt
    weights = stage.without_blow_ups(best.linear_weights(stage.start))
    converged = learnt.converged & (stage.distance(weights) <= REACHED)
    columns = {"step_size": learnt.columns["step_size"], **best.columns}
    scores = learnt.scores if torch.equal(weights, learnt.weights) else None
    return Learnt(weights, converged, columns, learnt.curve, True, scores)


def _final_scores(
    stage: LinearStage, weights: torch.Tensor, converged: Any, by_task: Sequence[Scores]
) -> Scores:
    """The means over the tasks, and what compares the fits with the last stage's exact ones."""
    lead = stage.lead
    scores = {name: torch.stack([each[name] for each in by_task]).mean(0) for name in by_task[0]}
    if lead.tasks > 1:
        earlier = [each["train_mse"] for seen, each in enumerate(by_task) if seen != stage.task]
        scores["forgetting"] = torch.stack(earlier).mean(0)
    scores |= {"ridge_value": stage.ridge * stage.feature_scales() ** 2, **stage.exact_scores}
    if stage.exact is None:
        return scores
    scores["min_norm_distance"] = stage.distance(weights)
    if "loo_mse" in scores:  # it describes the exact solution
        reached = converged & (scores["min_norm_distance"] <= REACHED)
        scores["loo_mse"] = torch.where(reached, scores["loo_mse"], torch.nan)
    is_lmmse = lead.is_least_squares and lead.solver.penalty(lead) is None
    if lead.solver.algorithm == "exact" and lead.tasks == 1 and not is_lmmse:
        del scores["min_norm_distance"]  # it is the exact fit
    return scores
