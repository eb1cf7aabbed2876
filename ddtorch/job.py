"""A job: points that one engine fits together, in a batch of trials."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ddtorch.engines.base import Engine
from ddtorch.engines.choice import engine_for
from ddtorch.engines.memory import data_entries, overlay_entries, saved_entries
from ddtorch.engines.workspace import OnCurve, Workspace, batch_id
from ddtorch.errors import InputError
from ddtorch.experiment import Point
from ddtorch.models.base import State
from ddtorch.scores.predictions import as_validation
from ddtorch.scores.rows import Rows

# The keys that can make a job large. Not every data set has them all.
_SIZE_KEYS = (
    *("width", "fake_features", "pool", "tasks", "ensemble"),
    *("data.dim", "data.targets", "data.n_test", "data.n"),
    *("solver.batch_size", "solver.processes"),
)
_BUFFERS = 32 * 2**20  # bytes that the numerical libraries take once they are used
_LIBRARIES = 300 * 2**20  # bytes in a process that has imported torch


def _with_key(point: Point, key: str, value: int) -> Point:
    group, _, name = key.rpartition(".")
    changes: dict[str, Any] = {name: value}
    return replace(
        point, **({group: replace(getattr(point, group), **changes)} if group else changes)
    )


class Result(NamedTuple):
    """A fitted job."""

    work: Workspace  # its sampled data, for the theory to use
    rows: Rows
    model: State | None


@dataclass(frozen=True)
class Job:
    """`points` ascend in size. Its rows reach the disk together, as one part."""

    engine: Engine
    points: tuple[Point, ...]
    trials: tuple[int, ...]
    saves_model: bool = False  # whether the first trial's model is to be held and written

    @staticmethod
    def alone(point: Point, trial: int = 0) -> Job:
        return Job(engine_for(point), (point,), (trial,))

    @property
    def lead(self) -> Point:
        """The largest point. It stands for the settings that all share."""
        return self.points[-1]

    @cached_property
    def id(self) -> str:
        return batch_id(self.points, self.trials)

    @property
    def rows(self) -> int:
        return len(self.points) * len(self.trials)

    @property
    def processes(self) -> int:
        return self.lead.solver.process_count

    def missing(self, finished: Mapping[str, set[int]]) -> list[Job]:
        """The jobs that are left, given the trials that each point's key already has."""
        by_trials = defaultdict(list)
        for point in self.points:
            have = finished.get(point.key)
            left = tuple(t for t in self.trials if t not in have) if have else self.trials
            by_trials[left].append(point)
        return [
            replace(self, points=tuple(points), trials=trials)
            for trials, points in by_trials.items()
            if trials
        ]

    @cached_property
    def _entries(self) -> int:
        trials = len(self.trials)
        fitting = self.engine.memory(self.points, trials)
        data = self.processes * data_entries(self.lead, trials)
        saved = saved_entries(self.lead, trials) if self.saves_model and 0 in self.trials else 0
        return data + saved + max(fitting, overlay_entries(self.points, trials, fitting))

    def memory(self) -> int:
        """An estimate of the bytes that it needs at its peak, in all its processes together.

        It leaves out the libraries that this process has loaded, but not those of the others.
        """
        return 8 * self._entries + _BUFFERS + _LIBRARIES * (self.processes - 1)

    def costliest_key(self) -> tuple[str, int]:
        """The key to lower if it needs too much memory, and that key's value.

        Of the keys that save about the most when they are cut to a quarter, it is the largest.
        """
        keys = self.lead.identity | {"data.n": self.lead.n}
        if self.processes > 1:
            keys["solver.processes"] = self.processes
        sizes = {key: keys[key] for key in _SIZE_KEYS if isinstance(keys.get(key), int)}
        now = replace(self, points=(self.lead,)).memory()

        def saving(key: str) -> float:
            try:
                lead = _with_key(self.lead, key, -(-sizes[key] // 4))
            except InputError:  # this key cannot be lowered alone
                return 0
            return max(now - replace(self, points=(lead,)).memory(), 0)

        savings = {key: saving(key) for key in sizes}
        best = [key for key in sizes if savings[key] >= 0.9 * max(savings.values())]
        return max(((key, sizes[key]) for key in best), key=lambda item: item[1])

    def fit(
        self,
        checkpoints: Path | None = None,
        keeps_model: bool = False,
        on_curve: OnCurve | None = None,
        on_rows: Callable[[int], None] | None = None,
    ) -> Result:
        work = Workspace(self.points, self.trials, checkpoints, keeps_model, on_curve)
        rows, model = Rows(len(self.points), len(self.trials)), None
        for outcome in self.engine.fit(work):
            rows.add(outcome)
            model = outcome.model or model
            if on_rows:
                on_rows(len(outcome.index) * len(self.trials))
        if self.lead.source.n_val and "test_mse" in rows.columns and "val_mse" not in rows.columns:
            self._validate(work, rows)
        rows.put(range(len(self.points)), {"engine": self.engine.name})
        return Result(work, rows, model)

    def _validate(self, work: Workspace, rows: Rows) -> None:
        """An engine that takes no steps scores only the test rows, so it is asked again."""
        for outcome in self.engine.fit(work.validation):
            rows.put(outcome.index, as_validation(outcome.scores))
