"""The Lightning module that every trained model extends, and the Trainer around it."""

from __future__ import annotations

import copy
import logging
import signal
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor

from ddtorch.files import load_tensors, save_tensors

Metrics = dict[str, Tensor]  # each (T, W)
Entry = tuple[int, float, Metrics]  # the logged step, the iterations done by then, the metrics


class Driver(Protocol):
    """Takes a module's iterations: GD steps, epochs or rounds."""

    def configure(self, module: Any) -> torch.optim.Optimizer: ...

    def advance(self, module: Any, until: int) -> int:
        """Take at least one iteration, at most up to `until`; return how many are then done."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


@dataclass(frozen=True)
class Schedule:
    """After how many iterations to test for convergence and to log, and where to checkpoint."""

    checks: Sequence[int]
    logs: Sequence[int] = ()
    counts_logs: bool = False  # log against the number of the leap, as steps outgrow int64
    checkpoint: Path | None = None
    checkpoint_seconds: float = 0.0
    on_log: Callable[[Entry], None] | None = None


class Training(lightning.LightningModule):
    """A training step runs every iteration up to the next check or log, so that Lightning's
    cost per step is paid a few dozen times in a run."""

    def __init__(self, driver: Driver, schedule: Schedule) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.driver, self.schedule = driver, schedule
        self.position = 0
        self.history: list[Entry] = []
        self._saved_at = time.monotonic()

    def note(self) -> None:
        """Add the present scores to the history, now or at the next `flush`."""
        raise NotImplementedError

    def flush(self) -> None:
        """Called before a checkpoint, and at the end."""

    def add_entry(self, position: int, metrics: Metrics) -> None:
        step = len(self.history) + 1 if self.schedule.counts_logs else position
        self.history.append((step, float(position), {n: v.cpu() for n, v in metrics.items()}))
        if self.schedule.on_log:
            self.schedule.on_log(self.history[-1])

    def finished(self) -> bool:
        raise NotImplementedError

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.optimizer = self.driver.configure(self)
        return self.optimizer

    def on_train_start(self) -> None:
        path = self.schedule.checkpoint
        if path and path.exists():
            saved = load_tensors(path)
            self.load_state_dict(saved["module"])
            self.optimizer.load_state_dict(saved["optimizer"])
            self.driver.load_state_dict(saved["driver"])
            self.position, self.history = saved["position"], saved["history"]

    def _checkpoint(self) -> None:
        path, period = self.schedule.checkpoint, self.schedule.checkpoint_seconds
        if path and time.monotonic() - self._saved_at >= period:
            self.flush()
            content = {
                "module": dict(self.state_dict()),
                "optimizer": self.optimizer.state_dict(),
                "driver": self.driver.state_dict(),
                "position": self.position,
                "history": self.history,
            }
            save_tensors(content, path)
            self._saved_at = time.monotonic()

    def training_step(self, batch: int, batch_idx: int) -> None:
        until = self._marks[batch]
        if until <= self.position:
            return
        while self.position < until:
            self._checkpoint()
            self.position = self.driver.advance(self, until)
        with torch.no_grad():
            done = until in self.schedule.checks and self.finished()
            if until in self.schedule.logs or (done and self.schedule.logs):
                self.note()
        self.trainer.should_stop = done

    def on_train_end(self) -> None:
        self.flush()

    def run(self, device: str) -> None:
        self._marks = sorted({*self.schedule.checks, *self.schedule.logs})
        loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
        levels, on_interrupt = [log.level for log in loggers], signal.getsignal(signal.SIGINT)
        interrupt = _Interrupt()
        try:
            for log in loggers:
                log.setLevel(logging.ERROR)  # every Trainer prints banners
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="lightning")
                gpu = torch.cuda.current_device() if device == "cuda" else None
                trainer = copy.deepcopy(_unused_trainer(gpu))
                trainer.callbacks.append(interrupt)  # type: ignore[attr-defined]
                trainer.fit(self, range(len(self._marks)))
        except SIGTERMException:
            raise SystemExit(128 + signal.SIGTERM) from None  # Lightning's own status is 0
        except SystemExit:
            if not interrupt.seen:
                raise
            signal.signal(signal.SIGINT, on_interrupt)  # Lightning leaves it ignored
            raise KeyboardInterrupt from None
        finally:
            for log, level in zip(loggers, levels, strict=True):
                log.setLevel(level)
        self.to(device)  # the Trainer moves its module to the CPU when it ends


@cache
def _unused_trainer(gpu: int | None) -> lightning.Trainer:
    """To be copied: a new Trainer searches every installed package for callbacks, which takes
    longer than a small fit."""
    return lightning.Trainer(
        accelerator="cpu" if gpu is None else "cuda",
        devices=1 if gpu is None else [gpu],
        max_epochs=1,
        barebones=True,
        default_root_dir=".",
        plugins=[LightningEnvironment()],  # a cluster's variables are not for it
    )


class _Interrupt(lightning.Callback):
    seen = False

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.seen = isinstance(exception, KeyboardInterrupt)
