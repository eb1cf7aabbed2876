"""The callback through which a sweep follows a Trainer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from ddtorch.engines.curve import Curve
from ddtorch.scores.predictions import Scores


class Observer(Callback):
    """Has the module log the result columns, keeps what it logs as the training curve, and ends
    the fit if it has `finished` after one of `checks` epochs."""

    def __init__(
        self,
        curve: Curve,
        measure: Callable[[], Scores],
        checks: Sequence[int],
        finished: Callable[[], bool],
        time: Callable[[int], float] = float,
    ) -> None:
        self.curve, self.measure, self.time = curve, measure, time
        self.checks, self.finished = frozenset(checks), finished
        self.every_epoch = False  # set if a callback monitors one of the columns

    def _keep(self, trainer: Trainer, epochs: int, scores: Scores) -> None:
        logged = {
            name: value.double().view(1, 1) for name, value in trainer.callback_metrics.items()
        }
        self.curve.add(epochs, logged | scores, self.time(epochs))

    @torch.no_grad()
    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epochs = trainer.current_epoch + 1
        if epochs in self.checks and self.finished():
            trainer.should_stop = True
        if self.every_epoch or epochs in self.curve.logs:
            scores = self.measure()
            # Its training step has logged the epoch's running means under those names.
            own = {k: v.squeeze() for k, v in scores.items() if not k.startswith("train_")}
            pl_module.log_dict(own)
            if epochs in self.curve.logs:
                self._keep(trainer, epochs, scores)

    @torch.no_grad()
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        entries, epochs = self.curve.entries, trainer.current_epoch
        if self.curve.logs and not (entries and entries[-1].step == epochs):
            self._keep(trainer, epochs, self.measure())

    def state_dict(self) -> dict[str, Any]:
        return {"curve": self.curve.state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.curve.restore(state_dict["curve"])
