"""The `newton` engine: `solver=exact` under cross-entropy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ddtorch.engines.base import checked
from ddtorch.engines.memory import LinearSizes
from ddtorch.engines.references import check_exact_classifier, is_exact_classifier
from ddtorch.engines.stages import LinearStage, LossStage
from ddtorch.engines.tasks import Learnt, StagedEngine
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point


@dataclass(frozen=True)
class NewtonEngine(StagedEngine):
    """Gives the minimiser, or for two separable classes at λ = 0 the separator. A job's widths
    and penalties take Newton's steps together."""

    name: ClassVar[str] = "newton"

    def supports(self, point: Point) -> bool:
        return is_exact_classifier(point)

    def check(self, point: Point) -> None:
        check_exact_classifier(point)

    def stacks(self, point: Point) -> bool:
        return True

    def points_per_job(self, point: Point) -> int | None:
        return 64

    def memory(self, points: Sequence[Point], trials: int) -> int:
        return LinearSizes(points, trials).staged(lambda sizes: 0, stacks=True, whole=True)

    def learn(self, work: Workspace, stage: LinearStage) -> Learnt:
        assert stage.exact is not None
        return Learnt(stage.exact, checked(stage, LossStage).solved)
