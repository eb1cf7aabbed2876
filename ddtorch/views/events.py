"""TensorBoard: one run for each curve, with the swept key as its step.

TensorBoard sorts its cards by name. So the group `risk_vs_…` comes first, and opens with the main
figure, which shows what a scalar card cuts off as an outlier: the peak.
"""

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
from PIL import Image
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.summary.writer.record_writer import RecordWriter

from ddtorch.experiment import is_setting
from ddtorch.scores.columns import ALWAYS, SCORES
from ddtorch.views import report
from ddtorch.views.curves import Curves
from ddtorch.views.panels import risk_of
from ddtorch.views.summary import across_visits, finite, has, shown, spread

MOST_TRAINING_CURVES = 12
MOST_RUNS = 64
MOST_STEPS = 1000  # TensorBoard keeps this many points of a curve, chosen at random
_TINY, _HUGE = 1.2e-38, 3.4e38
_OURS = "events.out.tfevents.*.ddtorch"
_RISKS = re.compile(r"(test|theory|train)_(mse|error|loss)")
_EMPTY_FILE_SECONDS = 3600


class EventFile:
    """One run's events, which replace all that the run held from `first_step` on.

    TensorBoard's default loader silently drops float64 scalars, so values are float32, held within
    its range: a tiny loss must not become zero, nor a huge one infinite. Records are written
    directly, because TensorBoard's own writer starts a thread for each run.

    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     events = EventFile(Path(folder), "ridge=0, seed=1")
    ...     events.scalars(20, {"risk_vs_width/test_mse": 0.5})
    ...     events.close()
    >>> events.path.parent.name
    'ridge=0,seed=1'
    """

    def __init__(self, folder: Path, name: str, first_step: int = 0) -> None:
        folder = folder / (
            re.sub(r"[^\w=.,\[\]+-]+", "_", name.replace(", ", ","))[:120].lstrip(".") or "run"
        )
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / f"events.out.tfevents.{time.time_ns()}.{uuid.uuid4().hex[:6]}.ddtorch"
        self.writer = RecordWriter(self.path.open("ab"))
        self.write(file_version="brain.Event:2")
        # A running server drops a run's older points at a restart, but not at the first it sees.
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        for _ in range(2):
            self.write(step=first_step, session_log=restart)

    def write(self, **content: Any) -> None:
        self.writer.write(event_pb2.Event(wall_time=time.time(), **content).SerializeToString())

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        summary = summary_pb2.Summary()
        for tag, number in values.items():
            if math.isfinite(number):
                size = min(max(abs(number), _TINY), _HUGE) if number else 0.0
                summary.value.add(tag=tag, simple_value=math.copysign(size, number))
        self.write(step=step, summary=summary)

    def image(self, tag: str, png: Path) -> None:
        summary = summary_pb2.Summary()
        picture = summary.value.add(tag=tag).image
        with Image.open(png) as opened:
            picture.width, picture.height = opened.size
        picture.encoded_image_string = png.read_bytes()
        self.write(step=0, summary=summary)

    def close(self) -> None:
        self.writer.close()


class LiveCurves:
    """Training curves of the first few points while they train; `write_all` replaces them.

    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     live = LiveCurves(Path(folder))
    ...     live.add("width=8", 1, {"test_mse": 0.9})
    ...     live.close()
    >>> list(live.runs)
    ['width=8']
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.runs: dict[str, EventFile] = {}

    def add(self, label: str, step: int, values: Mapping[str, float]) -> None:
        if label not in self.runs and len(self.runs) < MOST_TRAINING_CURVES:
            self.runs[label] = EventFile(self.folder / "training", label, step)
        if run := self.runs.get(label):
            run.scalars(step, {f"training/{name}": value for name, value in values.items()})
            run.writer.flush()

    def close(self) -> None:
        for run in self.runs.values():
            run.close()


def _changing(table: pd.DataFrame) -> pd.DataFrame:
    """The columns that are worth a card: those that change, and the test scores in any case."""
    return table[[c for c in table if table[c].nunique() > 1 or c.startswith("test_")]]


def _series(rows: pd.DataFrame) -> pd.DataFrame:
    """A curve's medians by name. The theory is a mean, and is named by its kind."""
    series = {n: rows[f"{n}_median"] for n in SCORES if has(rows, n) and n != "theory_mse"}
    for kind in set(rows.get("theory_kind", ())) - {""} if has(rows, "theory_mse") else ():
        series[f"theory_mse_{kind}"] = rows["theory_mse_mean"].where(rows["theory_kind"] == kind)
    if rows["trials"].max() > 1 and has(rows, "test_mse"):
        series["test_mse_mean"] = rows["test_mse_mean"]
    table = pd.DataFrame(series, index=rows.index)
    return _changing(table) if len(rows) > 1 else table[[c for c in table if _RISKS.match(c)]]


def _write_curve(run: EventFile, curves: Curves, rows: pd.DataFrame, whole: bool) -> None:
    key, risk = _step_key(curves), risk_of(curves.summary)
    table, is_placed = _series(rows), bool(rows[key].notna().all())
    if not whole and curves.is_numeric:
        table[key] = rows[key]
    tags = [
        f"{'risk' if _RISKS.match(name) else 'scores'}_vs_{key}{'_index' * (not whole)}/{name}"
        for name in table
    ]
    steps = rows[key].to_numpy() if whole and is_placed else np.arange(len(rows))
    risks = finite(rows, f"{risk}_median") if has(rows, risk) else np.array([np.nan])
    values = table.to_numpy(float)
    for row in sorted({*spread(len(rows), MOST_STEPS - 1), int(np.nan_to_num(risks).argmax())}):
        run.scalars(int(steps[row]), dict(zip(tags, values[row].tolist(), strict=True)))
    if np.isfinite(risks).any():
        top = report.peak(risks, finite(rows, f"{risk}_q25")) if curves.is_numeric else None
        found = {"best": np.nanmin(risks), "peak": np.nan if top is None else risks[top]}
        run.scalars(0, {f"summary/{name}_{risk}": value for name, value in found.items()})


def _step_key(curves: Curves) -> str:
    return curves.along if curves.can_fold else curves.x


def _write_curves(folder: Path, curves: Curves, figure: Path) -> None:
    summary, key = curves.summary, _step_key(curves)
    places = summary[key].dropna()
    whole = curves.is_numeric and bool(((places % 1 == 0) & places.between(0, 2**62)).all())
    keys = [
        column
        for column in summary
        if column in (*ALWAYS, "n") or (is_setting(column) and summary[column].nunique() > 1)
    ]
    for index, (label, rows) in zip(range(MOST_RUNS), curves, strict=False):
        run = EventFile(folder, str(label) or "curve")
        _write_curve(run, curves, rows, whole)
        # Every run has every key, as text: the dashboard takes its columns from the first.
        settings = {
            name: shown(rows[name].iloc[0]) if rows[name].nunique() <= 1 else "varies"
            for name in keys
            if name != key
        }
        run.write(summary=hparams.hparams_pb(settings, trial_id=run.path.parent.name))
        if index == 0 and figure.is_file():
            run.image(f"risk_vs_{key}{'_index' * (not whole)}/{figure.name}", figure)
        run.close()


def _write_training(folder: Path, curves: Curves, history: pd.DataFrame) -> None:
    logged = set(history.get("point", ()))
    labels = [
        (point, f"{label}," * bool(str(label)) + f"{curves.along}={shown(value)}")
        for label, rows in curves
        for point, value in zip(rows["point"], rows[curves.along], strict=True)
        if point in logged
    ]
    for position in spread(len(labels), MOST_TRAINING_CURVES):
        point, label = labels[position]
        own = history[history["point"] == point]
        own = own[own["trial"] == own["trial"].min()]
        values = own.drop(columns=["point", "trial", "visit", "step"])
        values = (_changing(values) if len(own) > 1 else values).add_prefix("training/")
        run = EventFile(folder / "training", label)
        for step, row in zip(across_visits(own, "step"), values.to_dict("records"), strict=True):
            run.scalars(int(step), row)
        run.close()


def _retire(old: list[Path]) -> None:
    """Take the old files' content away. In a run that goes on, each is left empty for a while:
    a running `--load_fast=false` server never moves on from a file that was deleted under it."""
    for path in old:
        goes_on = set(path.parent.glob(_OURS)).difference(old)
        status = path.stat()
        if goes_on and status.st_size:
            path.write_bytes(b"")
        elif not goes_on or time.time() - status.st_mtime > _EMPTY_FILE_SECONDS:
            path.unlink()
            if not any(path.parent.iterdir()):
                path.parent.rmdir()


def write_all(folder: Path, curves: Curves, history: pd.DataFrame, figure: Path) -> None:
    """Replace our events in `folder` with ones that show the whole table, and the PNG `figure`."""
    old = list(folder.rglob(_OURS))
    _write_curves(folder, curves, figure)
    _write_training(folder, curves, history)
    _retire(old)
