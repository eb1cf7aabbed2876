"""Training a linear model by plain gradient descent, in closed form."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ddtorch.lazy import torch
from ddtorch.linalg.spectrum import Spectrum
from ddtorch.linalg.system import System
from ddtorch.solvers.linear import Stage

if TYPE_CHECKING:
    from ddtorch.solvers.descent import Descent


def train(stage: Stage, solver: Descent) -> tuple[torch.Tensor, torch.Tensor]:
    from ddtorch.optim import LeapingGD
    from ddtorch.training.drivers import Leaps
    from ddtorch.training.linear import LinearModule

    (point,), y = stage.points, stage.design.y
    spectrum = stage.kept["spectrum"] = stage.kept.get("spectrum") or Spectrum.of(stage.columns, y)
    n, lr = point.source.samples(stage.design.problem.draws.task), solver.lr

    def make(weights: torch.Tensor) -> LeapingGD:
        return LeapingGD(weights, spectrum, y, stage.ridge[:, 0], n, lr and lr * point.scale**2)

    fresh = make(stage.start)
    total = solver.epochs or 2 ** int(fresh.steps_to_converge + 1).bit_length() - 1
    if solver.epochs and point.tasks == 1:
        # Stopping after t steps damps the same directions as this much more ridge.
        matched = stage.ridge + n / (2 * fresh.lr.view(-1, 1) * total)
        weights = spectrum.fit(System(stage.columns, y), matched).weights
        assert weights is not None
        stage.extra["matched_ridge"] = matched * point.scale**2
        stage.extra["matched_ridge_mse"] = stage.measure(weights)["test_mse"]
    logs = [total] if solver.logs else []
    module = LinearModule(
        stage.start,
        [slice(None)],
        lambda weights: stage.distance(weights) <= (solver.tolerance or 1e-6),
        stage.measure,
        Leaps(lambda module: make(module.blocks[0])),
        stage.schedule([total], logs, counts_logs=True, checkpoint=None),
    )
    if module.schedule.logs:
        # The curve's earlier points, after 1, 3, 7, … steps, share a few wide products.
        counts = [2**j - 1 for j in range(1, total.bit_length())]
        for chunk in stage.design.system(predicts=True).chunks(len(counts), point.params):
            module.score(counts[chunk], fresh.after(counts[chunk]))
    return stage.run(module), module.done
