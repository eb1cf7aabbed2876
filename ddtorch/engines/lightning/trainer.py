"""From the `trainer.*` keys to a Lightning Trainer, and one quiet fit under it."""

from __future__ import annotations

import copy
import logging
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from lightning import Callback, Trainer
from lightning.pytorch import callbacks as stock
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from ddtorch.data.module import DataModule
from ddtorch.engines.base import checked
from ddtorch.engines.checkpoints import Checkpoint
from ddtorch.engines.lightning import callbacks as hooks
from ddtorch.engines.lightning.observer import Observer
from ddtorch.engines.modules import Dropout, generators_kept
from ddtorch.engines.workspace import Workspace
from ddtorch.errors import InputError
from ddtorch.experiment import Point
from ddtorch.ids import trainer_keys
from ddtorch.lazy import torch
from ddtorch.models.base import TrainedModel
from ddtorch.nn import Net
from ddtorch.scores.columns import SCORES
from ddtorch.settings import imported, require

_QUIET = {
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
}


class Ending(NamedTuple):
    was_cut_short: bool  # by a callback or a limit of the user's
    step_size: float  # at the start


def _made(value: Any, key: str) -> Any:
    """Mappings with a `_target_` become new objects, so that no fit inherits another's state."""
    if isinstance(value, list | tuple):
        return [_made(item, key) for item in value]
    if not isinstance(value, Mapping):
        return value
    made = {name: _made(item, key) for name, item in value.items() if name != "_target_"}
    return imported(value["_target_"], f"{key}._target_")(**made) if "_target_" in value else made


def _listed(value: Any) -> list[Any]:
    """One object, a list of them, or a mapping of names to them. Null entries are switched off."""
    items = value.values() if isinstance(value, dict) else value
    return [item for item in (items if isinstance(value, dict | list) else [value]) if item]


def _fresh(callback: Callback) -> Callback:
    """Each fit gets its own copy, or what a callback keeps of one fit would act on the next."""
    try:
        return copy.deepcopy(callback)
    except (TypeError, RuntimeError, copy.Error) as error:
        raise InputError(
            f"{type(callback).__name__} cannot be copied for each fit: {error}. "
            "Have it open or make that in its setup hook."
        ) from error


def _name_files(callbacks: list[Callback], work: Workspace, label: str) -> None:
    """Unless the user has named them, saved files tell which point and trial they are of."""
    member = f"member={work.draws.member}" * (work.lead.ensemble > 1)
    name = "-".join(filter(None, (work.lead.id, f"trial={work.trials[0]}", member, label)))
    for each in callbacks:
        if isinstance(each, stock.ModelCheckpoint) and each.filename is None:
            each.filename, each.CHECKPOINT_NAME_LAST = f"{name}-{{epoch}}", f"{name}-last"
            each._enable_version_counter = False


def _options(point: Point, device: str) -> dict[str, Any]:
    """The Trainer's arguments: the user's, over defaults that print and write nothing."""
    given = {key: _made(value, f"trainer.{key}") for key, value in (point.trainer or {}).items()}
    callbacks = _listed(given.get("callbacks"))
    for each in callbacks:
        require(isinstance(each, Callback), f"trainer.callbacks holds {each!r:.60}, no Callback.")
    callbacks = list(map(_fresh, callbacks))
    if given.get("enable_checkpointing") and not any(
        isinstance(each, stock.Checkpoint) for each in callbacks
    ):
        callbacks.append(stock.ModelCheckpoint())
    if isinstance(given.get("logger"), dict | list):
        given["logger"] = _listed(given["logger"]) or False
    on_gpu = device == "cuda" and "accelerator" not in given
    defaults = {
        "accelerator": device,
        "devices": [torch.cuda.current_device()] if on_gpu else 1,
        "default_root_dir": Path(point.out or ".").expanduser(),
        "limit_val_batches": None if trainer_keys.validates(point.trainer or {}) else 0,
        "enable_progress_bar": any(isinstance(each, stock.ProgressBar) for each in callbacks),
        "enable_model_summary": any(isinstance(each, stock.ModelSummary) for each in callbacks),
    }
    # A cluster's variables describe the sweep's job, and not this Trainer's processes.
    plugins = [*_listed(given.get("plugins")), LightningEnvironment()]
    return _QUIET | defaults | given | {"callbacks": callbacks, "plugins": plugins}


def _trainer(options: dict[str, Any]) -> Trainer:
    saves = any(isinstance(each, stock.Checkpoint) for each in options["callbacks"])
    return Trainer(**{**options, "enable_checkpointing": saves})


@contextmanager
def _quiet() -> Iterator[None]:
    """Every Trainer prints banners, and advice about DataLoaders that a sweep does not have."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _processes(options: dict[str, Any]) -> int:
    if options["devices"] == 1 and "strategy" not in options:
        return 1
    return _trainer(options | {"strategy": "auto", "callbacks": []}).world_size


def check_trainer(point: Point) -> None:
    """Refuse options that no Trainer would take."""
    if not point.trainer:
        return
    require(
        point.trainer.get("strategy", "auto") in ("auto", "ddp", "ddp_spawn")
        and point.trainer.get("num_nodes", 1) == 1,
        "A sweep's Trainer runs on one machine, with trainer.strategy=auto or ddp. For others, "
        "give the objects of ddtorch.build to a Trainer of your own.",
    )
    try:
        with _quiet():
            options = _options(point, "cpu")
            if point.device != "cpu" and "accelerator" not in point.trainer:
                options["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
            if point.needs_gpu and not torch.cuda.is_available():
                options |= {"accelerator": "cpu", "devices": 1}  # the job may run elsewhere
            processes = _trainer(options | {"strategy": "auto"}).world_size
    except InputError:
        raise
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer keys: {error}") from error
    require(
        processes == 1
        or options.get("sync_batchnorm")
        or not checked(point.model, TrainedModel).normalises_batches(point),
        f"In {processes} processes, batch normalisation would see only a share of each batch. "
        "Remove trainer.devices, or on GPUs set trainer.sync_batchnorm=true.",
    )
    require(
        processes == 1 or not point.solver.keeps_best,
        "solver.keep=best needs a training curve, and so one process. Remove trainer.devices.",
    )
    classes = point.source.has_classes
    known = {None, *(name for name in SCORES if classes or not name.endswith("_error"))}
    for each in options["callbacks"]:
        is_stock = type(each) in (stock.EarlyStopping, stock.ModelCheckpoint)
        is_alone = all(
            type(other).__module__.startswith("lightning") for other in options["callbacks"]
        )
        require(
            not (is_stock and is_alone) or each.monitor in known,
            f"{type(each).__name__} monitors {getattr(each, 'monitor', '')}, which is not logged. "
            "Name a score, such as train_loss or val_loss.",
        )


def fit(
    work: Workspace,
    module: Net,
    data: DataModule,
    epochs: int,
    observer: Observer,
    checkpoint: Checkpoint,
    label: str = "",
) -> Ending:
    """Train in place, for up to `epochs`. `label` tells this fit from the row's other ones.

    In several processes there is no training curve, no end on convergence and no checkpoint.
    """
    with _quiet(), generators_kept(work.draws.device), ExitStack() as stack:
        options = _options(work.lead, work.draws.device)
        options.setdefault("max_epochs", epochs)
        callbacks, path = options["callbacks"], None
        _name_files(callbacks, work, label)
        monitored = {getattr(each, "monitor", None) or "train_" for each in callbacks}
        observer.every_epoch = any(not name.startswith(("train_", "val_")) for name in monitored)
        if not str(options.get("precision", "64")).startswith("64"):
            module.float()  # Lightning leaves float64 weights alone, even under autocast
        if _processes(options) > 1:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            options["strategy"] = hooks.LocalDDP(scratch / "meeting")
        else:
            options["strategy"] = "auto"
            callbacks.append(observer)
            if checkpoint.path and len(options["plugins"]) == 1:
                files = hooks.CheckpointFiles(checkpoint)
                callbacks.append(hooks.Resuming(files))
                options["plugins"].append(files)
                path = files.saved and files.path
                stack.enter_context(checkpoint.holding_signals())
            callbacks.append(stack.enter_context(hooks.Signals()))
        callbacks.append(hooks.Epochs(Dropout(work.draws)))
        trainer = _trainer(options)
        trainer.fit(module, datamodule=data, ckpt_path=path or None)
    ending = trainer.callback_metrics
    was_cut_short = int(ending.get("epochs", epochs)) < epochs and not observer.has_finished
    return Ending(was_cut_short, float(ending.get("step_size", torch.nan)))
