"""Where Hydra 1.3 must act differently for ddtorch, and has no option for it.

Each change lasts only while one command runs.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from typing import Any

from hydra._internal.grammar import grammar_functions
from hydra.core.override_parser.types import ChoiceSweep, FloatRange, RangeSweep
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig, OmegaConf

from ddtorch.cli.arguments import for_sweeper
from ddtorch.cli.patching import replaced
from ddtorch.cli.private_ray import prepare_ray
from ddtorch.settings import require
from ddtorch.sweeps.spacing import MAX_POINTS

_hydras_sort, _hydras_sweeper = grammar_functions._sort_sweep, Plugins.instantiate_sweeper


def range_values(sweep: RangeSweep, key: str = "a key") -> Sequence[Any]:
    """The values of `range(start, stop, step)`, which stop before `stop` as it was typed.

    Hydra counts in binary, where range(0, 0.9, 0.3) gets a fourth value, 0.8999999999999999.
    """
    ends: Any = sweep.start, sweep.stop, sweep.step
    require(sweep.step, f"The range of {key} has a step of 0.")
    require(all(map(math.isfinite, ends)), f"The range of {key} must be finite.")
    start, stop, step = (Fraction(str(number)) for number in ends)
    count = max(0, math.ceil((stop - start) / step))
    require(
        count <= MAX_POINTS,
        f"The sweep over {key} has {count:,} points, and the limit is {MAX_POINTS:,}. "
        f"Sweep fewer values of {key}.",
    )
    if all(isinstance(number, int) for number in ends):
        return range(*ends)
    return list(itertools.islice(FloatRange(*ends), count))


def _sorted(sweep: ChoiceSweep | RangeSweep, reverse: bool) -> ChoiceSweep | RangeSweep:
    """Hydra turns a range round by its ends, so sort(range(70, 5, -30)) gives 35, 65 and 95."""
    if isinstance(sweep, RangeSweep):
        sweep = ChoiceSweep(list=list(range_values(sweep)), tags=sweep.tags)
    return _hydras_sort(sweep, reverse)


def _sweeper(self: Plugins, *, config: DictConfig, **others: Any) -> Any:
    """Give any sweeper the overrides and the private Ray that ddtorch's own would have."""
    options, launcher = config.hydra.sweeper, config.hydra.launcher
    batching = options._target_.endswith(".BatchingSweeper")
    if options.get("params"):
        raw: Any = OmegaConf.to_container(options.params)
        params = {}
        for key, text in for_sweeper(raw, batching=batching).items():
            if re.search(
                r"\$\{[\w.]+\}", text
            ):  # here it would be resolved once, not at each point
                config.hydra.overrides.task.insert(0, f"{key}={text}")
            else:
                params[key] = text
        options.params = params
    if not batching and launcher._target_.endswith(".RayLauncher"):
        prepare_ray(launcher)
    return _hydras_sweeper(self, config=config, **others)


def _quiet_result(job: JobReturn) -> Any:
    """Raise a job's error without first printing every override."""
    if job.status != JobStatus.COMPLETED:
        raise job._return_value
    return job._return_value


@contextmanager
def mended_hydra() -> Iterator[None]:
    with ExitStack() as stack:
        for owner, name, substitute in (
            (RangeSweep, "range", range_values),
            (grammar_functions, "_sort_sweep", _sorted),
            (Plugins, "instantiate_sweeper", _sweeper),
            (JobReturn, "return_value", vars(JobReturn)["return_value"].getter(_quiet_result)),
        ):
            stack.enter_context(replaced(owner, name, substitute))
        yield
