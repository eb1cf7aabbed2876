"""Training curves, and when to score a fit that is being trained."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ddtorch.engines.best import Best, Snapshot
from ddtorch.scores.predictions import Scores
from ddtorch.scores.rows import Table, table_of


def marks(total: int, count: int) -> list[int]:
    """Up to `count` iterations from 1 to `total`: all of them, or else evenly in the logarithm."""
    if total <= count:
        return list(range(1, total + 1))
    return sorted({round(mark) for mark in np.geomspace(total, 1, count)})


def checks(total: int, growth: float) -> list[int]:
    """When to test for convergence: whenever the iterations so far have grown by this factor."""
    ladder = np.unique(np.ceil(growth ** np.arange(200)))
    return [*(int(mark) for mark in ladder[ladder < total]), total]


class Entry(NamedTuple):
    step: int  # epochs, rounds or leaps so far
    time: float  # the same, but for leaps the gradient steps, which outgrow an integer
    scores: Scores


class Curve:
    """The scores of the points at `index` during training, after each of `logs` iterations.

    With `counts_entries`, an entry's `step` is its own number, as it is for leaps. A curve that is
    not stored is scored only if it `keeps_best`, and its `best` then has those weights.
    """

    def __init__(
        self,
        index: Sequence[int],
        trials: Sequence[int],
        logs: Sequence[int],
        on_entry: Callable[[Entry], None] | None = None,
        counts_entries: bool = False,
        *,
        is_stored: bool = True,
        keeps_best: bool = False,
    ) -> None:
        self.index, self.trials, self.on_entry = index, trials, on_entry
        self.counts_entries, self.is_stored = counts_entries, is_stored
        self.logs = frozenset(logs if is_stored or keeps_best else ())
        self.best = Best() if keeps_best else None
        self.entries: list[Entry] = []

    def add(self, step: int, scores: Scores, time: float | None = None) -> None:
        on_cpu = {name: values.detach().cpu() for name, values in scores.items()}
        shown = len(self.entries) + 1 if self.counts_entries else step
        self.entries.append(Entry(shown, float(step if time is None else time), on_cpu))
        if self.on_entry:
            self.on_entry(self.entries[-1])

    def offer(self, weights: Callable[[], Snapshot], epoch: Any = None) -> None:
        """Give `best` the weights of the last entry. `epoch` is by default that entry's time."""
        if self.best:
            _, time, scores = self.entries[-1]
            self.best.offer(time if epoch is None else epoch, scores, weights())

    def at(self, time: float) -> Scores | None:
        """The scores after this many iterations, if they are the last that were added."""
        return self.entries[-1].scores if self.entries and self.entries[-1].time == time else None

    def state(self) -> dict[str, Any]:
        """Plain values, which a checkpoint can hold."""
        best = {"best": self.best.state()} if self.best else {}
        return {"curve": [tuple(entry) for entry in self.entries], **best}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.entries = [Entry(*entry) for entry in state["curve"]]
        if self.best:
            self.best.restore(state["best"])

    def tables(self, visit: int = 0) -> list[Table]:
        """The rows for `history.csv`."""
        if not (self.entries and self.is_stored):
            return []
        steps, times, scores = zip(*self.entries, strict=True)
        blank = np.full((len(self.trials), len(self.index)), np.nan)
        table = table_of(
            point=self.index,
            trial=np.array(self.trials)[:, None],
            visit=visit,
            step=np.array(steps)[:, None, None],
            time=np.array(times)[:, None, None],
            **{
                name: np.stack([each[name].numpy() if name in each else blank for each in scores])
                for name in scores[-1]
            },
        )
        return [table]
