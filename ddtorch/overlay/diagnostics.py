"""`diagnostics=true`: each fit's effective parameters, and its design's smallest singular value."""

from __future__ import annotations

from itertools import groupby

from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.linalg.smoother import Smoother
from ddtorch.models import Kernel
from ddtorch.overlay.descent import steps_if_unfinished
from ddtorch.overlay.rows import Overlay


def _smoother(work: Workspace, point: Point) -> Smoother:
    """Of the corner of the job's design that this point uses."""
    if isinstance(point.model, Kernel):
        problem = work.problem()
        limit, inputs = point.model.limit(problem), problem.inputs.whole()[:, : point.n]
        gram, cross = limit.between(inputs, inputs), limit.between(problem.test[0], inputs)
        return Smoother.of_kernel(gram, cross, point.intercept)
    design = work.design()
    whole = train = design.train.hold()
    rows = whole.rows - (work.lead.n - point.n)
    if (rows, point.params) != (whole.rows, whole.count):
        shape = whole.trials, rows, point.params
        train = Columns(lambda start, stop: whole.block(start, stop)[:, :rows], shape)
    return Smoother.of_features(train, design.test.hold(), point.intercept)


def attach(overlay: Overlay) -> None:
    work, columns = overlay.work, overlay.rows.columns
    positions = range(len(work.points))
    for _, sharers in groupby(positions, lambda j: (work.points[j].n, work.points[j].params)):
        smoother = None
        for position in sharers:
            point = work.points[position]
            smoother = smoother or _smoother(work, point)
            ridge = work.draws.tensor(columns["ridge_value"][position]) / point.scale**2
            reached = work.draws.tensor(overlay.reached[:, position])
            counts = torch.where(reached, torch.stack(smoother.counts(ridge)), torch.nan)
            if steps := steps_if_unfinished(point):
                step = work.draws.tensor(columns["step_size"][position])
                descent = 2 * step * point.scale**2 / point.n, torch.full_like(step, steps)
                unfinished = work.draws.tensor(overlay.unfinished[:, position])
                counts = torch.where(
                    unfinished, torch.stack(smoother.counts(ridge, descent)), counts
                )
            scores = {
                "effective_params": counts[0],
                "effective_params_test": counts[1],
                "smallest_singular_value": smoother.smallest_singular_value * point.scale,
            }
            overlay.rows.put([position], {name: each[:, None] for name, each in scores.items()})
