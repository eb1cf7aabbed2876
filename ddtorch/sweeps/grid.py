"""Expanding dotted settings and swept values into checked points."""

from __future__ import annotations

import difflib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ddtorch.data import Data
from ddtorch.errors import InputError
from ddtorch.experiment import Experiment, Point, resolved
from ddtorch.models import Linear, Model
from ddtorch.plot_settings import Plot
from ddtorch.settings import Settings, imported, require, schema
from ddtorch.solvers import Solver
from ddtorch.sweeps.processes import launched_ranks
from ddtorch.sweeps.spacing import MAX_POINTS, auto_widths, is_log_sweep, log_spaced

GROUPS: dict[str, type[Settings]] = {"model": Model, "data": Data, "solver": Solver, "plot": Plot}
MAX_ROWS = 20_000_000


class _Variant:
    """One choice of model, data set and solver classes, and the keys that it has."""

    def __init__(self, fixed: Mapping[str, Any], *, lenient: bool) -> None:
        self.fixed = {key: value for key, value in fixed.items() if key not in GROUPS}
        model = fixed.get("model", Linear)
        self._check_class("model", model)
        default_solver = imported(model.default_solver, "solver")
        self.classes = {
            "model": model,
            "data": fixed.get("data", model.default_data),
            "solver": fixed.get("solver", default_solver),
            "plot": Plot,
        }
        for group, kind in self.classes.items():
            self._check_class(group, kind)
        self._made: dict[Any, Settings] = {}
        if lenient and not self.classes["solver"]().fits(model()):
            self.classes["solver"] = default_solver
        self.types = {
            key: kinds for key, (_, kinds, _) in schema(Experiment).items() if key not in GROUPS
        }
        for group, kind in self.classes.items():
            self.types |= {f"{group}.{name}": kinds for name, (_, kinds, _) in schema(kind).items()}
        self.lacks = {*model.lacks, *self.classes["solver"].lacks}

    @staticmethod
    def _check_class(group: str, kind: Any) -> None:
        hint = " Give a network's factory as model=mlp model.network._target_=…." * (
            group == "model"
        )
        base = GROUPS[group]
        require(
            isinstance(kind, type) and issubclass(kind, base),
            f"{group} must be a {base.__module__.removesuffix('.base')}.{base.__name__}, "
            f"not {kind!r:.80}.{hint}",
        )

    def point(self, values: Mapping[str, Any]) -> Point:
        top: dict[str, Any] = {}
        nested: dict[str, dict[str, Any]] = {group: {} for group in GROUPS}
        for key, value in values.items():
            group, _, name = key.partition(".")
            (nested[group] if name else top)[name or key] = value
        for group, options in nested.items():
            # Values outlive the sweep, so their addresses identify them, hashable or not.
            known = (group, *map(id, options.values()))
            if known not in self._made:
                self._made[known] = self.classes[group](**options)
            top[group] = self._made[known]
        return resolved(top)

    def axes(
        self, swept: Mapping[str, Sequence[Any]], ignored: set[str]
    ) -> dict[str, Sequence[Any]]:
        axes = {key: (value,) for key, value in self.fixed.items()} | dict(swept)
        axes = {
            key: values for key, values in axes.items() if key in self.types and key not in ignored
        }
        for key, values in axes.items():
            if not isinstance(values, range) and any(map(is_log_sweep, values)):
                whole = float not in self.types[key]
                axes[key] = [
                    v
                    for value in values
                    for v in (
                        log_spaced(key, value, whole=whole) if is_log_sweep(value) else [value]
                    )
                ]
        return {
            key: list(values) if isinstance(values, range) and len(values) <= MAX_POINTS else values
            for key, values in axes.items()
        }

    def points(self, axes: Mapping[str, Sequence[Any]]) -> Iterator[Point]:
        for combination in itertools.product(*axes.values()):
            values = dict(zip(axes, combination, strict=True))
            if isinstance(values.get("width"), str) and values["width"] == "auto":
                smallest = self.point(values | {"width": 1, "partitions": 1, "pool": None})
                yield from (
                    self.point(values | {"width": width}) for width in auto_widths(smallest)
                )
            else:
                yield self.point(values)


def _refuse_unknown(key: str, variants: Sequence[_Variant]) -> None:
    known = sorted({name for variant in variants for name in variant.types})
    group, dot, name = key.partition(".")
    near = difflib.get_close_matches(key, known, 1, 0.75) or [
        k for k in known if k.endswith(f".{name or key}")
    ]
    hint = f"Did you mean {near[0]}?" if near else "See --help."
    if dot and group in GROUPS:
        owners = " or ".join(dict.fromkeys(variant.classes[group].label() for variant in variants))
        own = ", ".join(k.partition(".")[2] for k in known if k.startswith(f"{group}.")) or "none"
        raise InputError(
            f"{group}={owners} has no key {key}. {hint if near else f'Its keys: {own}.'}"
        )
    raise InputError(f"There is no key {key}. {hint}")


def expand(
    fixed: Sequence[Mapping[str, Any]], swept: Mapping[str, Sequence[Any]]
) -> tuple[list[Point], list[str]]:
    """Every distinct point, and the swept keys.

    Each of `fixed` maps dotted keys to values, and "model", "data" and "solver" to classes.
    Where there are several, a key applies to those that have it.
    """
    for key, values in swept.items():
        require(len(values), f"The sweep over {key} is empty. A range stops before its end.")
        require(
            key not in ("out", "trials") and not key.startswith("plot."), f"{key} cannot be swept."
        )
    several_models = len({each.get("model") for each in fixed}) > 1
    if (ranks := launched_ranks()) > 1:
        fixed = [{"solver.processes": ranks, **each} for each in fixed]
    variants = [_Variant(each, lenient=several_models) for each in fixed]
    require(
        ranks == 1 or all("solver.processes" in variant.types for variant in variants),
        "Only solver=cocoa runs under torchrun.",
    )
    for key in {*swept, *(key for variant in variants for key in variant.fixed)}:
        if not any(key in variant.types for variant in variants):
            _refuse_unknown(key, variants)
    lacked_by_all = set.intersection(*(variant.lacks for variant in variants))
    grids = [variant.axes(swept, variant.lacks - lacked_by_all) for variant in variants]

    count = sum(math.prod(map(len, axes.values())) for axes in grids)
    longest = max(
        ((len(values), key) for axes in grids for key, values in axes.items()), default=(0, "")
    )[1]
    require(
        count <= MAX_POINTS,
        f"This sweep has {count:,} points, and the limit is {MAX_POINTS:,}. "
        f"Sweep fewer values of {longest}.",
    )
    points: dict[str, Point] = {}
    for variant, axes in zip(variants, grids, strict=True):
        own = []
        for point in variant.points(axes):
            rows = count * point.trials
            require(
                rows <= MAX_ROWS,
                f"This sweep has {rows:,} rows, and the limit is {MAX_ROWS:,}. Lower trials.",
            )
            own.append(point)
        by_model: dict[Model, list[Point]] = {}
        for point in own:
            by_model.setdefault(point.model, []).append(point)
        points |= {
            point.id: point for model, group in by_model.items() for point in model.link(group)
        }
    return list(points.values()), [
        *dict.fromkeys(
            key for axes in grids for key, values in axes.items() if key in swept or len(values) > 1
        )
    ]
