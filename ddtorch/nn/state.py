"""Saving and restoring a module: its arguments, its buffers, and its default step."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import BatchSizeFinder, LearningRateFinder, WeightAveraging
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import PolynomialLR

from ddtorch.optim.plan import Plan

_PICKED = "picked_for"  # in a parameter group: the batch size, and the default step for it


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    return [_plain(item) for item in value] if is_list else value


def keep_arguments(module: LightningModule, **arguments: Any) -> None:
    """Add them to `hparams`, as plain values. Factories are left out: they would be pickled."""
    kept = {key: _plain(value) for key, value in arguments.items() if not callable(value)}
    # With no frames above it, Lightning does not compare our mapping with array arguments.
    module.save_hyperparameters(kept, frame=(_ for _ in ()).gi_frame)  # type: ignore[attr-defined]


def take_shapes(module: nn.Module, saved: Mapping[str, Tensor], prefix: str) -> None:
    """A buffer whose shape the data decides is a single number until then. Make room in it."""
    for name, own in module.named_buffers(recurse=False):
        if own.ndim == 0 and (stored := saved.get(prefix + name, own)).ndim:
            own.data = own.new_empty(stored.shape)


def take_precision(module: nn.Module, saved: Mapping[str, Tensor]) -> None:
    """Otherwise a float64 checkpoint would load as float32, silently."""
    for name, own in module.state_dict(keep_vars=True).items():
        stored = saved.get(name, own)
        if own.is_floating_point() and stored.is_floating_point():
            own.data = own.data.to(stored.dtype)


def share_calibration(module: LightningModule) -> None:
    """`WeightAveraging` copied the module before its buffers were set from the data."""
    for callback in module.trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, WeightAveraging) and callback._average_model is not None:
            callback._average_model.module.load_state_dict(module.state_dict())


def mark_default_step(optimizer: Optimizer, plan: Plan) -> None:
    """Note in the optimiser, and so in its checkpoints, what its step was picked for."""
    for group in optimizer.param_groups:
        group[_PICKED] = (plan.batch, plan.lr)


def may_have_been_tuned(trainer: Trainer) -> bool:
    """Lightning's finders change the batch size or the step after the optimiser is made."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return any(isinstance(each, BatchSizeFinder | LearningRateFinder) for each in callbacks)


def follow(trainer: Trainer, plan: Plan, asked: Plan) -> Plan:
    """Bring an optimiser that was restored or tuned into line with the plan, and return that.

    A default step stays as it was first picked, unless the batch size has changed since.
    """
    groups, configs = trainer.optimizers[0].param_groups, trainer.lr_scheduler_configs
    is_default = trainer.lightning_module.hparams["lr"] is None
    if is_default and plan.lr and (picked := groups[0].get(_PICKED)):
        batch, lr = picked
        plan = replace(plan, lr=lr) if batch == plan.batch else plan
        for group, key in product(groups, ("lr", "initial_lr")):
            if key in group:
                group[key] *= plan.lr / lr
        mark_default_step(trainer.optimizers[0], plan)
        for config in configs if batch != plan.batch and "initial_lr" in groups[0] else ():
            config.scheduler.base_lrs = [group["initial_lr"] for group in groups]
    if plan.schedule and not asked.schedule:
        _continue_decay(trainer, plan)
    elif not plan.schedule and may_have_been_tuned(trainer):
        configs.clear()  # the decay belonged to the step that was picked first
    return plan


def _continue_decay(trainer: Trainer, plan: Plan) -> None:
    """Put the automatic decay where it would be, had this Trainer run from the start.

    A checkpoint of a shorter fit holds a decay that has already reached zero.
    """
    for config in trainer.lr_scheduler_configs:
        done = trainer.global_step if config.interval == "step" else trainer.current_epoch
        if done and isinstance(decay := config.scheduler, PolynomialLR):
            decay.total_iters, decay.last_epoch = plan.schedule_options["total_iters"], done
            for group, lr in zip(
                decay.optimizer.param_groups, decay._get_closed_form_lr(), strict=True
            ):
                group["lr"] = lr
