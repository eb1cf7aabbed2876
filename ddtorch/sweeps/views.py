"""A finished sweep's side tables, TensorBoard events and figures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ddtorch.experiment import Point
from ddtorch.job import Job
from ddtorch.store.folder import remove_own
from ddtorch.store.results import Store, write_csv
from ddtorch.store.saved_model import on_cpu
from ddtorch.sweeps.theory_grid import theory_between
from ddtorch.views import events, maps, redraw, style
from ddtorch.views.curves import Curves
from ddtorch.views.runs import THEORY_FILE, Run, read_theory


def _fits_figure(lead: Point) -> Figure | None:
    """The first trial's fitted function at each width of `plot.fits`, fitted for the purpose."""
    fitted = {}
    for width in lead.plot.fits:
        work, _, model = Job.alone(replace(lead, width=width)).fit(keeps_model=True)
        problem = work.problem()
        if model:
            predictions = lead.model.predict(on_cpu(model), problem.test[0][0].cpu())
            fitted[width] = predictions[:, 0].numpy()
    if not fitted:
        return None
    splits = (problem.inputs.whole(), problem.targets), problem.test
    train, test = (np.hstack([x[0].cpu(), y[0, :, :1].cpu()]) for x, y in splits)
    return maps.fits_figure(train, test, fitted, lead.plot)


def write_views(
    out: Path,
    points: Sequence[Point],
    results: pd.DataFrame,
    summary: pd.DataFrame,
    store: Store,
    chosen: str | None = None,
) -> None:
    """Write all that shows the folder's `results`. `points` are those of the sweep that ends, and
    `chosen` is the id of the one that leave-one-out prefers."""
    plot = replace(points[0].plot, chosen=points[0].plot.chosen or chosen)
    curves = Curves.of(summary, plot.x)
    by_id = {point.id: point for point in points}
    theory = theory_between(curves, results, by_id, read_theory(out))
    run = Run(results, store.history(), store.tasks(), theory)
    for name, table in (("history", run.history), ("tasks", run.tasks)):
        if not table.empty:
            described = pd.DataFrame(store.points()).merge(table, on="point")
            write_csv(described, out / f"{name}.csv")
    if theory.empty:
        remove_own(out / THEORY_FILE)
    else:
        write_csv(theory, out / THEORY_FILE)
    redraw.write_settings(plot, out)
    with style.styled(plot):
        drawn = redraw.all_figures(run, curves, plot)
        if (fits := _fits_figure(points[0])) is not None:
            drawn["fits"] = fits
        redraw.save_all(drawn, out, pdf=plot.pdf)
    events.write_all(out / "tensorboard", curves, run.history, out / "curve.png")
