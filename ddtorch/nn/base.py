"""What all the modules share: the objective, the steps and the optimiser."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import lightning
import torch
from torch import Tensor

from ddtorch import migrations
from ddtorch.data.batches import Batch, as_batch, inputs_of
from ddtorch.errors import InputError
from ddtorch.nn import state
from ddtorch.nn.losses import UNSAVED, BatchLoss, LossArgument
from ddtorch.nn.scoring import Metrics, Scorekeeper
from ddtorch.nn.training_data import TrainingData
from ddtorch.optim.plan import Interval, Named, Plan, Schedule
from ddtorch.optim.step_sizes import Statistics
from ddtorch.settings import require

Options = Mapping[str, Any]


def training_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    """Of a constructor's `locals()`, those that it passes on to `Net`."""
    return {name: given[name] for name in Net.__init__.__kwdefaults__ or ()}


class Net(lightning.LightningModule):
    """A model that minimises (Σ loss + λ‖θ‖²)/n over its n training samples.

    Subclass it with `forward`, which maps (rows, inputs) to (rows, outputs). A batch is `(x, y)`,
    where y is (rows, outputs), (rows,) values, or (rows,) integers that are classes. Each epoch
    logs `train_mse` and `train_loss`, and for classes `train_error`. Validation and testing log
    the same as `val_…` and `test_…`. Once a fit has started, `plan` says how it is trained.

    Args:
        loss: "squared", "cross_entropy", or a torch loss or callable of (outputs, targets) that
            gives the batch's mean.
        ridge: λ, which is scikit-learn's `alpha`.
        optimizer: a name in `torch.optim`, or a factory that takes the parameters.
        lr: the step size. If it is None, SGD gets a stable one from the training data.
        optimizer_options: the optimiser's other arguments.
        schedule: a name in `torch.optim.lr_scheduler`, or a factory that takes the optimiser and
            returns a scheduler or Lightning's dictionary for one.
        schedule_options: its arguments.
        schedule_interval: "epoch" or "step". None is each epoch, except for a `OneCycleLR` whose
            length is given in steps.
        metrics: names with torchmetrics objects, or with callables of a whole split's (outputs,
            targets). `{"f1": …}` is logged as `train_f1`, `val_f1` and `test_f1`.

    >>> class Doubling(Net):
    ...     def forward(self, x):
    ...         return 2 * x
    >>> Doubling().evaluate([(torch.ones(4, 1), torch.zeros(4))])["test_mse"].item()
    4.0
    """

    calibrated: Tensor  # 1 once the buffers that depend on the training data are set

    def __init__(
        self,
        *,
        loss: LossArgument = "squared",
        ridge: float = 0.0,
        optimizer: Named = "SGD",
        lr: float | None = None,
        optimizer_options: Options | None = None,
        schedule: Named | None = None,
        schedule_options: Options | None = None,
        schedule_interval: Interval | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        super().__init__()
        require(0 <= ridge < torch.inf, f"ridge={ridge} must be a finite number, at least 0.")
        require(lr is None or lr > 0, f"lr={lr} must be above 0.")
        require(
            schedule_interval in (None, "epoch", "step"),
            f"schedule_interval={schedule_interval} must be epoch or step.",
        )
        self.loss, self.ridge = BatchLoss(loss), float(ridge)
        self.scorekeeper = Scorekeeper(self.loss, metrics)
        self.asked = self.plan = Plan(
            optimizer,
            lr,
            dict(optimizer_options or {}),
            schedule,
            dict(schedule_options or {}),
            schedule_interval,
        )
        self.samples = 0  # n
        self.full_batch = 0.0  # the rows of a batch that is not cut short, in each process
        self.register_buffer("calibrated", torch.tensor(0.0))
        name = loss if isinstance(loss, str) else UNSAVED
        state.keep_arguments(self, loss=name, ridge=self.ridge, **self.asked.arguments)

    def training_step(self, batch: Any) -> Tensor:
        x, y = as_batch(batch)
        outputs = self(x)
        self.scorekeeper.add(self, "train", outputs, y)
        return self.objective(outputs, y)

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        x, y = as_batch(batch)
        self.scorekeeper.add(self, "val", self(x), y, dataloader_idx)

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        x, y = as_batch(batch)
        self.scorekeeper.add(self, "test", self(x), y, dataloader_idx)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        outputs: Tensor = self(inputs_of(batch))
        return outputs

    def objective(self, outputs: Tensor, y: Tensor) -> Tensor:
        """A minibatch's estimate of (Σ loss + λ‖θ‖²)/n.

        A short last batch is divided by the full batch's size, so every sample counts the same.
        """
        total = self.summed_loss(outputs, y)
        if self.ridge:
            total = total + self.ridge * len(y) / (self.samples or len(y)) * self.squared_norm()
        return total / (self.full_batch or len(y))

    def summed_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.loss.total(outputs, y)

    def squared_norm(self) -> Tensor:
        """The ‖θ‖² of the penalty."""
        return torch.stack([value.square().sum() for value in self.trained_parameters()]).sum()

    def trained_parameters(self) -> list[Tensor]:
        return [value for value in self.parameters() if value.requires_grad]

    def configure_optimizers(self) -> Any:
        self.plan = self.planned()
        optimizer, schedule = self.make_optimizer(self.plan)
        if self.asked.needs_step and self.hparams["lr"] is None:
            state.mark_default_step(optimizer, self.plan)
        return {"optimizer": optimizer, "lr_scheduler": schedule} if schedule else optimizer

    def planned(self) -> Plan:
        """What was asked for, completed from the training data if anything depends on that."""
        data = TrainingData(self.trainer)
        plan = replace(self.asked, lr=self.hparams["lr"], **data.length)  # type: ignore[arg-type]
        calibrates, self.full_batch = self.needs_calibration and not self.calibrated, 0.0
        if calibrates or plan.needs_step or self.ridge:
            with data.reading_ahead():
                self.samples, batch = data.sizes()
                self.full_batch, plan = batch / self.trainer.world_size, replace(plan, batch=batch)
                if calibrates:
                    self.calibrate(data)
                    self.calibrated.fill_(1)
                    state.share_calibration(self)
                if plan.needs_step:
                    plan = plan.completed(self.statistics(data))
        return plan

    def make_optimizer(self, plan: Plan) -> tuple[torch.optim.Optimizer, Schedule | None]:
        return plan.make(self.trained_parameters())

    @property
    def needs_calibration(self) -> bool:
        """Whether some buffers, such as the features' means, depend on the training data."""
        return False

    def calibrate(self, data: TrainingData) -> None:
        """Set those buffers. A module does so only in its first fit."""

    def statistics(self, data: TrainingData) -> Statistics:
        """What decides SGD's default step."""
        raise InputError(f"{type(self).__name__} has no default step for SGD. Give it an lr.")

    @torch.no_grad()
    def whole_objective(self, batches: Iterable[Batch]) -> Tensor:
        """(Σ loss + λ‖θ‖²)/n over these batches, which a plateau schedule watches."""
        before = [buffer.clone() for buffer in self.buffers()]
        totals, rows = zip(
            *((self.summed_loss(self(x), y), len(y)) for x, y in batches), strict=True
        )
        for buffer, values in zip(self.buffers(), before, strict=True):
            buffer.copy_(values)  # looking must not move batch normalisation's statistics
        penalty = self.ridge / self.samples * self.squared_norm() if self.ridge else 0
        return torch.stack(totals).sum() / sum(rows) + penalty

    @torch.no_grad()
    def evaluate(self, batches: Iterable[Any], split: str = "test") -> dict[str, Tensor]:
        """The mean scores over some batches, with no Trainer."""
        totals: dict[str, Any] = defaultdict(float)
        rows = 0
        with self.evaluating():
            for x, y in map(as_batch, batches):
                rows += len(y)
                outputs = self(x.to(self.device))
                for name, value in self.loss.scores(split, outputs, y.to(self.device)).items():
                    totals[name] += value.double() * len(y)
        return {name: total / rows for name, total in totals.items()}

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Switch dropout off and freeze batch normalisation, for the length of a block."""
        modes = {layer: layer.training for layer in self.modules()}
        self.eval()
        try:
            yield
        finally:
            for layer, was_training in modes.items():
                layer.training = was_training

    # The hooks below only hand over to the helpers.

    def on_train_start(self) -> None:
        if state.may_have_been_tuned(self.trainer):
            self.plan = self.planned()
        self.plan = state.follow(self.trainer, self.plan, self.asked)

    def on_train_epoch_start(self) -> None:
        self.scorekeeper.start_epoch()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        rows = len(as_batch(batch)[1])
        if self.trainer.world_size == 1:
            self.full_batch = max(self.full_batch, float(rows))
        elif not self.full_batch:
            self.full_batch = float(TrainingData(self.trainer).reduced(float(rows), "mean"))

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.scorekeeper.end_training_batch(self, batch_idx)

    def on_train_epoch_end(self) -> None:
        if any(config.monitor == "objective" for config in self.trainer.lr_scheduler_configs):
            batches, shared = TrainingData(self.trainer), self.trainer.world_size > 1
            self.log("objective", self.whole_objective(batches), sync_dist=shared)

    def on_validation_epoch_end(self) -> None:
        self.scorekeeper.log_metrics(self, "val")

    def on_test_epoch_end(self) -> None:
        self.scorekeeper.log_metrics(self, "test")

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = dict(checkpoint["state_dict"])
        migrations.module_state(saved, "")
        state.take_precision(self, saved)

    def _load_from_state_dict(self, saved: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        migrations.module_state(saved, prefix)
        state.take_shapes(self, saved, prefix)
        super()._load_from_state_dict(saved, prefix, *rest)
