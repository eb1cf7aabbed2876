"""Training the linear models of a stage one step at a time, as a stack."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ddtorch.lazy import torch
from ddtorch.linalg.columns import outer, prefixes
from ddtorch.linalg.system import squares
from ddtorch.solvers.base import checks, marks
from ddtorch.solvers.linear import Stage

if TYPE_CHECKING:
    from ddtorch.solvers.descent import Descent


def _stable_steps(stage: Stage, matrix: torch.Tensor, batch: int) -> torch.Tensor:
    """(T, W): one over the expected curvature of a minibatch's loss."""
    rows, steps = matrix.shape[1], []
    for point, ridge in zip(stage.points, stage.ridge.T, strict=True):
        own = matrix[..., : point.params]
        whole = torch.linalg.eigvalsh(outer(own if rows <= point.params else own.mT))[:, -1] / rows
        single, mix = own.square().sum(2).amax(1), (rows - batch) / (batch * max(rows - 1, 1))
        curvature = (1 - mix) * whole + mix * single + ridge / rows
        steps.append(0.5 / (curvature * point.scale**2).clamp(min=1e-300))
    return torch.stack(steps, 1)


def train(stage: Stage, solver: Descent) -> tuple[torch.Tensor, torch.Tensor]:
    from ddtorch.training.linear import SteppedLinearModule

    assert stage.exact is not None
    points, y, matrix = stage.points, stage.design.y, stage.columns.whole()
    rows, epochs = y.shape[1], solver.epochs or solver.linear_epochs
    batch = min(rows, solver.batch(points[0], rows))
    scales = (
        prefixes(matrix.shape[2], [p.params for p in points], y)
        * y.new_tensor([p.scale for p in points])[:, None]
    )
    leftover = squares(y[:, :, None] - stage.design.train.times(stage.exact))
    noisy = (leftover > 1e-16 * squares(y[:, :, None])) & (batch < rows)
    automatic = solver.lr is None and solver.optimizer == "SGD"
    # Rows of ntk are (sample, output) pairs, and the loss is a mean over samples.
    per_sample = rows / points[0].n if rows > points[0].n else 1.0
    steps = (
        _stable_steps(stage, matrix, batch) if automatic else torch.full_like(leftover, per_sample)
    )
    # Minibatch gradients stay noisy at a solution that leaves a residual.
    decays = noisy & automatic & (solver.schedule is None)

    steady = None if decays.any() else steps[:, None, :, None]

    def gains(epoch: int) -> torch.Tensor:
        if steady is not None:
            return steady
        return torch.where(decays, steps * (1 - epoch / epochs) ** 3, steps)[:, None, :, None]

    tolerance = solver.tolerance or torch.where(noisy, 1e-3, 1e-6)
    lr = 1.0 if automatic else solver.lr
    module = SteppedLinearModule(
        matrix,
        y,
        stage.start,
        scales,
        stage.ridge,
        gains,
        lambda weights: stage.distance(weights) <= tolerance,
        stage.measure,
        solver.driver(stage.job, rows, lr, solver.momentum, stage.visit),
        stage.schedule(checks(epochs, 1.25), marks(epochs, solver.logs)),
    )
    return stage.run(module), module.done
