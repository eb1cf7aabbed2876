"""Gradient descent and stochastic gradient descent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ddtorch.errors import InputError
from ddtorch.lazy import torch
from ddtorch.models import LinearModel, Model, Setup
from ddtorch.models.base import DescentDefaults, TrainedModel
from ddtorch.optim.plan import Interval, Plan
from ddtorch.settings import Options, require, setting
from ddtorch.solvers.base import Solver

MAX_STEPPED_EPOCHS = 10**8
# These treat every number on its own, so fits that share a parameter tensor do not interact.
ELEMENTWISE = (
    *("SGD", "ASGD", "RMSprop", "Rprop", "Adagrad", "Adadelta"),
    *("Adam", "AdamW", "Adamax", "NAdam", "RAdam"),
)


def _defaults(setup: Setup) -> DescentDefaults:
    assert isinstance(setup.model, TrainedModel)
    return setup.model.descent


@dataclass(frozen=True, kw_only=True)
class Descent(Solver):
    """Minimises (Σ loss + λ‖θ‖²)/n with a torch optimiser. Linear models start from zero."""

    algorithm: ClassVar[str] = "descent"

    lr: float | None = setting(None, "step size; null picks a stable one", above=0)
    momentum: float | None = setting(
        None, "null: 0.95 for mlp, 0.9 for cnn and resnet, else 0", least=0, most=1
    )
    epochs: int | None = setting(None, "passes over the data; null picks enough", least=1)
    weight_decay: float = setting(0.0, "passed to the optimiser", least=0)
    optimizer: str = setting("SGD", "a class in torch.optim, or an import path")
    optimizer_options: Options | None = setting(None, "its other arguments")
    schedule: str | None = setting(None, "a class in torch.optim.lr_scheduler")
    schedule_options: Options | None = setting(None, "its arguments")
    schedule_interval: Interval | None = setting(
        None, "null is epoch, but for a OneCycleLR whose length is in steps"
    )
    tolerance: float | None = setting(None, "`min_norm_distance` that counts as converged", above=0)
    logs: int = setting(20, "evaluations along a training curve", least=0, identity=False)
    keep: Literal["last", "best"] = setting(
        "last", "best: the logged epoch of least validation error"
    )

    @property
    def keeps_best(self) -> bool:
        return self.keep == "best"

    def own_identity(self) -> dict[str, Any]:
        """The best epoch is one of those that are logged."""
        return super().own_identity() | ({"solver.logs": self.logs} if self.keeps_best else {})

    def fits(self, model: Model) -> bool:
        return isinstance(model, TrainedModel)

    def penalty(self, setup: Setup) -> float | str | None:
        return setup.ridge if setup.is_least_squares else None

    def batch(self, setup: Setup, samples: int) -> int:
        """The size of a minibatch, out of this many training samples."""
        return samples

    def most_epochs(self, setup: Setup) -> int:
        """Where single steps end."""
        return self.epochs or _defaults(setup).gd_epochs

    def leaps(self, setup: Setup) -> bool:
        """Whether many steps are taken at once, in closed form."""
        return False

    def is_plain(self, setup: Setup) -> bool:
        """Whether each step is a fixed multiple of a least-squares gradient."""
        extras = self.momentum or self.schedule or self.optimizer_options
        return self.optimizer == "SGD" and not extras and setup.is_least_squares

    @property
    def is_elementwise(self) -> bool:
        """Whether many fits can share one optimiser, each following the path it would alone.

        A plateau schedule watches one fit's loss, and so might a schedule of the user's own.
        """
        is_blind = "." not in (self.schedule or "") and self.schedule != "ReduceLROnPlateau"
        return self.optimizer in ELEMENTWISE and is_blind

    def plan(self, setup: Setup, samples: int) -> Plan:
        """What these settings ask for on this many samples, with the model's defaults."""
        given = {"momentum": self.momentum, "weight_decay": self.weight_decay}
        options = {key: value for key, value in given.items() if value}
        if self.optimizer == "SGD":
            default = _defaults(setup).momentum
            options["momentum"] = default if self.momentum is None else self.momentum
        return Plan(
            self.optimizer,
            self.lr,
            options | (self.optimizer_options or {}),
            self.schedule,
            self.schedule_options or {},
            self.schedule_interval,
            epochs=self.most_epochs(setup),
            batch=self.batch(setup, samples),
            tolerance=self.tolerance,
        )

    def check(self, setup: Setup) -> None:
        assert isinstance(setup.model, TrainedModel)
        batch = self.batch(setup, setup.n)
        require(
            self.logs or not self.keeps_best,
            "solver.keep=best chooses among the logged epochs. Raise solver.logs above 0.",
        )
        require(
            (setup.n % batch or batch) >= setup.model.smallest_batch(setup),
            f"data.n={setup.n} in batches of {batch} leaves a batch of one, which batch "
            "normalisation cannot take on images this small. Change data.n or solver.batch_size.",
        )
        require(
            not (self.weight_decay and isinstance(setup.model, LinearModel)),
            "solver.weight_decay is for networks. Give a linear model its penalty with ridge.",
        )
        require(
            self.leaps(setup) or self.most_epochs(setup) <= MAX_STEPPED_EPOCHS,
            f"solver.epochs={self.epochs} is above {MAX_STEPPED_EPOCHS:,}, the limit for epochs "
            "that are taken one at a time.",
        )
        require(
            self.schedule or not (self.schedule_options or self.schedule_interval),
            "solver.schedule_options and solver.schedule_interval need solver.schedule.",
        )
        plan = self.plan(setup, setup.n)
        require(
            not plan.needs_step or plan.momentum < 1 or batch == setup.n,
            "No step is stable on minibatches at a momentum of 1. Lower it, or set solver.lr.",
        )
        if self.optimizer == "SGD" and not (self.optimizer_options or self.schedule):
            return
        try:
            plan.make([torch.zeros(2, 2)])
        except InputError as error:
            raise InputError(f"solver.{error}") from error
        except (TypeError, ValueError) as error:
            raise InputError(
                f"solver.optimizer or solver.schedule refuses its options: {error}"
            ) from error


@dataclass(frozen=True, kw_only=True)
class SGD(Descent):
    """Steps on shuffled minibatches.

    >>> from ddtorch import sweep
    >>> bool(sweep(solver=SGD(batch_size=10), data__n=50).min_norm_distance[0] < 1e-6)
    True
    """

    batch_size: int | None = setting(
        None, "null: 125 for mlp, 128 for cnn and resnet, else 32", least=1
    )

    def batch(self, setup: Setup, samples: int) -> int:
        return min(samples, self.batch_size or _defaults(setup).batch_size)

    def most_epochs(self, setup: Setup) -> int:
        return self.epochs or _defaults(setup).sgd_epochs


@dataclass(frozen=True, kw_only=True)
class GD(Descent):
    """Full-batch steps. On linear models it leaps: any number of exact steps at a time.

    >>> from ddtorch import sweep
    >>> sweep(solver=[GD(epochs=10), GD()], width=100).status.tolist()
    ['ok', 'stopped']
    """

    leap: bool | None = setting(None, "null leaps wherever the steps are plain gradient descent")

    def leaps(self, setup: Setup) -> bool:
        return self.leap is not False and self.is_plain(setup)

    def check(self, setup: Setup) -> None:
        require(
            not self.leap or self.is_plain(setup),
            "solver.leap=true is plain gradient descent on a linear model: no momentum, "
            "schedule or other optimiser. Set solver.leap=false.",
        )
        super().check(setup)
