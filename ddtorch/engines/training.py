"""The loop that the fast iterative engines share: iterate, check, score and checkpoint.

It does a Trainer's job for many fits at once. A Lightning step costs more than a small
minibatch's arithmetic, and importing Lightning takes longer than most sweeps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from ddtorch.data.batches import Shuffles
from ddtorch.engines.checkpoints import Checkpoint
from ddtorch.engines.curve import Curve
from ddtorch.engines.graphs import graphed
from ddtorch.lazy import torch
from ddtorch.optim.choice import OptimizerChoice


class Training:
    """Some fits on their way. `position` counts the epochs or rounds that they have taken."""

    def __init__(self, curve: Curve) -> None:
        self.curve, self.position = curve, 0

    def advance(self, until: int) -> int:
        """Take at least one iteration, at most up to `until`, and return the new position."""
        raise NotImplementedError

    def finished(self) -> bool:
        """Whether every fit has converged or is lost."""
        raise NotImplementedError

    def note(self) -> None:
        """Add the present scores to the curve, now or at the next `flush`."""
        raise NotImplementedError

    def flush(self) -> None:
        """Called before a checkpoint, and at the end."""

    def state(self) -> dict[str, Any]:
        """Tensors and plain values from which `restore` continues on the same trajectory."""
        raise NotImplementedError

    def restore(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def content(self) -> dict[str, Any]:
        self.flush()
        return {"position": self.position, "curve": self.curve.state(), "state": self.state()}

    def resume(self, checkpoint: Checkpoint) -> None:
        """Continue from the saved `content`, if there is any."""
        if saved := checkpoint.load():
            self.position = saved["position"]
            self.curve.restore(saved["curve"])
            self.restore(saved["state"])

    def run(self, checks: Sequence[int], checkpoint: Checkpoint) -> None:
        """Iterate up to the last of `checks`, or until `finished` is true at one of them."""
        self.resume(checkpoint)
        first, logs = self.position, self.curve.logs
        with checkpoint.holding_signals():
            for until in sorted(mark for mark in {*checks, *logs} if mark > first):
                while self.position < until:
                    if self.position > first:
                        checkpoint.offer(self.content)
                    self.position = self.advance(until)
                with torch.no_grad():
                    done = until in checks and self.finished()
                    if until in logs or (done and logs):
                        self.note()
                if done:
                    break
        self.flush()


class Epochs:
    """Epochs of single steps, by any torch optimiser and schedule."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        scheduler: Any,
        shuffles: Shuffles,
        batch: int,
    ) -> None:
        self.optimizer, self.scheduler = optimizer, scheduler
        self.shuffles, self.batch = shuffles, batch
        self.first_step = float(optimizer.param_groups[0].get("lr") or torch.nan)
        self._step: Callable[..., object] | None = None

    @staticmethod
    def of(
        choice: OptimizerChoice,
        parameters: Iterable[torch.Tensor],
        shuffles: Shuffles,
        batch: int,
        output_scale: float | None = None,
    ) -> Epochs:
        return Epochs(*choice.make(parameters, output_scale), shuffles, batch)

    def take(
        self, epoch: int, gradients: Callable[[Any], Any], *, replayable: bool = False
    ) -> None:
        """`gradients(rows)` sets each `.grad` for the minibatch of these (trials, size) rows, or
        of all rows for None. It returns the summed objective over the full batch's size.

        `replayable` promises that `gradients` is the same in each epoch, and that whatever it reads
        is only ever changed in place. A GPU then replays the step from a graph.
        """
        step = partial(self._descend, gradients)
        if replayable and self._step is None:
            self._step = graphed(step, [self.optimizer])
        for rows in self.shuffles.batches(epoch, self.batch):
            (self._step or step)(*([] if rows is None else [rows]))
        self.end(lambda: float(gradients(None)) * self.batch / self.shuffles.rows)

    def _descend(self, gradients: Callable[[Any], Any], rows: torch.Tensor | None = None) -> None:
        self.optimizer.step(partial(gradients, rows))

    def end(self, objective: Callable[[], float]) -> None:
        """Step the schedule after an epoch. Only a plateau schedule asks for the objective."""
        if isinstance(self.scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            self.scheduler.step(objective())
        elif self.scheduler:
            self.scheduler.step()

    def state(self) -> dict[str, Any]:
        scheduler = dict(self.scheduler.state_dict()) if self.scheduler else {}
        return {"optimizer": self.optimizer.state_dict(), "scheduler": scheduler}

    def restore(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        if self.scheduler:
            self.scheduler.load_state_dict(state["scheduler"])
