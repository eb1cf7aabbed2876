"""What an engine provides."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.optim.plan import Plan
from ddtorch.scores.rows import Outcome
from ddtorch.solvers.descent import Descent

Sharing = tuple[tuple[str, ...], ...]
Kind = TypeVar("Kind")
BLOW_UP = 1e3  # a loss this many times that of doing nothing has diverged


def checked(value: object, kind: type[Kind]) -> Kind:
    """A point's model or solver, as the class that the engine's `supports` has found it to be."""
    assert isinstance(value, kind)
    return value


def trainer_limit(point: Point, key: str) -> int | None:
    """`trainer.max_epochs` or `max_steps`, if it is set. Lightning's −1 is no limit."""
    limit = point.trainer.get(key) if point.trainer else None
    return limit if isinstance(limit, int) and limit > 0 else None


def asked_plan(point: Point, samples: int) -> Plan:
    """The plan that a point's settings give for `gd` or `sgd`, before the data completes it."""
    plan = checked(point.solver, Descent).plan(point, samples)
    epochs, steps = (trainer_limit(point, key) for key in ("max_epochs", "max_steps"))
    return replace(plan, epochs=epochs or plan.epochs, steps=steps)


@dataclass(frozen=True)
class Engine:
    """One way of computing fits. It holds no state, and planning picks one for each point."""

    name: ClassVar[str]  # in the `engine` column
    keeps_history: ClassVar[bool] = False  # whether it records training curves
    batched_entries: ClassVar[int] = 2**24  # trials share a job up to this much `memory`

    def supports(self, point: Point) -> bool:
        raise NotImplementedError

    def check(self, point: Point) -> None:
        """Refuse what it cannot do with a point that no other engine would take."""

    def sharing(self, point: Point) -> Sharing:
        """Sets of keys. Points that differ only in the keys of one set can share a job."""
        return ((),)

    def points_per_job(self, point: Point) -> int | None:
        return None

    def batches_trials(self, point: Point) -> bool:
        """Whether a job may hold several trials."""
        return True

    def memory(self, points: Sequence[Point], trials: int) -> int:
        """The most float64 entries that it holds at once for this job, beside the data."""
        return 0

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        """Yield every point's scores, some points at a time."""
        raise NotImplementedError
