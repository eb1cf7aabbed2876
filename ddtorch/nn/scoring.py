"""Logging a module's scores and the user's metrics, as means over each epoch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torchmetrics import Metric

from ddtorch.data.batches import Batch
from ddtorch.nn.losses import BatchLoss
from ddtorch.nn.training_data import gathered
from ddtorch.settings import require

Metrics = Mapping[str, Metric | Callable[[Tensor, Tensor], Any]]
_MOST_UNLOGGED = 2**14  # outputs
_BY_EPOCH: dict[str, Any] = {"on_step": False, "on_epoch": True}


def _joined(batches: Sequence[Batch]) -> Batch:
    outputs, y = map(torch.cat, zip(*batches, strict=True))
    return outputs, y


class Scorekeeper:
    """Is given every batch's outputs and targets, and has the module log their scores.

    Logging costs more than a small training step, so training batches are scored many at a time.
    Metrics are computed once, on all the batches of an epoch.
    """

    def __init__(self, loss: BatchLoss, metrics: Metrics | None) -> None:
        self.loss, self.metrics = loss, dict(metrics or {})
        for name, metric in self.metrics.items():
            require(callable(metric), f"metrics[{name!r}] is no torchmetrics object or callable.")
            require(name not in ("mse", "loss", "error"), f"metrics cannot be named {name}.")
        self._unlogged: list[Batch] = []
        self._seen: dict[tuple[str, int], list[Batch]] = defaultdict(list)  # by split and loader

    @torch.compiler.disable
    def add(
        self, module: LightningModule, split: str, outputs: Tensor, y: Tensor, loader: int = 0
    ) -> None:
        if module._trainer is None:  # a step in the user's own loop
            return
        batch = outputs.detach(), y.clone()
        if self.metrics:
            self._seen[split, loader].append(batch)
        if split == "train":
            self._unlogged.append(batch)
        else:
            self._log_scores(module, split, batch)

    def _log_scores(self, module: LightningModule, split: str, batch: Batch) -> None:
        scores, shared = self.loss.scores(split, *batch), module.trainer.world_size > 1
        module.log_dict(scores, batch_size=len(batch[1]), sync_dist=shared, **_BY_EPOCH)

    def start_epoch(self) -> None:
        """Forget the batches of a training epoch that was interrupted."""
        self._unlogged.clear()
        self._seen.clear()

    def end_training_batch(self, module: LightningModule, batch_idx: int) -> None:
        """The scores are logged by the epoch's last batch, before any callback reads them."""
        trainer, waiting = module.trainer, self._unlogged
        is_last = trainer.is_last_batch or batch_idx + 1 == trainer.num_training_batches
        ends = is_last or trainer.should_stop or trainer.global_step == trainer.max_steps
        if waiting and (ends or len(waiting) * waiting[0][0].numel() > _MOST_UNLOGGED):
            self._unlogged = []
            self._log_scores(module, "train", _joined(waiting))
        if ends:
            self.log_metrics(module, "train")

    def log_metrics(self, module: LightningModule, split: str) -> None:
        loaders = sorted(loader for seen, loader in self._seen if seen == split)
        for loader in loaders:
            own = _joined(self._seen.pop((split, loader)))
            suffix = f"/dataloader_idx_{loader}" if len(loaders) > 1 else ""
            values = {
                f"{split}_{name}{suffix}": self._value(module, name, own) for name in self.metrics
            }
            module.log_dict(values, batch_size=1, add_dataloader_idx=False, **_BY_EPOCH)

    def _value(self, module: LightningModule, name: str, batch: Batch) -> Tensor:
        """A lone output comes in the targets' shape, as torchmetrics wants it."""
        metric, (outputs, y) = self.metrics[name], batch
        outputs = outputs.view_as(y) if outputs.numel() == y.numel() else outputs
        if isinstance(metric, Metric):  # it gathers across the processes by itself
            own = metric.clone().to(outputs.device)
            own.reset()
            is_logit = self.loss.named.needs_classes  # torchmetrics only guesses that
            own.update(self._chances(batch[0]).view_as(outputs) if is_logit else outputs, y)
            value = own.compute()
        else:
            value = metric(*gathered(module.trainer, (outputs, y)))
        require(
            not isinstance(value, Mapping),
            f"metrics[{name!r}] gives several values. Pass a MetricCollection as metrics itself.",
        )
        result = torch.as_tensor(value, device=outputs.device)
        require(result.numel() == 1, f"metrics[{name!r}] must give one number for a split.")
        return result if result.is_floating_point() else result.float()

    def _chances(self, outputs: Tensor) -> Tensor:
        is_many_labels = "BCE" in type(self.loss.function).__name__
        return outputs.sigmoid() if is_many_labels else self.loss.named.predictions(outputs)
