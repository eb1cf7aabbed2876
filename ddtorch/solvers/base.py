"""What a solver provides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from ddtorch.data import Problem
from ddtorch.models import Model, Setup
from ddtorch.settings import Settings


class Assignment(Protocol):
    """What `Solver.fit` is given: some points, in a batch of trials."""

    @property
    def points(self) -> Sequence[Setup]: ...

    def problem(self, task: int = 0) -> Problem:
        """The sampled data."""

    def record(
        self, index: Sequence[int], scores: Mapping[str, Any], converged: Any = True
    ) -> None:
        """Hand in (trials, points) scores, by column name, for the points at `index`."""


@dataclass(frozen=True, kw_only=True)
class Solver(Settings):
    """The base of all solvers. For a linear model, subclass `LinearSolver` instead.

    Subclass it with `fits`, which says whether it can fit a model, and `fit`, which records the
    scores of every point that it is given.

    >>> from ddtorch import sweep
    >>> @dataclass(frozen=True, kw_only=True)
    ... class Zero(Solver):
    ...     def fits(self, model):
    ...         return True
    ...     def fit(self, job):
    ...         errors = job.problem().test[1].square().sum(2).mean(1, keepdim=True)
    ...         job.record(range(len(job.points)), {"test_mse": errors})
    >>> sweep(solver=Zero()).test_mse.round(1).tolist()
    [1.1]
    """

    prefix: ClassVar[str] = "solver."
    lacks: ClassVar[tuple[str, ...]] = ("partitions",)  # top-level keys that it cannot honour
    # What the engines go by. "train" and "fit" mean that this method of the class does the work.
    algorithm: ClassVar[str] = "fit"

    def __init_subclass__(cls, **options: Any) -> None:
        """A class with its own algorithm inherits neither its base's engines nor its theory."""
        super().__init_subclass__(**options)
        own = vars(cls)
        if "algorithm" not in own and (written := {"fit", "train"} & own.keys()):
            cls.algorithm = min(written)
            if "penalty" not in own:
                cls.penalty = Solver.penalty  # type: ignore[method-assign]

    def fits(self, model: Model) -> bool:
        raise NotImplementedError

    def fit(self, job: Assignment) -> None:
        raise NotImplementedError

    def check(self, setup: Setup) -> None:
        """Refuse what this solver cannot do."""

    def notice(self, setup: Setup) -> str | None:
        """One line of advice."""
        return None

    @property
    def keeps_best(self) -> bool:
        """Whether a fit ends at its epoch of least validation error."""
        return False

    @property
    def process_count(self) -> int:
        """Processes that work on each job together."""
        return 1

    def penalty(self, setup: Setup) -> float | str | None:
        """The claim that earns theory: converged fits are the ridge solution at this penalty, or
        the minimum-norm one at 0. None claims nothing. A fit that is not there gets no formula."""
        return None
