"""What leave-one-out chose, how that did on held-out rows, and where it stands against the peak."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ddtorch.lazy import pd
from ddtorch.views.summary import shown


def _standing(row: pd.Series, curves: pd.DataFrame, risk: str) -> list[str]:
    """`curves` has a row for each point, and `risk` names the column in which to seek a peak.

    It is sought along the width, at the least penalty.
    """
    # It imports pandas, which a refusal must not wait for.
    from ddtorch.views.report import ends_early, peak

    ratio = row["params"] / row["threshold"]
    side = "below" if ratio < 1 else "past"
    where = "near the peak" if 0.5 < ratio < 2 else f"well {side} the peak"
    lines = [
        f"Its {row['params']:,} parameters are {ratio:.3g} times the threshold of "
        f"{row['threshold']:,}: {where}."
    ]
    least = pd.to_numeric(curves["ridge"], errors="coerce").fillna(np.inf)
    curve = curves[least == least.min()].sort_values("width")
    if ending := ends_early(curve):
        lines.append(ending)
    elif curve["width"].is_unique and (position := peak(curve[risk])) is not None:
        top = curve.iloc[position]
        lines.append(
            f"The peak is test_mse {top[risk]:.4g}, at model={top['model']} "
            f"width={top['width']} ridge={shown(top['ridge'])}."
        )
    return lines


def sweep_choice(row: pd.Series, summary: pd.DataFrame) -> str:
    """The lines on the `row` of least leave-one-out error in a sweep's `summary`."""
    ridge = row.get("ridge_value_median", row["ridge"])
    held_out = f"test_mse {row['test_mse_median']:.4g}"
    if not np.isnan(row.get("test_error_median", np.nan)):
        held_out += f" and {row['test_error_median']:.1%} misclassified"
    has_width = not np.isnan(row["width"])
    size = f"width={row['width']}" if has_width else f"model={row['model']}"
    verb = "prefers" if len(summary) > 1 else "scores"
    has_trials = row["test_mse_mean"] != row["test_mse_median"]
    mean, median = "mean " * int(has_trials), "median " * int(has_trials)
    first = (
        f"Leave-one-out {verb} {size} ridge={ridge:.4g}: "
        f"{mean}loo_mse {row['loo_mse_mean']:.4g}, held-out {median}{held_out}."
    )
    return "\n".join([first, *(_standing(row, summary, "test_mse_median") if has_width else ())])


@dataclass(frozen=True)
class Recommendation:
    """The outcome of a search. Errors are the share misclassified if `has_classes`, else MSE."""

    label: str  # the keys that tell its training rows from other searches' in the sweep, if any
    chosen: str  # a point's id
    curves: frozenset[str]  # the ids of the points that are there to show the peak
    linear: str  # the id of the best linear ridge
    bandwidth: float | None
    estimates: dict[str, float]  # each model's leave-one-out error, the simplest first
    constant_error: float  # held out, of predicting the training mean or the commonest class
    test_rows: int
    has_classes: bool

    def text(self, results: pd.DataFrame) -> str:
        """The closing lines. They are of the first trial, on whose rows the search ran."""
        rows = results[results["trial"] == 0].set_index("point")
        row, error = rows.loc[self.chosen], "test_error" if self.has_classes else "test_mse"
        form, name = (".1%", "error") if self.has_classes else (".4g", "MSE")
        bandwidth = f" model.bandwidth={self.bandwidth:g}" if self.bandwidth else ""
        estimates = ", ".join(f"{model} {value:{form}}" for model, value in self.estimates.items())
        has_tie = self.estimates[row["model"]] > min(self.estimates.values())
        constant = "the commonest class" if self.has_classes else "the mean"
        linear = f"linear ridge {rows.loc[self.linear, error]:{form}}, "
        curves = rows[rows.index.isin(self.curves)]
        lines = [
            f"Leave-one-out prefers width={row['width']} ridge={row['ridge']:.4g} of "
            f"model={row['model']}{bandwidth}{f', for {self.label}' * bool(self.label)}.",
            f"  leave-one-out {name}: {estimates}" + "; the simpler wins a near tie" * has_tie,
            f"  held-out {name} on {self.test_rows:,} rows: this model {row[error]:{form}}, "
            f"{linear * (self.chosen != self.linear)}{constant} {self.constant_error:{form}}",
        ]
        return "\n".join([*lines, *_standing(row, curves, "test_mse")])
