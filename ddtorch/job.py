"""Points that share work, in a batch of trials: what a solver is given and fills in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ddtorch.data import Problem
from ddtorch.draws import Draws
from ddtorch.features.design import Design
from ddtorch.lazy import torch
from ddtorch.models.base import LinearModel, State
from ddtorch.settings import digest

if TYPE_CHECKING:
    from ddtorch.experiment import Point

HISTORY_TRIALS = 8  # training curves are kept for the first trials only
Table = dict[str, np.ndarray]
_DIVERGED = {
    **dict.fromkeys(("train_mse", "test_mse", "weight_norm"), np.inf),
    **dict.fromkeys(("train_error", "test_error"), np.nan),
}


@dataclass
class Job:
    """`points` ascend in size. Each column of `scores` is (points, trials)."""

    points: Sequence[Point]
    trials: tuple[int, ...]
    checkpoints: Path | None = None
    keeps_model: bool = False
    on_rows: Callable[[int], None] | None = None
    on_curve: Callable[[Point, int, dict[str, float]], None] | None = None

    scores: Table = field(default_factory=dict)
    tables: dict[str, list[Table]] = field(default_factory=dict)  # curves and task matrices
    model: State | None = None
    _problems: dict[int, Problem] = field(default_factory=dict)
    _designs: dict[int, Design] = field(default_factory=dict)

    @property
    def lead(self) -> Point:
        """The largest point. It stands for the settings that all share."""
        return self.points[-1]

    @cached_property
    def id(self) -> str:
        return digest([[point.id for point in self.points], self.trials])

    @cached_property
    def draws(self) -> Draws:
        device = self.lead.device
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        return Draws(self.lead.seed, self.trials, device, tasks=self.lead.tasks)

    @property
    def logs_history(self) -> bool:
        return self.trials[0] < HISTORY_TRIALS

    def problem(self, task: int = 0) -> Problem:
        if task not in self._problems:
            self._problems[task] = self.lead.source.sample(replace(self.draws, task=task))
        return self._problems[task]

    def design(self, task: int = 0) -> Design:
        if task not in self._designs:
            lead, model = self.lead, self.lead.model
            assert isinstance(model, LinearModel)
            fakes_last = self.points[0].fake_features != lead.fake_features
            design = model.design(self.problem(task), lead.width, lead.fake_features, fakes_last)
            self._designs[task] = design.with_intercept() if lead.intercept else design
        return self._designs[task]

    @cached_property
    def task_order(self) -> list[int]:
        rng, tasks = self.draws.generators("task order")[0], self.lead.tasks
        passes = range(self.lead.passes)
        return [
            int(t)
            for _ in passes
            for t in (rng.permutation(tasks) if self.lead.shuffle_tasks else range(tasks))
        ]

    def checkpoint(self, *stage: Any) -> Path | None:
        return self.checkpoints / f"{self.id}-{digest(stage)[:8]}.pt" if self.checkpoints else None

    def put(self, index: Sequence[int], columns: Mapping[str, Any]) -> None:
        """Store (T, W) values, or one value, for the points at `index`."""
        for name, values in columns.items():
            values = np.asarray(values.cpu() if hasattr(values, "cpu") else values)
            if name not in self.scores:
                blank = np.array("", object) if values.dtype.kind in "UO" else np.nan
                self.scores[name] = np.full((len(self.points), len(self.trials)), blank)
            self.scores[name][list(index)] = values.T

    def record(
        self, index: Sequence[int], scores: Mapping[str, Any], converged: Any = True
    ) -> None:
        """Store finished fits with their status. A fit whose loss is not finite has diverged."""
        self.put(index, scores)
        rows = list(index)
        diverged = np.zeros((len(rows), len(self.trials)), bool)
        if "train_mse" in scores:
            diverged = ~np.isfinite(self.scores["train_mse"][rows])
        for name, lost in _DIVERGED.items():
            if name in scores:
                self.scores[name][rows] = np.where(diverged, lost, self.scores[name][rows])
        settled = np.asarray(converged.cpu() if hasattr(converged, "cpu") else converged)
        status = np.where(diverged.T, "diverged", np.where(settled, "ok", "not_converged"))
        self.put(index, {"status": status})
        if self.on_rows:
            self.on_rows(diverged.size)

    def add_table(self, name: str, **columns: Any) -> None:
        """Add rows to a side table; the columns broadcast, and `point` indexes `points`."""
        arrays = np.broadcast_arrays(*(np.asarray(values) for values in columns.values()))
        rows = {key: values.ravel() for key, values in zip(columns, arrays, strict=True)}
        self.tables.setdefault(name, []).append(rows)

    def add_history(self, index: Sequence[int], history: Sequence[Any], visit: int = 0) -> None:
        if history:
            steps, times, metrics = zip(*history, strict=True)
            self.add_table(
                "history",
                point=np.array(index),
                trial=np.array(self.trials)[:, None],
                visit=visit,
                step=np.array(steps)[:, None, None],
                time=np.array(times)[:, None, None],
                **{
                    name: np.stack([entry[name].numpy() for entry in metrics])
                    for name in metrics[0]
                },
            )

    def live(self, index: Sequence[int]) -> Callable[[Any], None] | None:
        """A callback that passes on the first trial's metrics while training goes on."""
        on_curve = self.on_curve
        if on_curve is None or self.trials[0] or self.lead.tasks > 1:
            return None

        def report(entry: Any) -> None:
            step, _, metrics = entry
            for column, position in enumerate(index):
                values = {name: float(value[0, column]) for name, value in metrics.items()}
                on_curve(self.points[position], step, values)

        return report
