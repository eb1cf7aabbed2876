"""The `custom` engine, which calls a user's own solver."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from ddtorch.engines.base import Engine
from ddtorch.engines.memory import LinearSizes
from ddtorch.engines.stages import LinearStage
from ddtorch.engines.tasks import Learnt, StagedEngine
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.scores.rows import Outcome


def _by_sample(stage: LinearStage) -> LinearStage:
    """The same problem with a centred row for each sample. The engines' own has one row fewer
    under an intercept, and each of its rows mixes the samples."""
    design = stage.design
    if design.means is None:
        return stage
    to_samples, shape = design.system().to_samples, (len(design.y), stage.samples)
    train = Columns(
        lambda start, stop: to_samples(design.train.block(start, stop)),
        (*shape, design.train.count),
    )
    return replace(stage, design=replace(design, train=train.hold(), y=stage.targets, means=None))


@dataclass(frozen=True)
class OwnTrainEngine(StagedEngine):
    """Calls `LinearSolver.train` for each point and task, and scores the weights."""

    name: ClassVar[str] = "custom"

    def supports(self, point: Point) -> bool:
        return point.solver.algorithm == "train" and point.is_least_squares

    def memory(self, points: Sequence[Point], trials: int) -> int:
        return LinearSizes(points, trials).staged(lambda sizes: 0, whole=True)

    def learn(self, work: Workspace, stage: LinearStage) -> Learnt:
        train, start = stage.lead.solver.train, stage.start  # type: ignore[attr-defined]
        weights, converged = train(_by_sample(stage))
        if weights.shape != start.shape:
            raise ValueError(
                "train must return (trials, features, fits, outputs) "
                f"weights, {tuple(start.shape)} here, and not {tuple(weights.shape)}."
            )
        return Learnt(weights.detach().to(start), torch.as_tensor(converged, device=start.device))


@dataclass(frozen=True)
class _Assignment(Workspace):
    """A workspace in which `Solver.fit` can hand in its scores."""

    outcomes: list[Outcome] = field(default_factory=list)

    def record(
        self, index: Sequence[int], scores: Mapping[str, Any], converged: Any = True
    ) -> None:
        self.outcomes.append(Outcome(index, scores, converged))


@dataclass(frozen=True)
class OwnFitEngine(Engine):
    """Calls `Solver.fit` for each point."""

    name: ClassVar[str] = "custom"

    def supports(self, point: Point) -> bool:
        return point.solver.algorithm == "fit"

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        assignment = _Assignment(work.points, work.trials, _problems=work._problems)
        work.lead.solver.fit(assignment)
        if not assignment.outcomes:
            raise ValueError("fit must call job.record(index, scores) for its points.")
        yield from assignment.outcomes
