"""Which of a job's rows a formula may describe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ddtorch.engines.workspace import Workspace
from ddtorch.scores.rows import Rows
from ddtorch.solvers.linear import REACHED


class Overlay:
    """A formula is earned: the solver must claim an estimator, and the fit must have reached it."""

    def __init__(self, work: Workspace, rows: Rows) -> None:
        self.work, self.rows = work, rows
        self.penalties = [point.solver.penalty(point) for point in work.points]
        is_far = rows.columns.get("min_norm_distance", np.zeros(())) > REACHED
        self.reached = ((rows.columns["status"] == "ok") & ~is_far).T  # (trials, points)

    @property
    def ridge_solutions(self) -> list[int]:
        """The points whose solver claims the centralised ridge solution."""
        return [j for j, penalty in enumerate(self.penalties) if penalty is not None]

    def put(self, index: Sequence[int], *, always: bool = False, **columns: Any) -> None:
        """Store (trials, points) predictions, by default only where the claim was reached."""
        applies = np.ones_like(self.reached[:, index]) if always else self.reached[:, index]
        if applies.any():
            for name, values in columns.items():
                blank = "" if np.asarray(values).dtype.kind == "U" else np.nan
                self.rows.put(index, {name: np.where(applies, values, blank)})
