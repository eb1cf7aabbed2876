"""Linear fits that take single steps together: their step sizes, and torch's optimiser on them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from ddtorch.data.batches import Shuffles, minibatch
from ddtorch.engines.curve import Curve
from ddtorch.engines.linear_training import LinearTraining
from ddtorch.engines.stages import Converged
from ddtorch.engines.training import Epochs
from ddtorch.lazy import torch
from ddtorch.linalg.columns import prefixes
from ddtorch.linalg.grams import Grams, top_eigenvalue
from ddtorch.linalg.system import squared_lengths, squares
from ddtorch.optim.choice import OptimizerChoice
from ddtorch.optim.step_sizes import DECAY_POWER, linear_step
from ddtorch.scores.losses import SQUARED
from ddtorch.solvers import Stage
from ddtorch.solvers.descent import Descent


@dataclass(frozen=True)
class TrainingRows:
    """A stage's unscaled training features, in the forms that steps are taken on."""

    stage: Stage

    @cached_property
    def matrix(self) -> torch.Tensor:
        """(trials, rows, features). With an intercept, a step needs the centred samples."""
        return self.stage.design.system().to_samples(self.stage.columns.whole()).contiguous()

    @cached_property
    def grams(self) -> Grams:
        return Grams(self.stage.columns, self.stage.design.y)

    @property
    def gram(self) -> torch.Tensor:
        """A Aᵀ, (trials, rows, rows), if `is_wide`."""
        return self.grams.at(self.stage.columns.count)

    @property
    def is_wide(self) -> bool:
        """Whether every fit has all the columns, and those are no fewer than the samples."""
        points, design = self.stage.points, self.stage.design
        return design.train.rows <= points[0].params == points[-1].params and design.means is None

    def bounds(self, width: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Of the first columns: AᵀA's largest eigenvalue, and the longest row's squared length."""
        gram = self.grams.at(width)
        if self.is_wide:
            return top_eigenvalue(gram), gram.diagonal(dim1=1, dim2=2).amax(1)
        return top_eigenvalue(gram), squared_lengths(self.matrix[..., :width]).amax(1)


def momentum_buffers(state: dict[str, Any]) -> list[torch.Tensor]:
    """The one in a checkpoint, if any, whether torch's SGD or the steps in place wrote it."""
    if "optimizer" not in state:
        return [*state.get("momentum_buffer", ())]
    buffers = (each.get("momentum_buffer") for each in state["optimizer"]["state"].values())
    return [buffer for buffer in buffers if buffer is not None]


@dataclass(frozen=True)
class Steps:
    """The rows that a stage's fits step on, and how far.

    One optimiser at the step size `lr` serves all the fits. Each gets its own step through its
    gain, a (trials, fits) factor on its gradient.
    """

    rows: TrainingRows
    y: torch.Tensor  # (trials, rows, outputs)
    epochs: int
    batch: int
    lr: float | None
    gains: torch.Tensor
    decays: torch.Tensor  # (trials, fits): whether the gain falls to zero over the epochs
    rows_per_sample: int  # `ntk` has a row for each output, and the loss is a mean over samples
    converged: Converged

    @staticmethod
    def of(stage: Stage, solver: Descent) -> Steps:
        assert stage.exact is not None
        lead, features = stage.points[-1], TrainingRows(stage)
        y = stage.design.system().to_samples(stage.design.y).contiguous()
        rows, batch = y.shape[1], solver.batch(lead, y.shape[1])
        # Minibatch gradients stay noisy at a solution that leaves a residual.
        leftover = squares(stage.design.y[:, :, None] - stage.design.train.times(stage.exact))
        noisy = (leftover > 1e-16 * squares(y[:, :, None])) & (batch < rows)
        automatic = solver.lr is None and solver.optimizer == "SGD"
        rows_per_sample = rows // stage.design.problem.inputs.rows
        gains = torch.full_like(leftover, rows_per_sample)
        bounds = cache(features.bounds)
        for column, point in enumerate(stage.points if automatic else ()):
            step = linear_step(*bounds(point.params), stage.ridge[:, column], rows, batch)
            gains[:, column] = step / point.scale**2
        tolerance = solver.tolerance or torch.where(noisy, 1e-3, 1e-6)
        return Steps(
            features,
            y,
            solver.most_epochs(lead),
            batch,
            1.0 if automatic else solver.lr,
            gains,
            noisy & automatic & (solver.schedule is None),
            rows_per_sample,
            lambda weights: stage.distance(weights) <= tolerance,
        )

    def gains_at(self, epoch: int) -> torch.Tensor:
        """(trials, 1, fits, 1), to multiply weights by."""
        left = (1 - epoch / self.epochs) ** DECAY_POWER
        return torch.where(self.decays, self.gains * left, self.gains)[:, None, :, None]


class Stepping(LinearTraining):
    """Fits of several widths step together, each on its own first columns.

    `parameter` holds the models' own weights. `scales`, (features, fits, 1), turns them into
    weights on the unscaled columns, and is zero past each fit's width.
    """

    lr: float  # that the optimiser starts with

    def __init__(self, stage: Stage, steps: Steps, shuffles: Shuffles, curve: Curve) -> None:
        super().__init__(stage, steps.converged, curve)
        self.steps, self.shuffles = steps, shuffles
        inside = prefixes(stage.start.shape[1], [point.params for point in stage.points], steps.y)
        self.scales = inside * steps.y.new_tensor([point.scale for point in stage.points])[:, None]
        self.parameter = torch.where(self.scales > 0, stage.start / self.scales, 0)
        self.penalties = stage.ridge[:, None, :, None] if stage.ridge.any() else None
        self.any_decays = bool(steps.decays.any())

    def current(self) -> torch.Tensor:
        return self.parameter * self.scales

    def state(self) -> dict[str, Any]:
        return {**super().state(), "weights": [self.parameter]}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.parameter.copy_(state["weights"][0])


class TorchStepping(Stepping):
    """Gives the gradients to any torch optimiser."""

    def __init__(self, choice: OptimizerChoice, *rest: Any) -> None:
        super().__init__(*rest)
        self.epochs = Epochs.of(choice, [self.parameter], self.shuffles, self.steps.batch)
        self.lr = self.epochs.first_step
        self.factor = self.steps.gains_at(0) * self.scales

    def advance(self, until: int) -> int:
        # In place, so that a CUDA graph of the step sees it.
        self.factor.copy_(self.steps.gains_at(self.position) * self.scales / self.steps.batch)
        self.epochs.take(self.position, self._gradients, replayable=True)
        return self.position + 1

    def _gradients(self, rows: torch.Tensor | None) -> torch.Tensor:
        steps, weights = self.steps, self.current()
        batch, targets = minibatch(steps.rows.matrix, rows), minibatch(steps.y, rows)[:, :, None]
        outputs = (batch @ weights.flatten(2)).unflatten(2, weights.shape[2:])
        errors = SQUARED.slopes(outputs, targets, 3).flatten(2)
        slope = (errors.mT @ batch).mT.unflatten(2, weights.shape[2:])
        total = SQUARED.terms(outputs, targets).sum()
        if self.penalties is not None:
            pull = self.penalties * (batch.shape[1] / steps.y.shape[1]) * weights
            slope, total = slope + 2 * pull, total + (pull * weights).sum()
        self.parameter.grad = self.factor.mul(slope).contiguous()
        return total * (steps.rows_per_sample / steps.batch)

    def state(self) -> dict[str, Any]:
        return super().state() | self.epochs.state()

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        if "optimizer" in state:
            self.epochs.restore(state)
            return
        for buffer in momentum_buffers(state):  # SGD has no optimiser on a CPU, but has on a GPU
            own = buffer.to(self.parameter).contiguous()
            self.epochs.optimizer.state[self.parameter]["momentum_buffer"] = own
