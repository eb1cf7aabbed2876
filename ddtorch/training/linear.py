"""The Lightning module of every model that is linear in its parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ddtorch.training.drivers import minibatch
from ddtorch.training.loop import Driver, Metrics, Schedule, Training

_SCORED_TOGETHER = 20


class LinearModule(Training):
    """Weights (T, p, W, k) on unscaled columns, held as one parameter per block.

    Each of the T × W fits keeps the weights that it had when it first passed `converged`, so its
    result does not depend on how long the others take.
    """

    kept: Tensor
    done: Tensor

    def __init__(
        self,
        start: Tensor,
        blocks: Sequence[slice],
        converged: Callable[[Tensor], Tensor],
        measure: Callable[[Tensor, Sequence[int]], Metrics],
        driver: Driver,
        schedule: Schedule,
        gather: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__(driver, schedule)
        self.blocks = nn.ParameterList(start[:, block].clone() for block in blocks)
        self.converged, self.measure, self.gather = converged, measure, gather
        self._unscored: dict[int, Tensor] = {}
        self.register_buffer("kept", start.clone())
        self.register_buffer("done", torch.zeros_like(start[:, 0, :, 0], dtype=torch.bool))

    def current(self) -> Tensor:
        weights = torch.cat([block.detach() for block in self.blocks], 1)
        return self.gather(weights) if self.gather else weights

    def weights(self) -> Tensor:
        return torch.where(self.done[:, None, :, None], self.kept, self.current())

    def note(self) -> None:
        """A lone fit's weights wait, since scoring many at once is several times faster."""
        self._unscored[self.position] = self.weights()
        if self.kept.shape[2] > 1 or len(self._unscored) == _SCORED_TOGETHER:
            self.flush()

    def flush(self) -> None:
        if self._unscored:
            self.score(list(self._unscored), torch.cat(list(self._unscored.values()), 2))
            self._unscored.clear()

    def score(self, positions: Sequence[int], weights: Tensor) -> None:
        """Add to the history the weights that these positions had, laid side by side."""
        scores = {
            name: values.cpu().chunk(len(positions), 1)
            for name, values in self.measure(weights, positions).items()
        }
        for column, position in enumerate(positions):
            self.add_entry(position, {name: parts[column] for name, parts in scores.items()})

    def finished(self) -> bool:
        self.kept = self.weights()
        self.done = self.done | self.converged(self.kept)
        return bool((self.done | ~self.kept.sum((1, 3)).isfinite()).all())


class SteppedLinearModule(LinearModule):
    """Fits of several widths take their steps together, each on its own prefix of the columns.

    The parameters are the model's own weights; `scales` (p, W, 1) turns them into weights on the
    unscaled columns, and is zero past each fit's width. `gains(epoch)` (T, 1, W, 1) multiplies
    each fit's gradient, which gives every fit its own step size under one optimiser.
    """

    def __init__(
        self,
        matrix: Tensor,
        y: Tensor,
        start: Tensor,
        scales: Tensor,
        penalties: Tensor,
        gains: Callable[[int], Tensor],
        *rest: Any,
    ) -> None:
        super().__init__(torch.where(scales > 0, start / scales, 0), [slice(None)], *rest)
        self.matrix, self.y = matrix.contiguous(), y.contiguous()
        self.scales, self.gains = scales, gains
        self.penalties = penalties[:, None, :, None] if penalties.any() else None
        self._factor = (-1, scales)

    def current(self) -> Tensor:
        return super().current() * self.scales

    @torch.no_grad()
    def gradients(self, rows: Tensor | None, share: float) -> Tensor:
        (parameter,) = self.blocks
        if self._factor[0] != self.position:
            self._factor = self.position, 2 * self.gains(self.position) * self.scales
        batch, weights = minibatch(self.matrix, rows), parameter * self.scales
        errors = (batch @ weights.flatten(2)).unflatten(2, weights.shape[2:])
        errors -= minibatch(self.y, rows)[:, :, None]
        slope = (errors.flatten(2).mT @ batch).mT.unflatten(2, weights.shape[2:])
        loss = errors.square().sum()
        if self.penalties is not None:
            pull = self.penalties * (batch.shape[1] / self.matrix.shape[1]) * weights
            slope, loss = slope + pull, loss + (pull * weights).sum()
        parameter.grad = (self._factor[1] * share).mul(slope).contiguous()
        return loss * share
