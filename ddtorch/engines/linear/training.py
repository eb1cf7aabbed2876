"""Linear fits in training: which have converged, and their training curves."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ddtorch.engines.best import by_fit
from ddtorch.engines.curve import Curve
from ddtorch.engines.descent import Converged
from ddtorch.engines.stages import LinearStage
from ddtorch.engines.training import Training
from ddtorch.lazy import torch
from ddtorch.scores.predictions import Scores

SCORED_TOGETHER = 20  # snapshots of one fit; together they are scored several times faster


def one_by_one(scores: Scores, count: int) -> list[Scores]:
    """Split the scores of `count` snapshots that were laid side by side on the axis of fits."""
    parts = {name: values.cpu().chunk(count, 1) for name, values in scores.items()}
    return [{name: each[column] for name, each in parts.items()} for column in range(count)]


class LinearTraining(Training):
    """Linear fits in training. Their weights are in the layout and units of their stage.

    Each fit keeps the weights that it had when it first passed `converged`, so its result does
    not depend on how long the others take.
    """

    def __init__(self, stage: LinearStage, converged: Converged, curve: Curve) -> None:
        super().__init__(curve)
        self.stage, self.converged = stage, converged
        self.kept, self.done = stage.start, torch.zeros_like(stage.ridge, dtype=torch.bool)
        self.done_after = torch.full_like(stage.ridge, torch.inf, device="cpu")  # epochs
        self._unscored: dict[int, torch.Tensor] = {}

    def current(self) -> torch.Tensor:
        raise NotImplementedError

    def weights(self) -> torch.Tensor:
        return torch.where(self.done[:, None, :, None], self.kept, self.current())

    def measure(self, weights: torch.Tensor, positions: Sequence[int]) -> Scores:
        return self.stage.measure(weights)

    def note(self) -> None:
        """Record the current weights for the training curve. Those of a lone fit are scored 20
        at a time, which is several times faster."""
        self._unscored[self.position] = self.weights()
        if len(self.stage.points) > 1 or len(self._unscored) == SCORED_TOGETHER:
            self.flush()

    def flush(self) -> None:
        if positions := list(self._unscored):
            scores = self.measure(torch.cat(list(self._unscored.values()), 2), positions)
            for position, own in zip(positions, one_by_one(scores, len(positions)), strict=True):
                self.curve.add(position, own)
                weights = partial(by_fit, self._unscored[position])
                self.curve.offer(weights, self.done_after.clamp(max=position))
            self._unscored.clear()

    def finished(self) -> bool:
        self.kept = self.weights()
        self.done = self.done | self.converged(self.kept)
        if self.curve.best:
            self.done_after[self.done.cpu() & self.done_after.isinf()] = self.position
        return bool((self.done | ~self.kept.sum((1, 3)).isfinite()).all())

    def state(self) -> dict[str, Any]:
        return {"kept": self.kept, "done": self.done, "done_after": self.done_after}

    def restore(self, state: dict[str, Any]) -> None:
        self.kept, self.done = (state[name].to(self.kept.device) for name in ("kept", "done"))
        if self.curve.best:
            self.done_after = state["done_after"]
