"""What an engine provides."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.scores.rows import Outcome
from ddtorch.solvers.descent import Descent

Sharing = tuple[tuple[str, ...], ...]
BLOW_UP = 1e3  # a loss this many times that of doing nothing has diverged
_BATCH_ENTRIES = 2**23


def descent_of(point: Point) -> Descent:
    assert isinstance(point.solver, Descent)
    return point.solver


@dataclass(frozen=True)
class Engine:
    """One way of computing fits. It holds no state, and planning picks one for each point."""

    name: ClassVar[str]  # in the `engine` column
    keeps_history: ClassVar[bool] = False  # whether it records training curves

    def supports(self, point: Point) -> bool:
        raise NotImplementedError

    def check(self, point: Point) -> None:
        """Refuse what it cannot do with a point that no other engine would take."""

    def sharing(self, point: Point) -> Sharing:
        """Sets of keys. Points that differ only in the keys of one set can share a job."""
        return ((),)

    def points_per_job(self, point: Point) -> int | None:
        return None

    def memory(self, points: Sequence[Point], trials: int) -> int:
        """The most float64 entries that it holds at once for this job, beside the data."""
        return 0

    def trial_weight(self, points: Sequence[Point]) -> int:
        """Roughly the entries that one trial works on, which sets how many are batched.

        A checkpoint is named after its batch, so a change here makes unfinished ones start again.
        """
        return 0

    def trials_per_job(self, points: Sequence[Point]) -> int:
        return max(1, _BATCH_ENTRIES // (points[-1].source.memory() + self.trial_weight(points)))

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        """Yield every point's scores, some points at a time."""
        raise NotImplementedError
