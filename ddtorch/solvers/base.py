"""What a solver provides."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ddtorch.job import Job
from ddtorch.models import Model
from ddtorch.settings import Settings

if TYPE_CHECKING:
    from ddtorch.experiment import Point

Sharing = tuple[tuple[str, ...], ...]
BLOW_UP = 1e3  # a loss this many times that of doing nothing has diverged
_BATCH_ENTRIES = 2**23


@dataclass(frozen=True, kw_only=True)
class Solver(Settings):
    """Subclass with `fits` and `fit`. `fit` must call `job.record` for every point."""

    prefix: ClassVar[str] = "solver."
    lacks: ClassVar[tuple[str, ...]] = ("partitions",)  # top-level keys that it cannot honour
    keeps_history: ClassVar[bool] = False

    def fits(self, model: Model) -> bool:
        raise NotImplementedError

    def fit(self, job: Job) -> None:
        raise NotImplementedError

    def check(self, point: Point) -> None:
        """Refuse what this solver cannot do."""

    def notice(self, point: Point) -> str | None:
        """One line of advice about the point."""
        return None

    def sharing(self, point: Point) -> Sharing:
        """Sets of keys. Points that differ only in the keys of one set can share a job."""
        return ((),)

    def points_per_job(self, point: Point) -> int | None:
        return None

    def memory(self, point: Point) -> int:
        """Float64 entries for one trial, beside the data."""
        return 0

    def trials_per_job(self, points: list[Point]) -> int:
        return max(1, 8 * _BATCH_ENTRIES // points[-1].memory())

    @property
    def ranks(self) -> int:
        """Processes that work on each job together."""
        return 1

    def penalty(self, point: Point) -> float | str | None:
        """The penalty of the ridge solution that a converged fit is, or None if it is none."""
        return None


def marks(total: int, count: int) -> list[int]:
    """Up to `count` iterations from 1 to `total`: all of them, or else evenly in the logarithm."""
    if total <= count:
        return list(range(1, total + 1))
    return sorted({round(mark) for mark in np.geomspace(total, 1, count)})


def checks(total: int, growth: float) -> list[int]:
    """When to test for convergence: whenever the iterations so far have grown by this factor."""
    ladder = np.unique(np.ceil(growth ** np.arange(200)))
    return [*(int(mark) for mark in ladder[ladder < total]), total]
