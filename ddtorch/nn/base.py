"""What all the modules share: the objective, the logging and the optimiser."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import lightning
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from ddtorch.data.batches import Batch, as_batch
from ddtorch.nn.shapes import as_targets, holds_classes
from ddtorch.optim.choice import Named, OptimizerChoice
from ddtorch.scores.losses import LOSSES
from ddtorch.scores.predictions import errors
from ddtorch.settings import require

_MOST_UNLOGGED = 2**14  # outputs


class Net(lightning.LightningModule):
    """A model that minimises (Σ loss + λ‖θ‖²)/n over its n training samples.

    Subclass it with `forward`, which maps (rows, inputs) to (rows, outputs). A batch is `(x, y)`,
    where y is (rows, outputs), (rows,) values, or (rows,) integers that are classes. Each epoch
    logs `train_mse` and `train_loss`, and for classes `train_error`. Validation and testing log
    the same as `val_…` and `test_…`.

    Args:
        loss: "squared" or "cross_entropy".
        ridge: λ, which is scikit-learn's `alpha`.
        optimizer: a name in `torch.optim`, or a factory that takes the parameters.
        lr: the step size. If it is None, SGD gets a stable one from the training data.
        optimizer_options: the optimiser's other arguments.
        schedule: a name in `torch.optim.lr_scheduler`, or a factory. It steps after each epoch.
        schedule_options: its arguments.

    >>> class Doubling(Net):
    ...     def forward(self, x):
    ...         return 2 * x
    >>> Doubling().evaluate([(torch.ones(4, 1), torch.zeros(4))])["test_mse"].item()
    4.0
    """

    calibrated: Tensor

    def __init__(
        self,
        *,
        loss: str = "squared",
        ridge: float = 0.0,
        optimizer: Named = "SGD",
        lr: float | None = None,
        optimizer_options: Mapping[str, Any] | None = None,
        schedule: Named | None = None,
        schedule_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        require(loss in LOSSES, f"loss={loss} must be one of {', '.join(LOSSES)}.")
        require(0 <= ridge < torch.inf, f"ridge={ridge} must be a finite number, at least 0.")
        require(lr is None or lr > 0, f"lr={lr} must be above 0.")
        self.loss, self.ridge = LOSSES[loss], float(ridge)
        self.choice = OptimizerChoice(optimizer, lr, optimizer_options, schedule, schedule_options)
        self.samples = 0  # n, counted when training starts
        self.full_batch = 0.0  # the rows of a batch that is not cut short, in each process
        self._unlogged: list[Batch] = []  # outputs and targets of the last training batches
        self.register_buffer("calibrated", torch.tensor(False))
        self.keep_arguments(loss=loss, ridge=self.ridge, **vars(self.choice))

    def keep_arguments(self, **arguments: Any) -> None:
        """Save them for `load_from_checkpoint`. Factories are left out: they would be pickled."""

        def plain(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {key: plain(item) for key, item in value.items()}
            if hasattr(value, "tolist"):
                return value.tolist()
            is_list = isinstance(value, Iterable) and not isinstance(value, str)
            return [plain(item) for item in value] if is_list else value

        kept = {key: plain(value) for key, value in arguments.items() if not callable(value)}
        # With no frames above it, Lightning does not compare our mapping with array arguments.
        self.save_hyperparameters(kept, frame=(_ for _ in ()).gi_frame)  # type: ignore[attr-defined]

    def training_step(self, batch: Any) -> Tensor:
        x, y = as_batch(batch)
        outputs = self(x)
        if self._trainer:
            self._unlogged.append((outputs.detach(), y.clone()))
        return self.objective(outputs, y)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        """Log the training scores of many batches at once, as logging costs more than a small
        step. They are means over the epoch, so none is read before it ends."""
        trainer, waiting = self.trainer, self._unlogged
        is_last = trainer.is_last_batch or batch_idx + 1 == trainer.num_training_batches
        stops = trainer.should_stop or trainer.global_step == trainer.max_steps
        if waiting and (is_last or stops or len(waiting) * waiting[0][0].numel() > _MOST_UNLOGGED):
            self._unlogged = []
            self.log_scores("train", *map(torch.cat, zip(*waiting, strict=True)))

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        x, y = as_batch(batch)
        self.log_scores("val", self(x), y)

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        x, y = as_batch(batch)
        self.log_scores("test", self(x), y)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        outputs: Tensor = self(batch if isinstance(batch, Tensor) else batch[0])
        return outputs

    def configure_optimizers(self) -> Any:
        self.trainer.fit_loop.setup_data()  # as Lightning's own `estimated_stepping_batches` does
        optimizer, scheduler = self.make_optimizer(self.trainer.train_dataloader or ())
        if scheduler is None:
            return optimizer
        schedule = {"scheduler": scheduler, "monitor": "objective"}
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def on_train_epoch_end(self) -> None:
        if isinstance(self.lr_schedulers(), ReduceLROnPlateau):
            self.log("objective", self.whole_objective(self.trainer.train_dataloader or ()))

    def objective(self, outputs: Tensor, y: Tensor) -> Tensor:
        """A minibatch's estimate of (Σ loss + λ‖θ‖²)/n.

        A short last batch is divided by the full batch's size, so every sample counts the same.
        """
        if self.processes == 1 or not self.full_batch:
            rows = self.summed(outputs.new_tensor(len(y))) if self.processes > 1 else len(y)
            self.full_batch = max(self.full_batch, float(rows) / self.processes)
        total = self.summed_loss(outputs, as_targets(y, outputs.shape[1]))
        if self.ridge:
            total = total + self.ridge * len(y) / self.samples * self.squared_norm()
        return total / self.full_batch

    def squared_norm(self) -> Tensor:
        """The ‖θ‖² of the penalty."""
        return torch.stack([value.square().sum() for value in self.trained_parameters()]).sum()

    def summed_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.loss.terms(outputs, targets.to(outputs.dtype)).sum()

    @torch.no_grad()
    def whole_objective(self, batches: Iterable[Any]) -> Tensor:
        """(Σ loss + λ‖θ‖²)/n over all the training batches."""
        parts = [self.objective(self(x), y) for x, y in self.on_device(batches)]
        return self.summed(torch.stack(parts).sum()) * self.full_batch / self.samples

    def scores(self, split: str, outputs: Tensor, y: Tensor) -> dict[str, Tensor]:
        """A batch's mean scores, under the names of the result columns."""
        count = outputs.shape[1]
        classes = self.loss.needs_classes or holds_classes(y, count)
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        targets = as_targets(y, count).to(outputs.dtype)
        scores = errors(split, outputs[None, :, None], targets[None], classes, self.loss)
        return {name: value[0, 0] for name, value in scores.items()}

    def log_scores(self, split: str, outputs: Tensor, y: Tensor) -> None:
        options = {"on_step": False, "on_epoch": True, "sync_dist": self.processes > 1}
        self.log_dict(self.scores(split, outputs, y), batch_size=len(y), **options)  # type: ignore[arg-type]

    @torch.no_grad()
    def evaluate(self, batches: Iterable[Any], split: str = "test") -> dict[str, Tensor]:
        """The mean scores over some batches, with no Trainer."""
        totals: dict[str, Any] = defaultdict(float)
        was_training, rows = self.training, 0
        self.eval()
        for x, y in self.on_device(batches):
            rows += len(y)
            for name, value in self.scores(split, self(x), y).items():
                totals[name] += value.double() * len(y)
        self.train(was_training)
        return {name: total / rows for name, total in totals.items()}

    def make_optimizer(
        self, batches: Iterable[Any]
    ) -> tuple[torch.optim.Optimizer, LRScheduler | None]:
        """The optimiser and its scheduler for these training batches, in a plain loop too.

        This first passes over the batches, if anything is left to be read from them.
        """
        picks_step = self.choice.lr is None and self.choice.is_sgd
        calibrates = self.needs_calibration and not self.calibrated
        self.full_batch = 0.0
        if picks_step or calibrates or self.ridge or self.choice.schedule:
            require(
                not isinstance(batches, Iterator),
                "This module reads its training batches before it trains, and a generator can be "
                "read only once. Give a DataLoader.",
            )
            sizes = [len(y) for _, y in self.on_device(batches)]
            require(sizes, "There are no training batches.")
            totals = self.summed(torch.tensor([sum(sizes), sizes[0]], device=self.device))
            self.samples, self.full_batch = int(totals[0]), int(totals[1]) / self.processes
        with torch.no_grad():
            if calibrates:
                self.calibrate(batches)
                self.calibrated.fill_(True)
            choice = self.with_step(batches) if picks_step else self.choice
        return self.optimizer_from(choice)

    @property
    def needs_calibration(self) -> bool:
        return False

    def calibrate(self, batches: Iterable[Any]) -> None:
        """Set the buffers that depend on the training data. A module does so only once."""

    def with_step(self, batches: Iterable[Any]) -> OptimizerChoice:
        """`self.choice`, with a step size at which SGD is stable on these batches."""
        raise NotImplementedError("Give this module an lr.")

    def optimizer_from(
        self, choice: OptimizerChoice
    ) -> tuple[torch.optim.Optimizer, LRScheduler | None]:
        return choice.make(self.trained_parameters())

    def trained_parameters(self) -> list[Tensor]:
        return [value for value in self.parameters() if value.requires_grad]

    def on_device(self, batches: Iterable[Any]) -> Iterator[Batch]:
        for x, y in map(as_batch, batches):
            yield x.to(self.device), y.to(self.device)

    @property
    def processes(self) -> int:
        return self._trainer.world_size if self._trainer else 1

    def summed(self, values: Tensor) -> Tensor:
        """Over the Trainer's processes."""
        return self.trainer.strategy.reduce(values, reduce_op="sum") if self._trainer else values

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Take the checkpoint's precision, and the shapes of buffers that the data decided."""
        for name, own in self.state_dict(keep_vars=True).items():
            saved = checkpoint["state_dict"].get(name, own)
            if own.dtype != saved.dtype or (own.ndim == 0 and saved.ndim):
                own.data = own.new_empty(own.shape or saved.shape, dtype=saved.dtype)
