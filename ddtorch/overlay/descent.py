"""Plain gradient descent on isotropic inputs: the risk where it was stopped, and on its way."""

from __future__ import annotations

import numpy as np

from ddtorch import theory
from ddtorch.experiment import Point
from ddtorch.lazy import torch
from ddtorch.optim.step_sizes import full_batch_steps
from ddtorch.overlay.rows import Overlay
from ddtorch.solvers.descent import Descent


def plain_descent(point: Point) -> Descent | None:
    """The point's solver, if it takes plain full-batch steps on least squares."""
    solver = point.solver
    if solver.algorithm != "descent" or not isinstance(solver, Descent) or point.needs_batches:
        return None
    return solver if solver.is_plain(point) and solver.batch(point, point.n) == point.n else None


def steps_if_unfinished(point: Point) -> float | None:
    """The plain steps that a fit has taken if it did not converge, where that is known."""
    solver = plain_descent(point)
    if solver is None or solver.keeps_best or (solver.leaps(point) and not solver.epochs):
        return None
    return float(solver.most_epochs(point))


def _risk(overlay: Overlay, position: int, steps: np.ndarray | float) -> np.ndarray:
    """The risk after `steps`, whose last axis is the trials'."""
    work, columns, point = overlay.work, overlay.rows.columns, overlay.work.points[position]
    truth, solver = work.problem().truth, plain_descent(point)
    assert truth is not None and solver is not None
    if overlay.is_fitted:
        ridge, step = columns["ridge_value"][position], columns["step_size"][position]
    else:  # the largest eigenvalue is near the edge of the Marchenko–Pastur law
        tuned = isinstance(point.ridge, str)
        sizes = point.n, point.width, point.fake_features
        ridge = truth.optimal_ridge(*sizes) if tuned else np.array(point.ridge)
        penalties = torch.as_tensor(ridge, device="cpu").flatten()
        edge = torch.full_like(penalties, (point.n**0.5 + point.params**0.5) ** 2)
        step = solver.lr or full_batch_steps(edge, penalties, point.n).numpy()
    included, missing = truth.included_power[:, point.width], truth.missing_power[:, point.width]
    law = included.cpu().numpy(), missing.cpu().numpy(), truth.noise_var
    risk = theory.descent_risk(point.n, point.params, steps, step, *law, ridge)
    return np.where(np.isfinite(risk.risk), risk.risk, np.nan)


def attach(overlay: Overlay) -> None:
    """Rows that get this risk are no longer counted as having reached the ridge solution."""
    work, truth = overlay.work, overlay.work.problem().truth
    if truth is None or truth.root is not None or plain_descent(work.lead) is None:
        return
    for position, point in enumerate(work.points):
        unfinished = overlay.unfinished[:, position] | (not overlay.is_fitted)
        if (steps := steps_if_unfinished(point)) and unfinished.any():
            risk = np.where(unfinished, _risk(overlay, position, steps), np.nan)
            overlay.put_risk([position], risk[:, None], always=True)
            overlay.reached[:, position] &= ~unfinished
    for table in overlay.rows.tables.get("history", ()):
        table["theory_mse"] = np.empty(len(table["time"]))
        for position in np.unique(table["point"]):
            own = table["point"] == position  # its rows run through the trials, then the steps
            steps = table["time"][own].reshape(-1, len(work.trials))
            table["theory_mse"][own] = _risk(overlay, position, steps).ravel()
