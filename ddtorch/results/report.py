"""The few lines that end a run in the terminal."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ddtorch.results.summary import Curves, shown

_SHOWN = (
    "train_mse",
    "test_mse",
    "test_error",
    "theory_mse",
    "loo_mse",
    "forgetting",
    "min_norm_distance",
)
_MOST_CURVES = 6


def _peak(values: np.ndarray) -> int:
    """The highest local maximum, or the highest value if the curve has none."""
    inner = np.flatnonzero((values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:])) + 1
    return int(inner[values[inner].argmax()] if len(inner) else np.nan_to_num(values).argmax())


def _risks(rows: pd.DataFrame) -> np.ndarray:
    column = next((c for c in ("test_mse_median", "theory_mse_median") if c in rows), None)
    return rows[column].to_numpy() if column else np.full(len(rows), np.nan)


def table(curves: Curves) -> str:
    """The best, the peak and the last point of each curve; every point of a short one."""
    summary, family = curves.summary, list(curves)
    columns = {name: f"{name}_median" for name in _SHOWN if f"{name}_median" in summary}
    if summary["trials"].max() > 1 and {"theory_mse", "test_mse"} <= columns.keys():
        columns["test_mse(mean)"] = "test_mse_mean"
        columns["theory_mse"] = columns.pop("theory_mse").replace("median", "mean")
    lines = [["", curves.x, *columns, "ok"]]
    for label, rows in family[:_MOST_CURVES]:
        risks = _risks(rows)
        picks = [("", position) for position in range(len(rows))]
        if len(rows) > 4:
            best = int(np.nan_to_num(risks, nan=np.inf).argmin())
            picks = [
                ("best", best),
                ("peak", _peak(risks)),
                ("widest" if curves.x == "width" else "last", -1),
            ]
        for role, position in picks:
            row = rows.iloc[position]
            scores = [
                "" if np.isnan(row[column]) else f"{row[column]:.4g}" for column in columns.values()
            ]
            lines.append(
                [
                    f"{label} {role}".strip(),
                    shown(row[curves.x]),
                    *scores,
                    f"{row['trials_ok']}/{row['trials']}",
                ]
            )
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    text = [
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])
        for line in lines
    ]
    if len(family) > _MOST_CURVES:
        text.append(f"… and {len(family) - _MOST_CURVES} more curves in summary.csv")
    if summary["trials"].max() > 1:
        text.append("Scores are medians over trials.")
    return "\n".join(text)


def troubles(results: pd.DataFrame) -> list[str]:
    counts = results["status"].value_counts().drop("ok", errors="ignore")
    lines = [
        f"{count} of {len(results)} rows have status {status}." for status, count in counts.items()
    ]
    reasons = (
        results.loc[results["status"] == "failed", "reason"].unique() if "reason" in results else []
    )
    return lines + [f"  {reason}" for reason in reasons[:5]]


def choice(row: pd.Series, summary: pd.DataFrame) -> str:
    """What leave-one-out chose, and where that stands against the interpolation peak."""
    ridge = row.get("ridge_value_median", row["ridge"])
    held_out = f"test_mse {row['test_mse_median']:.4g}"
    if not np.isnan(row.get("test_error_median", np.nan)):
        held_out += f" and {row['test_error_median']:.1%} misclassified"
    ratio = row["params"] / row["threshold"]
    where = (
        "near the peak" if 0.5 < ratio < 2 else f"well {'below' if ratio < 1 else 'past'} the peak"
    )
    verb = "prefers" if len(summary) > 1 else "scores"
    lines = [
        f"Leave-one-out {verb} width={row['width']} ridge={ridge:.4g}: "
        f"loo_mse {row['loo_mse_mean']:.4g}, held-out {held_out}.",
        f"Its {row['params']} parameters are {ratio:.3g} times the threshold of "
        f"{row['threshold']}: {where}.",
    ]
    near = summary[(summary["params"] / summary["threshold"]).between(0.5, 2)]
    if len(near) and len(summary) > 1:
        top = near.loc[near["test_mse_median"].fillna(0).idxmax()]
        lines.append(
            f"The peak is test_mse {top['test_mse_median']:.4g}, "
            f"at width={top['width']} ridge={shown(top['ridge'])}."
        )
    return "\n".join(lines)
