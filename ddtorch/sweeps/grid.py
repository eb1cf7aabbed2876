"""Expanding dotted settings and swept values into checked points.

A *variant* is one choice of model, data set and solver classes. An *axis* is one key with the
values that it takes. A variant's points are all the combinations of its axes.
"""

from __future__ import annotations

import difflib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ddtorch.data import Arrays, Data
from ddtorch.data.factory import DataFactory
from ddtorch.errors import InputError
from ddtorch.experiment import Experiment, Point, linked, resolved
from ddtorch.models import Linear, Model
from ddtorch.plot_settings import Plot
from ddtorch.settings import Options, Settings, imported, require, schema
from ddtorch.solvers import Solver
from ddtorch.sweeps.spacing import MAX_POINTS, auto_widths, is_auto_width, spelled_out

GROUPS: dict[str, type[Settings]] = {"model": Model, "data": Data, "solver": Solver, "plot": Plot}
MAX_ROWS = 20_000_000
_ONE_FOR_THE_SWEEP = ("out", "trials", "plot")


@dataclass(frozen=True)
class Linked:
    """A value that follows other keys, as `data.n=${width}` does.

    `resolve` is given one point's dotted keys and values, and returns this key's value there.
    """

    resolve: Callable[[Mapping[str, Any]], Any]


def _with_entry(mapping: Any, path: Sequence[str], value: Any, key: str) -> Any:
    """A copy of nested mappings, with `value` at `path`."""
    if not path:
        return value
    require(isinstance(mapping, Mapping | None), f"{key} is not an entry of a mapping.")
    entries = dict(mapping or {})
    return entries | {path[0]: _with_entry(entries.get(path[0]), path[1:], value, key)}


class _Variant:
    """One choice of model, data set and solver classes, and the keys that it has."""

    def __init__(self, fixed: Mapping[str, Any], keys: Iterable[str], *, lenient: bool) -> None:
        self.fixed = {key: value for key, value in fixed.items() if key not in GROUPS}
        model = fixed.get("model", Linear)
        self._check_class("model", model)
        default_solver = imported(model.default_solver, "solver")
        data = fixed.get("data", model.default_data)
        is_settings = isinstance(data, type) and issubclass(data, Settings)
        self.factory = DataFactory(data) if callable(data) and not is_settings else None
        self.classes = {
            "model": model,
            "data": Arrays if self.factory else data,
            "solver": fixed.get("solver", default_solver),
            "plot": Plot,
        }
        for group, kind in self.classes.items():
            self._check_class(group, kind)
        self._made: dict[Any, Settings] = {}
        self._followed: dict[str, Any] = {}
        self.links = {key: link for key, link in self.fixed.items() if isinstance(link, Linked)}
        if lenient and not self.classes["solver"]().fits(model()):
            self.classes["solver"] = default_solver
        self.types = {
            key: kinds for key, (_, kinds, _) in schema(Experiment).items() if key not in GROUPS
        }
        for group, kind in self.classes.items():
            self.types |= {f"{group}.{name}": kinds for name, (_, kinds, _) in schema(kind).items()}
        if self.factory:
            given = {key.split(".")[1] for key in keys if key.startswith("data.")}
            self.types |= {f"data.{name}": () for name in self.factory.keys(given)}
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

    def field_of(self, key: str) -> str | None:
        """The field that a key sets: itself, or a mapping that holds it, as `trainer` holds
        `trainer.precision`. None if this variant has no such key."""
        if key in self.types:
            return key
        owners = (name for name, kinds in self.types.items() if Options in kinds)
        return next((name for name in owners if key.startswith(f"{name}.")), None)

    def _fields(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The values by field name, with entries such as `trainer.precision` in their mappings."""
        whole = {key: value for key, value in values.items() if key in self.types}
        for key in values if len(whole) < len(values) else ():
            if key not in self.types and (name := self.field_of(key)):
                path = key.removeprefix(f"{name}.").split(".")
                whole[name] = _with_entry(whole.get(name), path, values[key], key)
        return {key.rpartition(".")[2]: value for key, value in whole.items()}

    def _follow(self, key: str, values: Mapping[str, Any]) -> Any:
        value = self.links[key].resolve(values)
        return self._followed.setdefault(repr(value), value)  # equal values share one address

    def point(self, values: Mapping[str, Any], unused: set[str]) -> Point:
        """The point at one combination. `unused` keys are there only for links to follow."""
        if self.links:
            values = {**values, **{key: self._follow(key, values) for key in self.links}}
            values = {key: value for key, value in values.items() if key not in unused}
        top: dict[str, Any] = {}
        by_group: dict[str, dict[str, Any]] = {group: {} for group in GROUPS}
        for key, value in values.items():
            by_group.get(key.partition(".")[0], top)[key] = value
        top = self._fields(top)
        for group, options in by_group.items():
            # Values outlive the sweep, so their addresses identify them, hashable or not.
            known = (group, *map(id, options.values()))
            if known not in self._made:
                make = (group == "data" and self.factory) or self.classes[group]
                self._made[known] = make(**self._fields(options))
            top[group] = self._made[known]
        return resolved(top)

    def axes(
        self, swept: Mapping[str, Sequence[Any]], unused: set[str]
    ) -> dict[str, Sequence[Any]]:
        axes = {key: (value,) for key, value in self.fixed.items()} | dict(swept)
        return {
            key: spelled_out(key, values, self.types.get(key))
            for key, values in axes.items()
            if self.links or key not in unused
        }

    def points(self, axes: Mapping[str, Sequence[Any]], unused: set[str]) -> Iterator[Point]:
        for combination in itertools.product(*axes.values()):
            values = dict(zip(axes, combination, strict=True))
            if not is_auto_width(values.get("width")):
                yield self.point(values, unused)
                continue
            plainest = values | {"width": 1, "partitions": 1, "pool": None}
            smallest = self.point(plainest, unused | self.links.keys() & {"partitions", "pool"})
            for width in auto_widths(smallest):
                point = self.point(values | {"width": width}, unused)
                require(
                    "data.n" not in self.links or point.n == smallest.n,
                    "width=auto is spaced around data.n, so data.n cannot follow it. List widths.",
                )
                yield point


def _refuse_unknown(key: str, variants: Sequence[_Variant]) -> None:
    known = sorted({name for variant in variants for name in variant.types})
    group, dot, name = key.partition(".")
    near = difflib.get_close_matches(key, known, 1, 0.75) or [
        k for k in known if k.endswith(f".{name or key}")
    ]
    if group in ("callbacks", "logger"):
        near = [f"trainer.{key}"]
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
    Where there are several, a key applies to those that have it. A value may be `Linked`.
    """
    for key, values in swept.items():
        require(len(values), f"The sweep over {key} is empty. A range stops before its end.")
        require(key.partition(".")[0] not in _ONE_FOR_THE_SWEEP, f"{key} cannot be swept.")
    several_models = len({each.get("model") for each in fixed}) > 1
    keys = dict.fromkeys([*swept, *(key for each in fixed for key in each if key not in GROUPS)])
    variants = [_Variant(each, keys, lenient=several_models) for each in fixed]
    for key in keys:
        if not any(variant.field_of(key) for variant in variants):
            _refuse_unknown(key, variants)
    lacked_by_all = set.intersection(*(variant.lacks for variant in variants))
    unused = {
        variant: {key for key in keys if not variant.field_of(key)} | variant.lacks - lacked_by_all
        for variant in variants
    }
    grids = [variant.axes(swept, unused[variant]) for variant in variants]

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
        for point in variant.points(axes, unused[variant]):
            rows = count * point.trials
            require(
                rows <= MAX_ROWS,
                f"This sweep has {rows:,} rows, and the limit is {MAX_ROWS:,}. Lower trials.",
            )
            own.append(point)
        points |= {point.id: point for point in linked(own)}
    for key in _ONE_FOR_THE_SWEEP:
        require(
            len({getattr(point, key) for point in points.values()}) == 1,
            f"{key} follows a swept key, and a sweep has only one {key}.",
        )
    return list(points.values()), [
        *dict.fromkeys(
            key for axes in grids for key, values in axes.items() if key in swept or len(values) > 1
        )
    ]
