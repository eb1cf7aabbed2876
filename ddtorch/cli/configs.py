"""From one composed Hydra config to the dotted keys and values that a sweep expands."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Mapping
from functools import cache, partial
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import InterpolationResolutionError

from ddtorch.cli import CONF
from ddtorch.settings import imported, require
from ddtorch.sweeps.grid import GROUPS, Linked
from ddtorch.sweeps.spacing import is_auto_width, is_log_sweep

_NOT_KNOWN_YET = "${differs_by_point:}"  # no such resolver, so whatever refers to it fails
_KEEP_THE_CLAIM = ("experiment", "out", "device", "engine", "checkpoint_seconds", "objective")
_KEEP_THE_TITLE = (*_KEEP_THE_CLAIM, "trials", "seed")


def _raw(config: DictConfig, key: str) -> Any:
    """A key's value as it was written, with its interpolations unresolved."""
    parent, _, name = key.rpartition(".")
    return dict(OmegaConf.select(config, parent).items_ex(resolve=False)).get(name)


def _value(config: DictConfig, key: str) -> Any:
    value = OmegaConf.select(config, key, throw_on_missing=True)
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def _keys(config: DictConfig) -> Iterator[tuple[str, Any]]:
    """Each key down to `group.name`, with its raw value. Deeper mappings stay whole."""
    for key, value in config.items_ex(resolve=False):
        if key == "hydra":
            continue
        if isinstance(value, DictConfig):
            yield from ((f"{key!s}.{name!s}", raw) for name, raw in value.items_ex(resolve=False))
        else:
            require(key not in GROUPS, f"{key!s}={value} is not valid. See --help.")
            yield str(key), value


def flattened(config: DictConfig, swept: Collection[str]) -> dict[str, Any]:
    """The config's dotted keys, with "model", "data" and "solver" set to classes.

    An interpolation that reaches a key of several values, however indirectly, becomes `Linked`, and
    is resolved at each point. Every other one is resolved here, once.
    """
    config, written = copy.deepcopy(config), dict(_keys(config))
    spaced = {
        key: raw
        for key, raw in written.items()
        if is_log_sweep(raw) or (key == "width" and is_auto_width(raw))
    }
    current: dict[str, Any] = dict.fromkeys((*spaced, *swept), _NOT_KNOWN_YET)
    for key in current:
        OmegaConf.update(config, key, _NOT_KNOWN_YET, merge=False, force_add=True)

    def resolve(key: str, point: Mapping[str, Any]) -> Any:
        for name, value in current.items():
            if point[name] is not value:
                OmegaConf.update(config, name, point[name], merge=False, force_add=True)
                current[name] = point[name]
        return _value(config, key)

    flat = dict(spaced)
    for key in (key for key in written if key not in current):
        group, _, name = key.partition(".")
        if group in GROUPS and name == "_target_":
            flat[group] = imported(_value(config, key), key)
            continue
        try:
            flat[key] = _value(config, key)
        except InterpolationResolutionError:  # one that is simply wrong fails again at a point
            flat[key] = Linked(partial(resolve, key))
    return flat


@cache
def _shipped() -> Any:
    return OmegaConf.load(CONF / "config.yaml")


def hydras_folder_is_out(config: DictConfig, hydra: Any) -> bool:
    """Whether the user named a folder in `hydra.run.dir` or `hydra.sweep.dir`, and not in `out`."""
    key = "sweep.dir" if hydra.mode.name == "MULTIRUN" else "run.dir"
    folder = str(_raw(hydra, key))
    return (
        _raw(config, "out") == _raw(_shipped(), "out")
        and folder != _raw(_shipped().hydra, key)
        and "${out}" not in folder
    )


def typed_overrides(hydra: Any, kind: str = "task") -> list[str]:
    """The command line's overrides of the task's keys, or of Hydra's, with `${…}` left as typed."""
    lines: Any = OmegaConf.to_container(hydra.overrides[kind], resolve=False)
    return list(lines)


def outdated_prose(hydra: Any) -> dict[str, None]:
    """A recipe's claim, title and range suit its own settings, so typed ones remove them."""
    recipe = hydra.runtime.choices.get("experiment")
    if not (CONF / "experiment" / f"{recipe}.yaml").is_file():
        return {}
    typed = {line.partition("=")[0].lstrip("+~") for line in typed_overrides(hydra)}
    changed = {key for key in typed if not key.startswith("plot.")}
    kept_by = {
        "plot.claim": _KEEP_THE_CLAIM,
        "plot.title": _KEEP_THE_TITLE,
        "plot.ylim": _KEEP_THE_TITLE,
    }
    changed_panels = {"plot.ylim": None} if "plot.y" in typed and "plot.ylim" not in typed else {}
    return changed_panels | {
        key: None
        for key, harmless in kept_by.items()
        if key not in typed and changed.difference(harmless)
    }
