"""Which of a job's rows a formula may describe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ddtorch.engines.workspace import Workspace
from ddtorch.scores.rows import Rows
from ddtorch.solvers.linear import REACHED

UNEVEN = "a few samples have directions to themselves, so the features are too far from Gaussian"
COPIES = "many rows are copies of others, and the formulas need independent samples"
CENTRED = (
    "the inputs are centred on the training rows, which a pool cannot mimic without an intercept"
)


class Overlay:
    """A formula is earned: the solver must claim an estimator, and the fit must have reached it."""

    def __init__(self, work: Workspace, rows: Rows) -> None:
        self.work, self.rows = work, rows
        self.penalties = [point.solver.penalty(point) for point in work.points]
        is_far = rows.columns.get("min_norm_distance", np.zeros(())) > REACHED
        self.reached = ((rows.columns["status"] == "ok") & ~is_far).T  # (trials, points)
        self.unfinished = np.isin(rows.columns["status"], ("stopped", "not_converged")).T
        self.is_fitted = "train_mse" in rows.columns  # or else the rows are only predicted

    @property
    def ridge_solutions(self) -> list[int]:
        """The points whose solver claims the centralised ridge solution."""
        return [j for j, penalty in enumerate(self.penalties) if penalty is not None]

    def put(self, index: Sequence[int], *, always: bool = False, **columns: Any) -> None:
        """Store (trials, points) predictions, by default only where the claim was reached.

        The other rows keep what they had.
        """
        self._put(index, self.reached[:, index] | always, columns)

    def put_risk(
        self, index: Sequence[int], risk: np.ndarray, holds: Any = True, *, always: bool = False
    ) -> None:
        """Store an asymptotic `theory_mse` where it is a number, and where it `holds` that the
        features are near enough to Gaussian. Rows that fail the latter say so."""
        earned = (self.reached[:, index] | always) & ~np.isnan(risk)
        self._put(index, earned & holds, {"theory_mse": risk, "theory_kind": "asymptotic"})
        self.withhold(index, earned & np.logical_not(holds), UNEVEN)

    def withhold(self, index: Sequence[int], rows: np.ndarray, reason: str) -> None:
        """Say why these (trials, points) rows get no formula, though they reached their claim."""
        self._put(index, self.reached[:, index] & rows, {"theory_gap": reason})

    def explain_gaps(self) -> None:
        """Give a reason to each row that has neither a prediction nor a reason yet."""
        columns, index = self.rows.columns, range(len(self.work.points))
        is_blank = np.isnan(columns.get("theory_mse", np.full(self.rows.shape, np.nan)))
        is_blank &= columns.get("theory_gap", "") == ""
        reasons = np.where(
            self.reached,
            "no formula covers this model and solver",
            "the fit did not reach the solution that a formula describes",
        )
        self._put(index, is_blank.T, {"theory_gap": reasons})

    def _put(self, index: Sequence[int], applies: np.ndarray, columns: dict[str, Any]) -> None:
        for name, values in columns.items() if applies.any() else ():
            held: Any = "" if np.asarray(values).dtype.kind == "U" else np.nan
            if name in self.rows.columns:
                held = self.rows.columns[name][list(index)].T
            self.rows.put(index, {name: np.where(applies, values, held)})
