"""How a fit is trained. It is decided here, and the modules and the engines take it as given."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ddtorch.lazy import torch
from ddtorch.optim.step_sizes import Statistics, default_step
from ddtorch.settings import imported, require

Named = str | Callable[..., Any]
Interval = Literal["epoch", "step"]
Schedule = dict[str, Any]  # Lightning's dictionary: a "scheduler", its "interval" and "monitor"

DECAY_POWER = 3
TOLERANCE, NOISY_TOLERANCE = 1e-6, 1e-3
_FUSED = ("SGD", "Adam", "AdamW")  # torch has one kernel for their step on every device


def _found(name: Named, package: str, key: str) -> Callable[..., Any]:
    is_short = isinstance(name, str) and "." not in name
    kind: Callable[..., Any] = imported(f"{package}.{name}" if is_short else name, key)
    require(callable(kind), f"{key}={name} is no class. Write it as torch does, such as Adam.")
    return kind


def step_divisor(optimizer: torch.optim.Optimizer, scale: float | None) -> float:
    """A network whose outputs are multiplied by α keeps its pace if its moves shrink by α.

    SGD's gradients grow by α too, so its step is divided by α². Adam and its kin ignore the
    gradient's size, and LBFGS finds its own scale.
    """
    if not scale or isinstance(optimizer, torch.optim.LBFGS):
        return 1.0
    return scale**2 if isinstance(optimizer, torch.optim.SGD | torch.optim.ASGD) else scale


@dataclass(frozen=True)
class Plan:
    """The optimiser, step size, schedule, length and batch size of one fit.

    A plan starts with what the user asked for, and `completed` fills in the rest from the data.
    The optimiser and the schedule are each a name in torch, an import path or a factory.

    >>> noisy = Statistics(samples=100, steepest=2.0, steepest_sample=2.0, leaves_residual=True)
    >>> plan = Plan(epochs=30, batch=10).completed(noisy)
    >>> round(plan.lr, 9), plan.schedule, plan.tolerance
    (0.5, 'PolynomialLR', 0.001)
    """

    optimizer: Named = "SGD"
    lr: float | None = None
    optimizer_options: Mapping[str, Any] = field(default_factory=dict)
    schedule: Named | None = None
    schedule_options: Mapping[str, Any] = field(default_factory=dict)
    schedule_interval: Interval | None = None
    epochs: int | None = None  # the most that are taken; None if no end is known
    steps: int | None = None  # the most updates, if a Trainer stops on their count
    batch: int = 1  # samples in a minibatch
    tolerance: float | None = None  # the relative distance from the exact fit that is converged

    @property
    def needs_step(self) -> bool:
        """Whether the step is still to be picked. Only SGD lacks a usable default of its own."""
        named = self.optimizer
        is_sgd = named == "SGD" if isinstance(named, str) else named is torch.optim.SGD
        return is_sgd and self.lr is None and "lr" not in self.optimizer_options

    @property
    def momentum(self) -> float:
        return float(self.optimizer_options.get("momentum", 0.0))

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that give this plan to a module of `ddtorch.nn`."""
        names = "optimizer", "lr", "optimizer_options", "schedule", "schedule_options"
        return {name: getattr(self, name) for name in (*names, "schedule_interval")}

    def completed(self, data: Statistics) -> Plan:
        """This plan with its step size, its decay and its tolerance decided.

        Where the best fit leaves a residual, minibatch gradients never die away, and SGD with a
        constant step keeps jumping around the answer. A step that was picked here then decays as
        (1 − elapsed share of the training)³, and the fit need not come as close.
        """
        is_noisy = data.leaves_residual and self.batch < data.samples
        changes: dict[str, Any] = {
            "tolerance": self.tolerance or (NOISY_TOLERANCE if is_noisy else TOLERANCE)
        }
        if self.needs_step:
            decay = float(self.optimizer_options.get("weight_decay", 0.0))
            changes["lr"] = default_step(data, self.batch, self.momentum, decay)
            epochs, steps = self.epochs or math.inf, self.steps or math.inf
            by_step = steps < epochs * math.ceil(data.samples / self.batch)
            length = self.steps if by_step else self.epochs
            if is_noisy and self.schedule is None and length:
                changes["schedule"] = "PolynomialLR"
                changes["schedule_options"] = {"total_iters": length, "power": DECAY_POWER}
                changes["schedule_interval"] = "step" if by_step else "epoch"
        return replace(self, **changes)

    def make(
        self,
        parameters: Iterable[torch.Tensor],
        output_scale: float | None = None,
        *,
        fused: bool = False,
    ) -> tuple[torch.optim.Optimizer, Schedule | None]:
        """torch's optimiser for these parameters, and its schedule.

        `fused` asks for torch's quicker kernel, where there is one. Only the fast engines do: it
        takes the same steps, but cannot be combined with a Trainer's clipping or loss scaling.
        """
        options = ({} if self.lr is None else {"lr": self.lr}) | dict(self.optimizer_options)
        if fused and self.optimizer in _FUSED and "foreach" not in options:
            options.setdefault("fused", True)
        kind = _found(self.optimizer, "torch.optim", "optimizer")
        optimizer: torch.optim.Optimizer = kind(list(parameters), **options)
        for group in optimizer.param_groups if output_scale else ():
            group["lr"] /= step_divisor(optimizer, output_scale)
        return optimizer, self.schedule_for(optimizer)

    def schedule_for(self, optimizer: torch.optim.Optimizer) -> Schedule | None:
        """The scheduler of this optimiser, with when it steps and what a plateau is judged by."""
        if self.schedule is None:
            return None
        kind = _found(self.schedule, "torch.optim.lr_scheduler", "schedule")
        made = kind(optimizer, **self.schedule_options)
        schedule: Schedule = dict(made) if isinstance(made, Mapping) else {"scheduler": made}
        require("scheduler" in schedule, 'A schedule that is a dictionary needs a "scheduler".')
        # OneCycleLR states its own length, and one that outlasts the epochs is counted in steps.
        length = getattr(schedule["scheduler"], "total_steps", 0)
        counts_steps = "steps_per_epoch" in self.schedule_options or length > (self.epochs or 1)
        interval = self.schedule_interval or ("step" if counts_steps else "epoch")
        schedule.setdefault("interval", interval)
        if isinstance(schedule["scheduler"], torch.optim.lr_scheduler.ReduceLROnPlateau):
            is_ours = schedule.setdefault("monitor", "objective") == "objective"
            require(
                not is_ours or schedule["interval"] == "epoch",
                "schedule_interval=step cannot serve ReduceLROnPlateau, which judges whole epochs.",
            )
        return schedule
