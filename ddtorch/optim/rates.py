"""The step sizes of many fits that take their steps together, epoch by epoch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ddtorch.optim.plan import Plan
from ddtorch.optim.whole_problem import QuickOptimizer


class _UnitStep(QuickOptimizer):
    """Has a step size of 1 for a scheduler to change, and takes no steps."""

    def __init__(self) -> None:
        super().__init__([torch.zeros((), device="cpu")], {"lr": 1.0})

    def step(self, closure: Any = None) -> Any:
        pass


class Rates:
    """Each fit has its own first step, and those that have a schedule have the same one.

    That schedule must multiply the step by a factor that does not depend on the step. The factor
    comes from torch's own scheduler.

    >>> halving = Plan(lr=4.0, schedule="ExponentialLR", schedule_options={"gamma": 0.5})
    >>> Rates([[Plan(lr=3.0), halving]], like=torch.zeros(1)).at(epoch=2).tolist()
    [[3.0, 1.0]]
    """

    def __init__(self, plans: Sequence[Sequence[Plan]], like: Tensor) -> None:
        self.first = like.new_tensor([[plan.lr for plan in own] for own in plans])
        self.follows = like.new_tensor([[bool(plan.schedule) for plan in own] for own in plans]) > 0
        scheduled = next((plan for own in plans for plan in own if plan.schedule), None)
        self._unit = _UnitStep()
        self._schedule = scheduled and scheduled.schedule_for(self._unit)
        self._unit.step()  # a scheduler warns if it is stepped first
        self._epoch = 0

    @property
    def are_constant(self) -> bool:
        return not self._schedule

    def at(self, epoch: int) -> Tensor:
        """(trials, fits). Epochs must be asked for in ascending order."""
        if not self._schedule:
            return self.first
        while self._epoch < epoch:
            self._schedule["scheduler"].step()
            self._epoch += 1
        return torch.where(self.follows, self.first * self._unit.param_groups[0]["lr"], self.first)
