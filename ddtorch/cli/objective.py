"""The score that a run hands back to Hydra, for sweepers that search, and for callbacks."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ddtorch.lazy import pd
from ddtorch.scores.columns import SCORES, SIZES
from ddtorch.settings import Settings, require, setting


@dataclass(frozen=True, kw_only=True)
class Objective(Settings):
    """Names the column, or the list of columns, whose mean over the trials a run returns."""

    objective: str | tuple[str, ...] = setting(
        "test_mse", "the score that a sweeper such as Optuna gets; command line only"
    )

    @property
    def columns(self) -> list[str]:
        return [self.objective] if isinstance(self.objective, str) else list(self.objective)

    def validate(self) -> None:
        known = [*SCORES, *SIZES]
        for name in self.columns or ["[]"]:
            require(name in known, f"objective={name} must be one of {', '.join(known)}.")

    def of(self, rows: pd.DataFrame) -> float | list[float]:
        """The score of the best point: the one whose first column is least.

        A point with a failed trial, or without that column, scores NaN.
        """
        scores = rows.reindex(columns=["point", *self.columns]).set_index("point").astype(float)
        means = scores.groupby("point").mean().mask(scores.isna().groupby("point").any())
        ranked = means.sort_values(self.columns[0]).to_numpy().tolist()
        best: list[float] = ranked[0] if ranked else [math.nan] * len(self.columns)
        return best[0] if isinstance(self.objective, str) else best
