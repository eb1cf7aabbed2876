"""A job's results as they come in: the rows, and side tables such as training curves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Table = dict[str, np.ndarray]  # columns of one length, by name
_DIVERGED = {
    **dict.fromkeys(("train_mse", "test_mse", "train_loss", "test_loss", "weight_norm"), np.inf),
    **dict.fromkeys(("val_mse", "val_loss"), np.inf),
    **dict.fromkeys(("train_error", "test_error", "val_error"), np.nan),
}


def _array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def table_of(**columns: Any) -> Table:
    """Broadcast the columns against each other. `point` holds positions in the job."""
    arrays = np.broadcast_arrays(*map(_array, columns.values()))
    return {name: values.ravel() for name, values in zip(columns, arrays, strict=True)}


@dataclass(frozen=True)
class Outcome:
    """What an engine returns for the points at the positions `index` of its job.

    Each score, and `converged`, is (trials, points) or one value for all.
    """

    index: Sequence[int]
    scores: Mapping[str, Any]
    converged: Any = True
    stopped: bool = False  # a fit that has not converged was told to stop where it did
    tables: Mapping[str, Sequence[Table]] = field(default_factory=dict)
    model: dict[str, Any] | None = None  # the first trial's saved state, if one is wanted


class Rows:
    """Each of `columns` is (points, trials), and blank where nothing has been put."""

    def __init__(self, points: int, trials: int) -> None:
        self.shape = points, trials
        self.columns: Table = {}
        self.tables: dict[str, list[Table]] = {}

    def put(self, index: Sequence[int], columns: Mapping[str, Any]) -> None:
        """Store (trials, points) values, or one value, for the points at `index`."""
        for name, given in columns.items():
            values = _array(given)
            if name not in self.columns:
                blank = np.array("", object) if values.dtype.kind in "UO" else np.nan
                self.columns[name] = np.full(self.shape, blank)
            self.columns[name][list(index)] = values.T

    def add_table(self, name: str, table: Table) -> None:
        self.tables.setdefault(name, []).append(table)

    def add(self, outcome: Outcome) -> None:
        """Store finished fits with their status. A fit whose error is not finite has diverged."""
        index, scores = list(outcome.index), outcome.scores
        self.put(index, scores)
        diverged = np.zeros((len(index), self.shape[1]), bool)
        if "train_mse" in scores:
            diverged = ~np.isfinite(self.columns["train_mse"][index])
        for name, lost in _DIVERGED.items() if diverged.any() else ():
            if name in scores:
                self.columns[name][index] = np.where(diverged, lost, self.columns[name][index])
        short = "stopped" if outcome.stopped else "not_converged"
        ended = np.where(_array(outcome.converged), "ok", short)
        self.put(index, {"status": np.where(diverged.T, "diverged", ended)})
        for name, tables in outcome.tables.items():
            for table in tables:
                self.add_table(name, table)
