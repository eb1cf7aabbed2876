"""Which panels a figure has, and which columns each one draws."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ddtorch.lazy import pd
from ddtorch.plot_settings import Plot
from ddtorch.scores.columns import SCORES, SIZES
from ddtorch.settings import require
from ddtorch.views.curves import Curves
from ddtorch.views.summary import has
from ddtorch.views.thresholds import uses_cross_entropy

PREDICTED = {
    "test_mse": "theory_mse",
    "test_error": "theory_error",
    "included_mse": "theory_included",
    "fake_mse": "theory_fake",
    "missing_mse": "theory_missing",
    "bias": "theory_bias",
    "variance": "theory_variance",
}
REFERENCES = {
    "test_mse": (
        "bound_mse",
        "kernel_mse",
        "theory_kernel_mse",
        "central_mse",
        "matched_ridge_mse",
    ),
    "test_error": ("kernel_error",),
}
CLOCKS = ("time", "step")  # the columns that only a table of training curves has


@dataclass(frozen=True)
class Panel:
    """One set of axes. A lone curve shows all the `columns`; a family shows only the first.

    >>> panel_for("test_error").columns
    ('test_error', 'train_error')
    """

    label: str
    columns: tuple[str, ...]
    log: bool = True

    def label_of(self, columns: Sequence[str]) -> str:
        """The axis label when just these columns are drawn."""
        alone = len(columns) == 1 and len(self.columns) > 1 and columns[0].startswith("test")
        return f"test {self.label}" if alone else self.label


_PANELS = {
    "test_mse": Panel("mean squared error", ("test_mse", "train_mse", "loo_mse")),
    "test_error": Panel("share misclassified", ("test_error", "train_error"), log=False),
    "test_loss": Panel("loss", ("test_loss", "train_loss")),
    "train_mse": Panel("train mean squared error", ("train_mse",)),
    "train_error": Panel("train share misclassified", ("train_error",), log=False),
    "train_loss": Panel("train loss", ("train_loss",)),
    "theory_mse": Panel("predicted mean squared error", ("theory_mse",)),
    "theory_error": Panel("predicted share misclassified", ("theory_error",), log=False),
    "parts": Panel("parts of the test error", ("included_mse", "fake_mse", "missing_mse")),
    "bias_variance": Panel("bias and variance", ("variance", "bias")),
}


def name_of(column: str) -> str:
    """What a figure calls a column; the user's own columns go by their names."""
    return (column in SCORES and SCORES[column].label) or column


def panel_for(name: str) -> Panel:
    return _PANELS.get(name) or Panel(name_of(name), (name,))


def axis_name(column: str) -> str:
    """What a column is called when it has an axis to itself."""
    return panel_for(column).label_of([column])


def check_plot(plot: Plot, columns: Collection[str]) -> None:
    """Refuse a `plot.x` or `plot.y` that names neither one of `columns` nor a score."""
    require(
        plot.x in (None, *columns, *SIZES, *SCORES, *CLOCKS),
        f"plot.x={plot.x} must be a setting or a column of the results, such as width or params.",
    )
    panels = [*dict.fromkeys([*SCORES, *_PANELS])]
    for name in plot.scores:
        require(
            name in panels or name in columns,
            f"plot.y={name} must be one of {', '.join(panels)}.",
        )


def risk_of(summary: pd.DataFrame) -> str:
    """The score by which these points are judged: under cross-entropy, the share misclassified."""
    ranked = ["test_mse", "test_error", "test_loss"]
    if uses_cross_entropy(summary):
        ranked.insert(0, "test_error")
    return next((name for name in ranked if is_drawn(summary, name)), ranked[0])


def is_drawn(summary: pd.DataFrame, column: str) -> bool:
    """Whether the column has measurements or a prediction."""
    return has(summary, column) or has(summary, PREDICTED.get(column))


def default_scores(curves: Curves) -> list[str]:
    """The risk, and then whatever else this kind of sweep is run for."""
    summary, risk = curves.summary, risk_of(curves.summary)
    wanted = ["test_error", "test_loss"] if risk == "test_error" else [risk, "test_error"]
    wanted.append("forgetting")
    if curves.along in CLOCKS:
        wanted += ["min_norm_distance", "distance_from_init"]
    elif has(summary, "bias"):
        wanted += ["bias", "variance"] if curves.keys else ["bias_variance"]
    elif not curves.keys and has(summary, "fake_mse") and summary["fake_features"].any():
        wanted.append("parts")
    if curves.along not in CLOCKS and curves.x != "weight_norm":
        wanted.append("weight_norm")
    drawn = [name for name in wanted if is_drawn(summary, panel_for(name).columns[0])]
    return [*dict.fromkeys(drawn)] or [risk]
