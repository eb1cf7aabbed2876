"""A multirun that composes once for each choice of config groups, not once for each point."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, RangeSweep
from hydra.core.utils import env_override
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from ddtorch.cli.callbacks import with_job_callbacks
from ddtorch.cli.configs import hydras_folder_is_out, typed_overrides
from ddtorch.cli.launchers import launcher_for
from ddtorch.cli.mends import range_values
from ddtorch.cli.task import Command
from ddtorch.settings import require


def _values(override: Override) -> Sequence[Any]:
    key, value = override.key_or_group, override.value()
    if not override.is_sweep_override():
        return [value]
    require(
        override.is_discrete_sweep(),
        f"{key} must be swept over a list, a range or log:…, not an interval.",
    )
    if isinstance(value, RangeSweep):
        return range_values(value, key)
    return list(override.sweep_iterator(Override._convert_value))


def _target(override: Override, context: HydraContext) -> tuple[str, bool]:
    """An override's key, and whether it chooses from the config group of that name, as
    `trainer=ddp` does and `trainer={max_epochs:9}` does not."""
    key = override.key_or_group
    return key, not override.is_force_add() and bool(context.config_loader.get_group_options(key))


def _needs_hydra(override: Override, context: HydraContext) -> bool:
    """Whether Hydra must compose each value, as it does in a single run: a config group or a
    class, an entry deep in a mapping, a mapping to merge, or an interpolation."""
    key, line = override.key_or_group, override.input_line or ""
    return (
        _target(override, context)[1]
        or override.is_delete()
        or key.endswith("._target_")
        or key.count(".") > 1
        or "{" in line
    )


def _lines(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [override.input_line or ""]
    _values(override)  # refuses an interval or an oversize range
    lines = [f"{override.get_key_element()}={text}" for text in override.sweep_string_iterator()]
    require(lines, f"The sweep over {override.key_or_group} is empty.")
    return lines


def multirun(
    context: HydraContext, config: DictConfig, arguments: Sequence[str], most_jobs: int | None
) -> None:
    """`arguments` are the config's own sweep parameters and then the command line's."""
    loader = context.config_loader
    parsed = OverridesParser.create(config_loader=loader).parse_overrides(list(arguments))
    typed = set(typed_overrides(config.hydra))
    fixed, composed, swept = [], [], {}
    for override in {_target(each, context): each for each in parsed}.values():
        line = override.input_line or ""
        if line in typed and not override.is_sweep_override():
            fixed.append(line)
        elif _needs_hydra(override, context):
            require(override.key_or_group != "experiment", "Run one experiment at a time.")
            composed.append(_lines(override))
        else:
            swept[override.key_or_group] = _values(override)
    for key in ("out", "hydra.sweep.dir", "plot.title"):  # fixes ${now:…} for every later config
        OmegaConf.select(config, key, throw_on_resolution_failure=False)
    choices = itertools.product(*composed)
    configs = (
        [loader.load_sweep_config(config, [*fixed, *chosen]) for chosen in choices]
        if composed or any("${" in line for line in fixed)
        else [config]
    )
    if hydras_folder_is_out(config, config.hydra):
        for each in configs:
            each.out = config.hydra.sweep.dir
    launcher = launcher_for(context, config, fixed, most_jobs)
    with env_override(config.hydra.job.env_set):
        command = Command.of(configs, swept, config.hydra)
        if launcher:  # its workers call the job callbacks themselves
            command.run(launcher.execute, remote=launcher.is_remote)
        else:
            with_job_callbacks(context, configs[0], command, command.run)
