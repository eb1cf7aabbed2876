"""TensorBoard: one run for each curve, with the swept key as its step."""

from __future__ import annotations

import math
import re
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.summary.writer.record_writer import RecordWriter

from ddtorch.results.columns import SCORES, is_setting
from ddtorch.results.summary import Curves, across_visits, shown, spread

MOST_TRAINING_CURVES = 12
MOST_RUNS = 64
_TINY, _HUGE = 1.2e-38, 3.4e38
MOST_STEPS = 1000  # TensorBoard keeps this many points of a curve, chosen at random


class Run:
    """An event file. TensorBoard's default loader silently drops float64 scalars, so values are
    float32, held within its range: a tiny loss must not become zero, nor a huge one infinite."""

    def __init__(self, folder: Path, name: str) -> None:
        folder = folder / (
            re.sub(r"[^\w=.,\[\]+-]+", "_", name.replace(", ", ","))[:120].lstrip(".") or "run"
        )
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / f"events.out.tfevents.{time.time_ns()}.{uuid.uuid4().hex[:6]}.ddtorch"
        self.writer = RecordWriter(self.path.open("wb"))
        self.write(file_version="brain.Event:2")

    def write(self, **content: Any) -> None:
        self.writer.write(event_pb2.Event(wall_time=time.time(), **content).SerializeToString())

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        summary = summary_pb2.Summary()
        for tag, number in values.items():
            if np.isfinite(number):
                size = min(max(abs(number), _TINY), _HUGE) if number else 0.0
                summary.value.add(tag=tag, simple_value=math.copysign(size, number))
        self.write(step=step, summary=summary)

    def close(self) -> None:
        self.writer.close()


class LiveCurves:
    """Training curves of the first few points while they train; `write_all` replaces them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.runs: dict[str, Run] = {}

    def add(self, label: str, step: int, values: Mapping[str, float]) -> None:
        if label not in self.runs and len(self.runs) < MOST_TRAINING_CURVES:
            self.runs[label] = Run(self.folder / "training", label)
        if run := self.runs.get(label):
            run.scalars(step, {f"training/{name}": value for name, value in values.items()})
            run.writer.flush()

    def close(self) -> None:
        for run in self.runs.values():
            run.close()


def _write_curve(run: Run, curves: Curves, rows: pd.DataFrame, settings: dict[str, Any]) -> None:
    x = rows[curves.x]
    whole = curves.is_numeric and bool((x % 1 == 0).all() and x.abs().max() < 2**62)
    heading = f"risk_vs_{curves.x}" + ("" if whole else "_index")
    steps = x.to_numpy() if whole else np.arange(len(rows))
    series = {
        f"{heading}/{name}": rows[f"{name}_median"]
        for name in SCORES
        if f"{name}_median" in rows and name != "theory_mse"
    }
    for kind in set(rows.get("theory_kind", ())) - {""}:
        series[f"{heading}/theory_mse_{kind}"] = rows["theory_mse_mean"].where(
            rows["theory_kind"] == kind
        )
    if rows["trials"].max() > 1 and "test_mse_mean" in rows:
        series[f"{heading}/test_mse_mean"] = rows["test_mse_mean"]
    if not whole and curves.is_numeric:
        series[f"{heading}/{curves.x}"] = x
    test = rows.get("test_mse_median", pd.Series([np.nan])).to_numpy()
    table = np.array(list(series.values()), dtype=float).reshape(len(series), len(rows))
    for row in sorted({*spread(len(rows), MOST_STEPS - 1), int(np.nan_to_num(test).argmax())}):
        run.scalars(int(steps[row]), dict(zip(series, table[:, row].tolist(), strict=True)))
    run.write(summary=hparams.hparams_pb(settings, trial_id=run.path.parent.name))
    if np.isfinite(test).any():
        run.scalars(
            0, {"summary/best_test_mse": np.nanmin(test), "summary/peak_test_mse": np.nanmax(test)}
        )


def write_all(folder: Path, curves: Curves, history: pd.DataFrame) -> None:
    """Replace our event files in `folder` with ones that show the whole table."""
    stale = list(folder.rglob("events.out.tfevents.*.ddtorch"))
    summary = curves.summary
    keys = [key for key in summary if (is_setting(key) or key == "n") and key != curves.x]
    labels = {}
    for index, (label, rows) in enumerate(curves):
        for point, x in zip(rows["point"], rows[curves.x], strict=True):
            labels[point] = f"{label}," * bool(label) + f"{curves.x}={shown(x)}"
        if index < MOST_RUNS:
            # Every run has every key, as text: the dashboard takes its columns from the first.
            settings = {
                key: shown(rows[key].iloc[0]) if rows[key].nunique() <= 1 else "varies"
                for key in keys
            }
            run = Run(folder, label or "curve")
            _write_curve(run, curves, rows, settings)
            run.close()
    trained = (
        [] if history.empty else summary["point"][summary["point"].isin(history["point"])].tolist()
    )
    for position in spread(len(trained), MOST_TRAINING_CURVES):
        own = history[history["point"] == trained[position]]
        own = own[own["trial"] == own["trial"].min()]
        steps = across_visits(own, "step")
        values = own.drop(columns=["point", "trial", "visit", "step"]).add_prefix("training/")
        run = Run(folder / "training", labels[trained[position]])
        for step, row in zip(steps, values.to_dict("records"), strict=True):
            run.scalars(int(step), row)
        run.close()
    for path in stale:
        path.unlink(missing_ok=True)
        if not any(path.parent.iterdir()):
            path.parent.rmdir()
