"""From the names of an optimiser and a schedule to torch's objects."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ddtorch.lazy import torch
from ddtorch.settings import imported, require

Named = str | Callable[..., Any]


def _found(name: Named, package: str, key: str) -> Callable[..., Any]:
    is_short = isinstance(name, str) and "." not in name
    kind: Callable[..., Any] = imported(f"{package}.{name}" if is_short else name, key)
    require(callable(kind), f"{key}={name} is no class. Write it as torch does, such as Adam.")
    return kind


@dataclass(frozen=True)
class OptimizerChoice:
    """An optimiser and a schedule, each a name in torch, an import path or a factory.

    The fields are also the arguments of every module in `ddtorch.nn`.
    """

    optimizer: Named = "SGD"
    lr: float | None = None
    optimizer_options: Mapping[str, Any] | None = None
    schedule: Named | None = None
    schedule_options: Mapping[str, Any] | None = None

    @property
    def is_sgd(self) -> bool:
        """Only SGD needs its step chosen for it; the others have defaults of their own."""
        return self.optimizer == "SGD" or (
            not isinstance(self.optimizer, str) and self.optimizer is torch.optim.SGD
        )

    def make(
        self, parameters: Iterable[torch.Tensor], output_scale: float | None = None
    ) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler | None]:
        """The optimiser and its scheduler, which is stepped after each epoch.

        A network whose outputs are multiplied by α = `output_scale` keeps its pace if its steps
        shrink by α. SGD's gradients grow by α too, so its step size is divided by α². Adam and
        its kin ignore the gradient's size, and LBFGS finds its own scale.
        """
        kind = _found(self.optimizer, "torch.optim", "optimizer")
        options = ({} if self.lr is None else {"lr": self.lr}) | dict(self.optimizer_options or {})
        if "fused" in inspect.signature(kind).parameters and "foreach" not in options:
            options.setdefault("fused", True)
        optimizer: torch.optim.Optimizer = kind(list(parameters), **options)
        if output_scale and not isinstance(optimizer, torch.optim.LBFGS):
            power = 2 if isinstance(optimizer, torch.optim.SGD | torch.optim.ASGD) else 1
            for group in optimizer.param_groups:
                group["lr"] /= output_scale**power
        if self.schedule is None:
            return optimizer, None
        schedule = _found(self.schedule, "torch.optim.lr_scheduler", "schedule")
        return optimizer, schedule(optimizer, **self.schedule_options or {})
