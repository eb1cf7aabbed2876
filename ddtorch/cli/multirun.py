"""A multirun that composes once for each choice of config groups, not once for each point."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import FloatRange, Override, QuotedString, RangeSweep
from hydra.types import HydraContext
from omegaconf import DictConfig

from ddtorch.cli import jobs
from ddtorch.cli.launch import executor
from ddtorch.settings import require
from ddtorch.sweeps.spacing import MAX_POINTS


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value


def _values(override: Override) -> Sequence[Any]:
    key, sweep = override.key_or_group, override.value()
    if not override.is_sweep_override():
        return [sweep]
    require(
        override.is_discrete_sweep(),
        f"{key} must be swept over a list, a range or log:…, not an interval.",
    )
    if isinstance(sweep, RangeSweep):
        require(sweep.step, f"The range of {key} has a step of 0.")
        count = (sweep.stop - sweep.start) / sweep.step  # type: ignore[operator]
        require(
            count <= MAX_POINTS,
            f"The sweep over {key} has {count:,.0f} points, and the limit is {MAX_POINTS:,}. "
            f"Sweep fewer values of {key}.",
        )
        values = sweep.range()
        return list(values) if isinstance(values, FloatRange) else values
    return [_plain(value) for value in override.sweep_iterator()]


def multirun(
    context: HydraContext, config: DictConfig, arguments: Sequence[str], most_jobs: int | None
) -> None:
    """`arguments` are the config's own sweep parameters and then the command line's."""
    loader = context.config_loader
    parsed = OverridesParser.create(config_loader=loader).parse_overrides(list(arguments))
    typed = set(config.hydra.overrides.task)
    fixed, groups, swept = [], {}, {}
    for override in {each.key_or_group: each for each in parsed}.values():
        key, line = override.key_or_group, override.input_line or ""
        if line in typed and not override.is_sweep_override():
            fixed.append(line)
        elif loader.get_group_options(key) or "._target_" in key or key.count(".") > 1:
            require(key != "experiment", "Run one experiment at a time.")
            options = (
                override.sweep_string_iterator()
                if override.is_sweep_override()
                else [line.partition("=")[2]]
            )
            prefix = override.get_key_element() if line in typed or "." not in key else f"++{key}"
            groups[key] = [f"{prefix}={option}" for option in options]
        else:
            swept[key] = _values(override)
    configs = (
        [
            loader.load_sweep_config(config, [*fixed, *chosen])
            for chosen in itertools.product(*groups.values())
        ]
        if groups
        else [config]
    )
    jobs.run(configs, swept, executor(context, config, most_jobs))
