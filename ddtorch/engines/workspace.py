"""The points that an engine is to fit, with their data, which is sampled once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ddtorch import migrations
from ddtorch.data import Problem
from ddtorch.draws import Draws
from ddtorch.engines.checkpoints import Checkpoint
from ddtorch.engines.curve import Curve, Entry
from ddtorch.experiment import Point
from ddtorch.features.design import Design
from ddtorch.ids.points import digest
from ddtorch.lazy import torch
from ddtorch.models import LinearModel

HISTORY_TRIALS = 8  # training curves are kept for the first trials only
OnCurve = Callable[[Point, int, dict[str, float]], None]


def batch_id(points: Sequence[Point], trials: Sequence[int]) -> str:
    return digest([[point.key for point in points], trials])


@dataclass(frozen=True)
class Workspace:
    """`points` ascend in size, and are all fitted in each of `trials`."""

    points: Sequence[Point]
    trials: tuple[int, ...]
    checkpoints: Path | None = None  # the folder
    keeps_model: bool = False  # whether the last point's outcome should carry its model
    on_curve: OnCurve | None = None
    validates: bool = False  # whether its problems hold the validation rows as their test rows
    scratch: dict[Any, Any] = field(default_factory=dict)  # what an engine reuses within the job
    _problems: dict[int, Problem] = field(default_factory=dict)
    _designs: dict[int, Design] = field(default_factory=dict)
    _checkpoints: list[Path] = field(default_factory=list)

    @property
    def lead(self) -> Point:
        """The largest point. It stands for the settings that all share."""
        return self.points[-1]

    @cached_property
    def draws(self) -> Draws:
        device = self.lead.device
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        return Draws(self.lead.seed, self.trials, device, tasks=self.lead.tasks)

    def problem(self, task: int = 0) -> Problem:
        if task not in self._problems:
            self._problems[task] = self.lead.source.sample(replace(self.draws, task=task))
        return self._problems[task]

    @cached_property
    def validation(self) -> Workspace:
        """The same fits on the same training rows, to be scored on the validation rows."""
        problems = {t: self.problem(t).on_validation_rows() for t in range(self.lead.tasks)}
        return Workspace(self.points, self.trials, validates=True, _problems=problems)

    def design(self, task: int = 0) -> Design:
        """The largest point's features, of which the other points use a corner."""
        if task not in self._designs:
            lead, model = self.lead, self.lead.model
            assert isinstance(model, LinearModel)
            fakes_last = self.points[0].fake_features != lead.fake_features
            design = model.design(self.problem(task), lead.width, lead.fake_features, fakes_last)
            self._designs[task] = design.with_intercept() if lead.intercept else design
        return self._designs[task]

    @cached_property
    def task_order(self) -> list[int]:
        """The task of each visit."""
        rng, tasks = self.draws.generators("task order")[0], self.lead.tasks
        return [
            int(task)
            for _ in range(self.lead.passes)
            for task in (rng.permutation(tasks) if self.lead.shuffle_tasks else range(tasks))
        ]

    def checkpoint(self, *stage: Any, among: Sequence[Point] | None = None) -> Checkpoint:
        """Named by this stage of the training, and by the points or those `among` them."""
        if self.checkpoints is None:
            return Checkpoint(None)
        keys = self.lead.identity | self.lead.sizes
        batch = batch_id(among or self.points, self.trials)
        own, older = (
            self.checkpoints / f"{batch}-{digest(each)[:8]}.pt"
            for each in (stage, migrations.format_2_stage(stage, keys))
        )
        path = older if older.exists() else own
        self._checkpoints.append(path)
        job = {"points": [point.key for point in self.points], "trials": list(self.trials)}
        return Checkpoint(path, self.lead.checkpoint_seconds, job, keys)

    def remove_checkpoints(self) -> None:
        for path in self._checkpoints:
            path.unlink(missing_ok=True)

    def curve(
        self, index: Sequence[int], logs: Sequence[int], counts_entries: bool = False
    ) -> Curve:
        """For the points at `index`, to be scored after these numbers of iterations."""
        on_curve = self.on_curve

        def report(entry: Entry) -> None:
            assert on_curve
            for column, position in enumerate(index):
                values = {name: float(value[0, column]) for name, value in entry.scores.items()}
                on_curve(self.points[position], entry.step, values)

        is_shown = on_curve and self.trials[0] == 0 and self.lead.tasks == 1
        return Curve(
            index,
            self.trials,
            logs,
            report if is_shown else None,
            counts_entries,
            is_stored=bool(index) and self.trials[0] < HISTORY_TRIALS,
            keeps_best=self.lead.solver.keeps_best,
        )
