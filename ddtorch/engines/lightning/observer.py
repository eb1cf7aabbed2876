"""The callback through which a sweep follows a Trainer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from ddtorch.engines.best import Snapshot
from ddtorch.engines.curve import Curve
from ddtorch.scores.predictions import Scores


class Observer(Callback):
    """Does under a Trainer what `Training.run` does for the fast engines.

    It has the module log the result columns, which `measure` gives after so many epochs, and keeps
    what is logged as the training curve. It ends the fit if that has `finished` after one of
    `checks` epochs, or if its optimiser has reached the answer.
    """

    def __init__(
        self,
        curve: Curve,
        measure: Callable[[int], Scores],
        checks: Sequence[int],
        finished: Callable[[], bool],
        weights: Callable[[], Snapshot],
    ) -> None:
        self.weights = weights
        self.curve, self.measure, self.has_finished = curve, measure, False
        self.checks, self.finished = frozenset(checks), finished
        self.every_epoch = False  # set if a callback monitors one of the columns

    def _keep(self, trainer: Trainer, epochs: int, scores: Scores) -> None:
        logged = {
            name: value.double().view(1, 1) for name, value in trainer.callback_metrics.items()
        }
        self.curve.add(epochs, logged | scores, self._time(trainer, epochs))
        self.curve.offer(self.weights)

    @staticmethod
    def _time(trainer: Trainer, epochs: int) -> float:
        """The gradient steps of an optimiser that leaps, and else the epochs."""
        return float(getattr(trainer.optimizers[0], "steps_taken", epochs))

    @torch.no_grad()
    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epochs = trainer.current_epoch + 1
        is_solved = getattr(trainer.optimizers[0], "is_finished", False)
        if is_solved or (epochs in self.checks and self.finished()):
            trainer.should_stop = self.has_finished = True
        if self.every_epoch or epochs in self.curve.logs:
            scores = self.measure(epochs)
            logged = ("train_", "val_") if trainer.enable_validation else "train_"  # by its steps
            own = {k: v.squeeze() for k, v in scores.items() if not k.startswith(logged)}
            pl_module.log_dict(own)
            if epochs in self.curve.logs:
                self._keep(trainer, epochs, scores)

    @torch.no_grad()
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epochs = trainer.current_epoch
        if self.curve.logs and not self.curve.at(self._time(trainer, epochs)):
            self._keep(trainer, epochs, self.measure(epochs))

    def state_dict(self) -> dict[str, Any]:
        return self.curve.state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.curve.restore(state_dict)
