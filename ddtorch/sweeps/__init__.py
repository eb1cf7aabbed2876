"""From settings to points, from points to jobs that share work, and from jobs to rows."""

from __future__ import annotations

import itertools
import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from ddtorch.data import as_data
from ddtorch.experiment import Experiment
from ddtorch.lazy import pd, torch
from ddtorch.settings import Settings, require
from ddtorch.sweeps.grid import GROUPS, expand
from ddtorch.sweeps.run import Sweep


def _flattened(values: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys, with each model, data set and solver replaced by its class and its fields."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, Settings):
            flat[key] = type(value)
            changed = (f for f in fields(value) if getattr(value, f.name) is not f.default)
            flat |= {f"{key}.{f.name}": getattr(value, f.name) for f in changed}
        elif value is not None or key not in GROUPS:
            flat[key] = value
    return flat


def _is_swept(value: Any) -> bool:
    """Text, a mapping and a torch Dataset are each one value, though they can be iterated."""
    is_dataset = "torch" in sys.modules and isinstance(value, torch.utils.data.Dataset)
    return isinstance(value, Iterable) and not (is_dataset or isinstance(value, str | Mapping))


def sweep(experiment: Experiment | None = None, **axes: Any) -> pd.DataFrame:
    """Run every combination of `axes`, and return one row for each point and trial.

    A *point* is one combination of settings, and a *trial* is one repetition of it with fresh
    random draws. A key is a field of `Experiment`, or a nested one with `__` for the dot, such as
    `data__n` or `trainer__max_epochs`. Its value is one setting, an iterable of them, or
    "log:10:1000:5". `data` may also be a torch Dataset or a LightningDataModule. Files are written
    only if `out` is set.

    >>> from ddtorch.solvers import Exact
    >>> rows = sweep(Experiment(solver=Exact(), trials=2), width=[10, 20], data__n=[30, 40])
    >>> len(rows)
    8
    """
    experiment = Experiment() if experiment is None else experiment
    require(
        isinstance(experiment, Experiment), "The first argument of sweep must be an Experiment."
    )
    fixed = {f.name: getattr(experiment, f.name) for f in fields(experiment)}
    swept = {}
    for name, value in axes.items():
        if _is_swept(value):
            swept[name.replace("__", ".")] = value if isinstance(value, range) else list(value)
        else:
            fixed[name.replace("__", ".")] = value
    choices = {group: swept.pop(group) for group in GROUPS if group in swept}
    for group, options in choices.items():
        require(len(options), f"The sweep over {group} is empty.")
    choices["data"] = [
        each if each is None or isinstance(each, type) else as_data(each)
        for each in choices.get("data", [fixed["data"]])
    ]
    variants = [
        _flattened(fixed | dict(zip(choices, chosen, strict=True)))
        for chosen in itertools.product(*choices.values())
    ]
    results = Sweep(*expand(variants, swept)).run()
    if "reason" in results:
        failed = results[results["status"] == "failed"]
        warnings.warn(f"{len(failed)} rows failed: {failed['reason'].iloc[0]}", stacklevel=2)
    return results
