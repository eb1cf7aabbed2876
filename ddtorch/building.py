"""One row of a sweep as Lightning objects, to be trained in the user's own way."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING

from ddtorch.engines.choice import lightning_for
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Experiment
from ddtorch.settings import require

if TYPE_CHECKING:
    from ddtorch.data.module import DataModule
    from ddtorch.nn import Net


def build(experiment: Experiment, trial: int = 0, task: int = 0) -> tuple[Net, DataModule]:
    """The untrained module and the DataModule of an experiment's row.

    They have that trial's own data, features, initial weights, optimiser and order of batches. So
    a Trainer that runs for `solver.epochs`, or `solver.rounds`, reaches the row's numbers, unless
    the row converged and stopped sooner. For `exact`, and for `gd` with no `epochs`, each epoch
    doubles the gradient steps, and a hundred epochs are enough. In a task sequence, `task` picks
    the data.

    >>> from ddtorch.models import MLP
    >>> module, data = build(Experiment(model=MLP(), width=32))
    >>> type(module).__name__, len(data.train_dataloader())
    ('TwoLayerNet', 4)
    """
    require(
        isinstance(experiment, Experiment), "The first argument of build must be an Experiment."
    )
    point = experiment.resolve()
    require(isinstance(trial, Integral) and trial >= 0, f"trial={trial} must be 0, 1, 2, ….")
    require(task in range(point.tasks), f"task={task} must be below tasks={point.tasks}.")
    require(point.ensemble == 1, "build gives one module, and not an ensemble. Remove ensemble.")
    point.data.prepare()
    if not point.source.n_val and point.source.pool_rows > point.n + 1:
        offered = point.source.with_validation()
        if offered.n == point.source.n:  # they are spare rows, so the fit stays the row's
            point = replace(point, data=replace(point.data, n_val=offered.n_val))
    return lightning_for(point).build(Workspace([point], (int(trial),)), task)
