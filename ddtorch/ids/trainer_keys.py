"""Which of the `trainer.*` keys can change a fit, and which only watch it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_DISPLAYS = ("log_every_n_steps", "default_root_dir", "enable_progress_bar", "enable_model_summary")
_RECORDERS = ("logger", "profiler", "enable_checkpointing")  # they leave files
_VALIDATION_LOOP = ("limit_val_batches", "val_check_interval", "check_val_every_n_epoch")
# Lightning's own. A subclass, or any callback of the user's, may do anything.
_WATCHING_CALLBACKS = (
    *("ModelCheckpoint", "OnExceptionCheckpoint", "LearningRateMonitor", "DeviceStatsMonitor"),
    *(
        "ThroughputMonitor",
        "TQDMProgressBar",
        "RichProgressBar",
        "ModelSummary",
        "RichModelSummary",
    ),
)


def _only_watches(callback: Any) -> bool:
    kind = callback.get("_target_") if isinstance(callback, Mapping) else type(callback)
    path = f"{kind.__module__}.{kind.__name__}" if isinstance(kind, type) else str(kind)
    return path.startswith("lightning.") and path.rpartition(".")[2] in _WATCHING_CALLBACKS


def _callbacks(given: Any, *, watching: bool) -> Any:
    """Those of one kind, in the form that they were given in: by name, as a list, or alone."""

    def is_kept(callback: Any) -> bool:
        return bool(callback) and _only_watches(callback) == watching

    if isinstance(given, Mapping) and "_target_" not in given:
        return {name: each for name, each in given.items() if is_kept(each)}
    if isinstance(given, list | tuple):
        return [each for each in given if is_kept(each)]
    return given if is_kept(given) else None


def validates(trainer: Mapping[str, Any]) -> bool:
    """Whether a callback monitors a `val_…` score, or a key sets up the validation loop.

    >>> validates({"callbacks": {"stop": {"_target_": "…", "monitor": "val_loss"}}})
    True
    """
    given = trainer.get("callbacks")
    if isinstance(given, Mapping) and "_target_" not in given:
        given = list(given.values())
    monitors = (
        each.get("monitor") if isinstance(each, Mapping) else getattr(each, "monitor", None)
        for each in (given if isinstance(given, list | tuple) else [given])
    )
    return any(str(name).startswith("val_") for name in monitors) or any(
        trainer.get(key) for key in _VALIDATION_LOOP
    )


def acting(trainer: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that can change a number, and so belong in a point's id.

    >>> acting({"logger": True, "max_epochs": 3, "callbacks": []})
    {'max_epochs': 3}
    """
    keys = {key: value for key, value in trainer.items() if key not in (*_DISPLAYS, *_RECORDERS)}
    if callbacks := _callbacks(keys.pop("callbacks", None), watching=False):
        keys["callbacks"] = callbacks
    return keys


def recording(trainer: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that change no number, but leave something that the user has asked for."""
    keys = {key: trainer.get(key) for key in _RECORDERS}
    keys["callbacks"] = _callbacks(trainer.get("callbacks"), watching=True)
    return {key: value for key, value in keys.items() if value}
