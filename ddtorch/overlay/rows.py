"""Which of a job's rows a formula may describe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ddtorch.job import Job


class Overlay:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.penalties = [point.solver.penalty(point) for point in job.points]
        self.converged = (job.scores["status"] == "ok").T  # (T, points)

    @property
    def ridge_solutions(self) -> list[int]:
        """The points whose converged fits are the centralised ridge solution."""
        return [j for j, penalty in enumerate(self.penalties) if penalty is not None]

    def put(self, index: Sequence[int], *, always: bool = False, **columns: Any) -> None:
        """Store (T, W) predictions, by default only where the fit converged."""
        applies = np.ones_like(self.converged[:, index]) if always else self.converged[:, index]
        if applies.any():
            for name, values in columns.items():
                blank = "" if np.asarray(values).dtype.kind == "U" else np.nan
                self.job.put(index, {name: np.where(applies, values, blank)})
