"""Gradient descent and stochastic gradient descent, under a Lightning Trainer."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from ddtorch.errors import InputError
from ddtorch.job import Job
from ddtorch.lazy import torch
from ddtorch.models import MLP, Model
from ddtorch.settings import Options, imported, require, setting
from ddtorch.solvers import leaping, networks, stepping
from ddtorch.solvers.base import Sharing
from ddtorch.solvers.linear import LinearSolver, Stage

if TYPE_CHECKING:
    from ddtorch.experiment import Point
    from ddtorch.training.drivers import Epochs

# These treat every number on its own, so fits that share a parameter tensor do not interact.
_ELEMENTWISE = (
    *("SGD", "ASGD", "RMSprop", "Rprop", "Adagrad", "Adadelta"),
    *("Adam", "AdamW", "Adamax", "NAdam", "RAdam"),
)


@dataclass(frozen=True, kw_only=True)
class Descent(LinearSolver):
    """Minimises (‖y − f‖² + λ‖θ‖²)/n. Linear models start from zero."""

    keeps_history: ClassVar[bool] = True
    linear_epochs: ClassVar[int]

    lr: float | None = setting(None, "step size; null picks a stable one", above=0)
    momentum: float | None = setting(None, "null: 0.95 for networks, else 0", least=0, most=1)
    epochs: int | None = setting(None, "passes over the data; null picks enough", least=1)
    weight_decay: float = setting(0.0, "passed to the optimiser", least=0)
    optimizer: str = setting("SGD", "a class in torch.optim, or an import path")
    optimizer_options: Options | None = setting(None, "its other arguments")
    schedule: str | None = setting(None, "a class in torch.optim.lr_scheduler, stepped each epoch")
    schedule_options: Options | None = setting(None, "its arguments")
    tolerance: float | None = setting(None, "`min_norm_distance` that counts as converged", above=0)
    logs: int = setting(20, "evaluations along a training curve", least=0, identity=False)

    def batch(self, point: Point, rows: int) -> int:
        return rows

    def _is_plain(self, point: Point) -> bool:
        extras = self.momentum or self.schedule or self.optimizer_options
        return self.optimizer == "SGD" and not extras and not isinstance(point.model, MLP)

    def leaps(self, point: Point) -> bool:
        return False

    def fits(self, model: Model) -> bool:
        return super().fits(model) or isinstance(model, MLP)

    def stacks(self, point: Point) -> bool:
        own_network = isinstance(point.model, MLP) and point.model.network is not None
        independent = self.optimizer in _ELEMENTWISE and self.schedule != "ReduceLROnPlateau"
        return independent and not own_network and not self.leaps(point)

    def penalty(self, point: Point) -> float | str | None:
        return None if isinstance(point.model, MLP) else point.ridge

    def holds_features(self, point: Point) -> bool:
        return not self.leaps(point)

    def sharing(self, point: Point) -> Sharing:
        if isinstance(point.model, MLP):
            shares = point.data.nested_in_width and (self.stacks(point) or point.model.reuse)
            return (("width", "model.chain") if shares else (),)
        (keys,) = super().sharing(point)
        return ((*keys, "solver.epochs") if self.leaps(point) else keys,)

    def points_per_job(self, point: Point) -> int | None:
        return None if isinstance(point.model, MLP) else super().points_per_job(point)

    def memory(self, point: Point) -> int:
        if isinstance(point.model, MLP):
            return 6 * point.params + 3 * self.batch(point, point.n) * point.width
        return super().memory(point)

    def trials_per_job(self, points: list[Point]) -> int:
        if not self.stacks(points[-1]) and not self.leaps(points[-1]):
            return 1
        if isinstance(points[-1].model, MLP):
            return max(1, 2**27 // (points[-1].source.memory() + sum(map(self.memory, points))))
        return super().trials_per_job(points)

    def check(self, point: Point) -> None:
        require(
            isinstance(point.model, MLP) or not self.weight_decay,
            "solver.weight_decay is for networks. Give a linear model its penalty with ridge.",
        )
        if self.optimizer == "SGD" and not (
            self.optimizer_options or self.schedule or self.schedule_options
        ):
            return
        require(
            self.schedule or not self.schedule_options,
            "solver.schedule_options needs solver.schedule.",
        )
        try:
            self.make_scheduler(self.make_optimizer([torch.zeros(2, 2)], self.lr, self.momentum))
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(
                f"solver.optimizer or solver.schedule refuses its options: {error}"
            ) from error

    def make_optimizer(
        self, parameters: list[torch.Tensor], lr: float | None, momentum: float | None
    ) -> Any:
        name = self.optimizer if "." in self.optimizer else f"torch.optim.{self.optimizer}"
        kind = imported(name, "solver.optimizer")
        require(
            callable(kind),
            f"solver.optimizer={self.optimizer} is no class. Write it as torch does: SGD, Adam.",
        )
        given = {"lr": lr, "momentum": momentum, "weight_decay": self.weight_decay}
        options = {key: value for key, value in given.items() if value} | (
            self.optimizer_options or {}
        )
        if "fused" in inspect.signature(kind).parameters and "foreach" not in options:
            options.setdefault("fused", True)
        return kind(parameters, **options)

    def make_scheduler(self, optimizer: Any) -> Any:
        if self.schedule is None:
            return None
        name = (
            self.schedule if "." in self.schedule else f"torch.optim.lr_scheduler.{self.schedule}"
        )
        return imported(name, "solver.schedule")(optimizer, **self.schedule_options or Options())

    def driver(
        self, job: Job, rows: int, lr: float | None, momentum: float | None, visit: int = 0
    ) -> Epochs:
        from ddtorch.training.drivers import Epochs
        from ddtorch.training.plain import PlainEpochs

        def make(parameters: list[torch.Tensor]) -> Any:
            return self.make_optimizer(parameters, lr, momentum)

        kind = PlainEpochs if self._is_plain(job.lead) else Epochs
        return kind(make, self.make_scheduler, job.draws, rows, self.batch(job.lead, rows), visit)

    def fit(self, job: Job) -> None:
        if isinstance(job.lead.model, MLP):
            networks.fit(job, job.lead.model, self)
        else:
            super().fit(job)

    def train(self, stage: Stage) -> tuple[torch.Tensor, torch.Tensor | bool]:
        return (leaping if self.leaps(stage.points[0]) else stepping).train(stage, self)


@dataclass(frozen=True, kw_only=True)
class SGD(Descent):
    """Shuffled minibatches."""

    linear_epochs: ClassVar[int] = 1000

    batch_size: int | None = setting(None, "null: 125 for networks, else 32", least=1)

    def batch(self, point: Point, rows: int) -> int:
        return self.batch_size or (125 if isinstance(point.model, MLP) else 32)


@dataclass(frozen=True, kw_only=True)
class GD(Descent):
    """Full-batch steps. On linear models it leaps: any number of exact steps at a time."""

    linear_epochs: ClassVar[int] = 10_000

    leap: bool | None = setting(None, "null leaps wherever the steps are plain gradient descent")

    def leaps(self, point: Point) -> bool:
        return self.leap is not False and self._is_plain(point)

    def check(self, point: Point) -> None:
        require(
            not self.leap or self._is_plain(point),
            "solver.leap=true is plain gradient descent on a linear model: no momentum, "
            "schedule or other optimiser. Set solver.leap=false.",
        )
        super().check(point)
