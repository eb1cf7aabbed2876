"""Linear fits that take single steps together, under any loss and on any device."""

from __future__ import annotations

from functools import partial
from typing import Any

from ddtorch.data.batches import Shuffles, minibatch
from ddtorch.engines.curve import Curve
from ddtorch.engines.descent import Plans, within
from ddtorch.engines.graphs import Replayer
from ddtorch.engines.linear.training import LinearTraining
from ddtorch.engines.stages import LinearStage
from ddtorch.engines.training import Optimization
from ddtorch.lazy import torch
from ddtorch.linalg.system import apply


class Stepping(LinearTraining):
    """Fits of several widths step together, each on its own first columns.

    `parameter` holds the weights as the modules would. Multiplied by the stage's `scales`, they
    are weights on the unscaled columns.
    """

    first_steps: torch.Tensor | float  # the step sizes that the fits start with

    def __init__(self, stage: LinearStage, plans: Plans, shuffles: Shuffles, curve: Curve) -> None:
        tolerances = stage.ridge.new_tensor([[plan.tolerance for plan in own] for own in plans])
        super().__init__(stage, within(stage, tolerances), curve)
        self.plan, self.shuffles = plans[0][0], shuffles  # all that the fits' plans have in common
        self.batch_rows = self.plan.batch * shuffles.rows_each
        self.parameter = torch.where(stage.scales > 0, stage.start / stage.scales, 0)
        self.penalties = stage.penalties if stage.ridge.any() else None

    def current(self) -> torch.Tensor:
        return self.parameter * self.stage.scales

    def objective(self, rows: torch.Tensor | None) -> torch.Tensor:
        """Of the minibatch of these (trials, size) rows, or of all for None, summed over the fits.
        As in a module, it is divided by the size of a full minibatch."""
        stage, weights = self.stage, self.current()
        batch, targets = minibatch(stage.matrix, rows), minibatch(stage.targets, rows)[:, :, None]
        penalty = (stage.penalties * weights.square()).sum() * batch.shape[1] / self.shuffles.rows
        return (stage.loss.terms(apply(batch, weights), targets).sum() + penalty) / self.plan.batch

    def gradient(self, rows: torch.Tensor | None) -> torch.Tensor:
        """Of `objective`, by `parameter`."""
        stage, weights = self.stage, self.current()
        batch, targets = minibatch(stage.matrix, rows), minibatch(stage.targets, rows)[:, :, None]
        outputs = (batch @ weights.flatten(2)).unflatten(2, weights.shape[2:])
        by_output = stage.loss.slopes(outputs, targets, 3).flatten(2)
        slope = (by_output.mT @ batch).mT.unflatten(2, weights.shape[2:])
        if self.penalties is not None:
            slope = slope.addcmul(
                self.penalties, weights, value=2 * batch.shape[1] / self.shuffles.rows
            )
        return (slope * stage.scales).div_(self.plan.batch).contiguous()

    def minibatches(self) -> list[list[torch.Tensor]]:
        """The arguments of each step of the present epoch: its rows, or none for a full batch."""
        batches = self.shuffles.batches(self.position, self.batch_rows)
        return [[] if rows is None else [rows] for rows in batches]

    def state(self) -> dict[str, Any]:
        return {**super().state(), "weights": self.parameter}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.parameter.copy_(state["weights"])


class TorchStepping(Stepping):
    """Gives the gradients to one torch optimiser. All the fits must have the same plan."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.optimization = Optimization(*self.plan.make([self.parameter], fused=True))
        self.first_steps = self.optimization.first_step
        self.replayer = Replayer([self.optimization.optimizer])

    def _closure(self, rows: torch.Tensor | None) -> torch.Tensor | None:
        self.parameter.grad = self.gradient(rows)
        return self.objective(rows) if self.plan.optimizer == "LBFGS" else None

    def _step(self, rows: torch.Tensor | None = None) -> None:
        self.optimization.optimizer.step(partial(self._closure, rows))  # type: ignore[arg-type]

    def advance(self, until: int) -> int:
        for rows in self.minibatches():
            self.replayer.take(self._step, *rows)
            self.optimization.end_step()
        share = self.plan.batch / self.stage.samples
        self.optimization.end_epoch(lambda: self.objective(None) * share)
        return self.position + 1

    def state(self) -> dict[str, Any]:
        return super().state() | self.optimization.state()

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.optimization.restore(state)


class HeavyBall(Stepping):
    """The steps of `torch.optim.SGD` with no option but momentum, at each fit's own step size."""

    def __init__(self, stage: LinearStage, plans: Plans, *arguments: Any) -> None:
        from ddtorch.optim.rates import Rates

        super().__init__(stage, plans, *arguments)
        self.rates, self.momentum = Rates(plans, stage.ridge), self.plan.momentum
        self.first_steps = self.rates.at(0)
        # What the steps change: the parameter, and then torch's buffer if there is momentum.
        self.stepped = [self.parameter, *[torch.zeros_like(self.parameter)] * bool(self.momentum)]
        self._rates = self.first_steps[:, None, :, None].clone()
        self.replayer = Replayer([], self.stepped)

    def _step(self, rows: torch.Tensor | None = None) -> None:
        direction = self.gradient(rows)
        if self.momentum:
            direction = self.stepped[1].mul_(self.momentum).add_(direction)
        self.parameter.addcmul_(self._rates, direction, value=-1)

    def advance(self, until: int) -> int:
        # In place, so that a CUDA graph of the step sees it.
        self._rates.copy_(self.rates.at(self.position)[:, None, :, None])
        for rows in self.minibatches():
            self.replayer.take(self._step, *rows)
        return self.position + 1

    def saved(self, stepped: list[torch.Tensor]) -> list[torch.Tensor]:
        """For a checkpoint, the buffer becomes a velocity: the move at the first step size."""
        return [stepped[0], *(each * self.rates.first[:, None, :, None] for each in stepped[1:])]

    def load(self, saved: list[torch.Tensor]) -> None:
        for own, values in zip(self.stepped, saved, strict=True):
            own.copy_(values)
        for buffer in self.stepped[1:]:
            buffer /= self.rates.first[:, None, :, None]

    def state(self) -> dict[str, Any]:
        return super().state() | {"velocity": self.saved(self.stepped)[1:]}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.load([state["weights"], *state["velocity"][: len(self.stepped) - 1]])
