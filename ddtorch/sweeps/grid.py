"""Expanding dotted settings and swept values into checked points."""

from __future__ import annotations

import difflib
import itertools
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ddtorch.data import Data
from ddtorch.errors import InputError
from ddtorch.experiment import Experiment, Plot, Point, resolved
from ddtorch.models import Linear, Model
from ddtorch.settings import Settings, imported, require, schema
from ddtorch.solvers import Solver
from ddtorch.sweeps.processes import launched_ranks

GROUPS: dict[str, type[Settings]] = {"model": Model, "data": Data, "solver": Solver, "plot": Plot}
MAX_POINTS = 1_000_000
MAX_ROWS = 20_000_000
_AROUND_THRESHOLD = (
    0.01,
    0.02,
    0.05,
    0.1,
    0.2,
    0.3,
    0.5,
    0.7,
    0.85,
    0.95,
    1,
    1.05,
    1.2,
    1.5,
    2,
    3,
    5,
    10,
)
_AUTO_ENTRIES = 10**8  # width=auto keeps samples × parameters under this


def log_spaced(key: str, text: str, *, whole: bool) -> list[Any]:
    """The values of `log:first:last:count`; rounded, without repeats, for a whole-number key."""
    try:
        first, last, count = map(float, text.split(":")[1:])
    except ValueError:
        first = last = count = 0
    require(
        min(first, last) > 0
        and max(first, last) < math.inf
        and 1 <= count <= MAX_POINTS
        and count % 1 == 0,
        f"{key}={text} must read log:FIRST:LAST:COUNT, "
        f"with ends above 0 and a whole count up to {MAX_POINTS:,}.",
    )
    values = np.geomspace(first, last, int(count)).tolist()
    return list(
        dict.fromkeys(round(value) if whole else float(f"{value:.12g}") for value in values)
    )


def is_log_sweep(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("log:")


def _auto_widths(point: Point) -> list[int]:
    """About eighteen widths from far below the threshold to far past it, densest at it."""
    model, widest = point.model, point.model.widest(point.data)

    def reaching(params: float) -> int:
        widths = range(1, (widest or int(params) + 1) + 1)
        return widths[
            min(
                len(widths) - 1,
                bisect_left(widths, params, key=lambda w: replace(point, width=w).params),
            )
        ]

    limit = replace(point, width=widest).params if widest else max(_AUTO_ENTRIES // point.n, 100)
    threshold = min(model.threshold(point) or point.n, limit)
    return sorted({reaching(min(share * threshold, limit)) for share in _AROUND_THRESHOLD})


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
                    self.point(values | {"width": width}) for width in _auto_widths(smallest)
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
