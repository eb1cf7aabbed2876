"""The loop that the fast iterative engines share: iterate, check, score and checkpoint.

It does a Trainer's job for many fits at once. A Lightning step costs more than a small
minibatch's arithmetic, and importing Lightning takes longer than most sweeps.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

from ddtorch.engines.checkpoints import Checkpoint
from ddtorch.engines.curve import Curve
from ddtorch.lazy import torch
from ddtorch.optim.plan import Schedule


class Training:
    """The state of a batch of fits during training. `position` counts their epochs or rounds."""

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
        return {"position": self.position, **self.curve.state(), "state": self.state()}

    def go_on(self, stops: Sequence[int], checks: Sequence[int]) -> bool:
        """Move towards the first of `stops`, and say whether the training has ended there."""
        self.position = self.advance(stops[0])
        if self.position < stops[0]:
            return False
        with torch.no_grad():
            has_ended = self.position in checks and self.finished()
            if self.position in self.curve.logs or (has_ended and self.curve.logs):
                self.note()
        return has_ended

    def run(self, checks: Sequence[int], checkpoint: Checkpoint) -> None:
        """Iterate up to the last of `checks`, or until `finished` is true at one of them."""
        if saved := checkpoint.load("state"):
            self.position = saved["position"]
            self.curve.restore(saved)
            self.restore(saved["state"])
        first, stops = self.position, sorted({*checks, *self.curve.logs})
        with checkpoint.holding_signals():
            while stops := stops[bisect_right(stops, self.position) :]:
                if self.position > first:
                    checkpoint.offer(self.content)
                if self.go_on(stops, checks):
                    break
        self.flush()


class Optimization:
    """A torch optimiser and its schedule, stepped when a Trainer would step them."""

    def __init__(self, optimizer: torch.optim.Optimizer, schedule: Schedule | None) -> None:
        self.optimizer, self.scheduler = optimizer, schedule and schedule["scheduler"]
        self.interval = schedule and schedule["interval"]
        self.first_step = float(optimizer.param_groups[0].get("lr") or torch.nan)

    def end_step(self) -> None:
        if self.scheduler and self.interval == "step":
            self.scheduler.step()

    def end_epoch(self, objective: Callable[[], Any]) -> None:
        """Only a plateau schedule asks for the objective on all the samples."""
        if isinstance(self.scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            self.scheduler.step(float(objective()))
        elif self.scheduler and self.interval == "epoch":
            self.scheduler.step()

    def state(self) -> dict[str, Any]:
        scheduler = dict(self.scheduler.state_dict()) if self.scheduler else {}
        return {"optimizer": self.optimizer.state_dict(), "scheduler": scheduler}

    def restore(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        if self.scheduler:
            self.scheduler.load_state_dict(state["scheduler"])
