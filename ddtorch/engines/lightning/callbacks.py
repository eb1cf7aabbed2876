"""What a sweep adds to a Trainer: seeded epochs, resuming, exit statuses and local processes."""

from __future__ import annotations

import signal
import threading
import warnings
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch import callbacks
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy

from ddtorch.engines.checkpoints import Checkpoint
from ddtorch.engines.modules import Dropout
from ddtorch.ranks import join_on_loopback


class LocalDDP(DDPStrategy):
    """Spawns its processes, as the stock one would run the whole command again in each."""

    def __init__(self, meeting: Path) -> None:
        super().__init__(start_method="spawn")
        self.meeting = meeting

    def setup_distributed(self) -> None:
        self.set_world_ranks()
        join_on_loopback(self.meeting, self.global_rank, self.world_size, self.root_device.type)
        super().setup_distributed()


class Epochs(Callback):
    """Seeds each epoch, and reports how many there were and the first step size."""

    def __init__(self, dropout: Dropout) -> None:
        self.dropout, self.step_size = dropout, torch.nan

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.step_size = float(trainer.optimizers[0].param_groups[0].get("lr") or torch.nan)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch = trainer.current_epoch * trainer.world_size + trainer.global_rank
        self.dropout.start_epoch(epoch, pl_module.device)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Of all that a spawned process holds, only these and the weights come back.
        for name, value in (("epochs", trainer.current_epoch), ("step_size", self.step_size)):
            trainer.callback_metrics[name] = torch.tensor(value, dtype=torch.float64)


class Signals(Callback):
    """Around a fit, lets SIGTERM and Ctrl-C act as they do outside one.

    Lightning would end with the status 0 on the first, and leave the second ignored.
    """

    def __enter__(self) -> Signals:
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        self.handlers = {number: signal.getsignal(number) for number in numbers}
        self.interrupted = False
        return self

    def _restore(self) -> None:
        for number, handler in self.handlers.items():
            if handler is not None:
                signal.signal(number, handler)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._restore()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self.interrupted = isinstance(exception, KeyboardInterrupt)

    def __exit__(self, *error: Any) -> None:
        self._restore()
        if self.interrupted:
            raise KeyboardInterrupt from None


class CheckpointFiles(TorchCheckpointIO):
    """Keeps Lightning's own checkpoint inside the sweep's file. Other paths go to Lightning."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.path = checkpoint, str(checkpoint.path)
        self.saved = checkpoint.load("lightning")

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        if str(path) == self.path:
            self.saved = {"lightning": checkpoint}
        else:
            super().save_checkpoint(checkpoint, path, storage_options)

    def load_checkpoint(self, path: Any, *arguments: Any, **options: Any) -> dict[str, Any]:
        if self.saved and str(path) == self.path:
            return dict(self.saved["lightning"])
        return super().load_checkpoint(path, *arguments, **options)


class Resuming(callbacks.Checkpoint):
    """Offers the sweep's checkpoint a turn after each epoch, when the other callbacks are done."""

    def __init__(self, files: CheckpointFiles) -> None:
        self.files = files

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Bring each schedule up to the epoch that the fit resumes from.

        Lightning steps a plateau schedule only after the checkpoint is saved, and not on resuming.
        """
        saved = self.files.saved
        for config in trainer.lr_scheduler_configs if saved else ():
            scheduler: Any = config.scheduler
            while config.interval == "epoch" and scheduler.last_epoch < trainer.current_epoch:
                if not config.reduce_on_plateau:
                    with warnings.catch_warnings(action="ignore"):  # that no step came before
                        scheduler.step()
                elif saved and config.monitor in saved.get("monitored", ()):
                    scheduler.step(saved["monitored"][config.monitor])
                else:
                    break

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        def content() -> dict[str, Any]:
            trainer.save_checkpoint(self.files.path, weights_only=False)
            names = (config.monitor for config in trainer.lr_scheduler_configs if config.monitor)
            monitored = {name: float(trainer.callback_metrics[name]) for name in names}
            return {**(self.files.saved or {}), "monitored": monitored}

        if not trainer.should_stop:
            self.files.checkpoint.offer(content)
