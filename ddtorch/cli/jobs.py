"""From composed Hydra configs to a sweep."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf

from ddtorch.settings import imported, require
from ddtorch.sweeps.grid import GROUPS, expand
from ddtorch.sweeps.run import Executor, Sweep, serial

failures: list[int] = []  # failed rows of each sweep; Hydra drops what a task returns


def _flattened(config: DictConfig) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key in map(str, config):
        if key == "hydra":
            continue
        value: Any = config[key]
        value = OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        if key not in GROUPS:
            # A mistyped group, such as modle.x=1, is reported by its whole name.
            flat |= (
                {f"{key}.{name}": item for name, item in value.items()}
                if isinstance(value, dict)
                else {key: value}
            )
            continue
        require(isinstance(value, dict), f"{key}={value} is not valid. See --help.")
        for name, item in value.items():
            flat[key if name == "_target_" else f"{key}.{name}"] = (
                imported(item, f"{key}._target_") if name == "_target_" else item
            )
    return flat


def run(
    configs: Sequence[DictConfig], swept: Mapping[str, Sequence[Any]], execute: Executor = serial
) -> None:
    results = Sweep(*expand([_flattened(config) for config in configs], swept), say=print).run(
        execute
    )
    if failed := int((results["status"] == "failed").sum()):
        failures.append(failed)
