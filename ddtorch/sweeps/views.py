"""A finished sweep's side tables, TensorBoard events and figures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ddtorch.experiment import Point
from ddtorch.results import events, figures, maps, style
from ddtorch.results.folder import own_file
from ddtorch.results.saved_model import on_cpu
from ddtorch.results.store import Store, write_csv
from ddtorch.results.summary import Curves
from ddtorch.sweeps.plan import Unit
from ddtorch.sweeps.work import Worker


def _fits_figure(lead: Point) -> Figure | None:
    fitted = {}
    for width in lead.plot.fits:
        job = Worker(None, keeps_model=True).fit(Unit((replace(lead, width=width),), (0,)))
        problem = job.problem()
        if job.model:
            predictions = lead.model.predict(on_cpu(job.model), problem.test[0][0].cpu())
            fitted[width] = predictions[:, 0].numpy()
    if not fitted:
        return None
    splits = (problem.inputs.whole(), problem.targets), problem.test
    train, test = (np.hstack([x[0].cpu(), y[0, :, :1].cpu()]) for x, y in splits)
    return maps.fits_figure(train, test, fitted)


def write_views(out: Path, lead: Point, curves: Curves, store: Store, swept: Sequence[str]) -> None:
    plot, history, tasks = lead.plot, store.history(), store.tasks()
    for name, table in (("history", history), ("tasks", tasks)):
        if not table.empty:
            described = pd.DataFrame(store.points(swept)).merge(table, on="point")
            write_csv(described, out / f"{name}.csv")
    events.write_all(out / "tensorboard", curves, history)
    alone = len(curves.summary) == 1 and not history.empty
    drawn = {
        "curve": maps.training_figure(history)
        if alone
        else figures.curve_figure(curves, plot.y, plot.title),
        "heatmap": maps.two_key_map(curves),
        "epochs": maps.epoch_map(curves, history),
        "tasks": maps.task_map(curves, tasks),
        "fits": _fits_figure(lead),
    }
    for name, figure in drawn.items():
        if figure is not None:
            style.save(figure, out / f"{name}.png", pdf=plot.pdf, writer=own_file)
