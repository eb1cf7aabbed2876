"""The base of every frozen settings class: typed fields that check themselves."""

from __future__ import annotations

import hashlib
import json
import math
import os
import pkgutil
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import numpy as np

from ddtorch.errors import InputError


def setting(
    default: Any,
    meaning: str,
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    identity: bool = True,
) -> Any:
    """Declare a key. `identity=False` marks one that cannot change a row's values."""
    limits = {"least": least, "above": above, "most": most}
    return field(default=default, metadata={"help": meaning, "identity": identity, **limits})


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def imported(target: Any, key: str) -> Any:
    """The class or function at a dotted path; one that is already imported is returned as is."""
    try:
        return pkgutil.resolve_name(target) if isinstance(target, str) else target
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{key}={target} cannot be imported: {error}.") from error


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class Options(dict[str, Any]):
    """Keyword arguments for another library's class, hashable so that settings stay so."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(digest(plain(self)))


class Array:
    """A vector or matrix given as nested lists, an array, or a .npy or text file."""

    def __init__(self, source: Any) -> None:
        is_file = isinstance(source, str | os.PathLike)
        if is_file:
            path = Path(source).expanduser()
            if path.suffix.lower() == ".npy":
                values = np.load(path, allow_pickle=False)
            else:
                lines = path.read_text(encoding="utf-8-sig").splitlines()
                values = np.loadtxt(lines, delimiter="," if path.suffix == ".csv" else None)
        else:
            values = source
        self.values = np.array(values, dtype=np.float64, ndmin=1)
        if self.values.ndim > 2 or not self.values.size or not np.isfinite(self.values).all():
            raise ValueError("it is not a finite vector or matrix")
        content = hashlib.sha256(self.values.tobytes()).hexdigest()[:12]
        shape = "x".join(map(str, self.values.shape))
        self.label = f"{Path(source).name if is_file else 'array'}({shape})#{content}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Array) and self.label == other.label

    def __hash__(self) -> int:
        return hash(self.label)

    def __repr__(self) -> str:
        return self.label


def plain(value: Any) -> Any:
    """The JSON form of a setting's value."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Array):
        return value.values.tolist() if value.values.size <= 16 else value.label
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}.{value.__qualname__}"
    return repr(value)


def alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)


_REFUSED = object()
_WORDS = {
    int: "a whole number",
    float: "a finite number",
    bool: "true or false",
    str: "text",
    type(None): "null",
    Array: "a list, matrix or file",
    Options: "a mapping such as {a:1}",
}


def _convert(value: Any, kind: Any) -> Any:
    if kind in (int, float):
        if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
            return _REFUSED
        return kind(value) if kind is float or value == kind(value) else _REFUSED
    if get_origin(kind) is Literal:
        return value if isinstance(value, str) and value in get_args(kind) else _REFUSED
    if get_origin(kind) is tuple:
        if not isinstance(value, tuple | list | range | np.ndarray):
            return _REFUSED
        items = tuple(_convert(item, get_args(kind)[0]) for item in value)
        return _REFUSED if any(item is _REFUSED for item in items) else items
    if isinstance(value, kind):
        return value
    if kind is str and isinstance(value, os.PathLike | int) and not isinstance(value, bool):
        return str(value)
    if kind is Options and isinstance(value, Mapping):
        return Options(value)
    if kind is Options and callable(value):
        return Options(_target_=value)
    if kind is Array and (isinstance(value, str | os.PathLike) or np.ndim(value) > 0):
        return Array(value)
    return _REFUSED


def _describe(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return " or ".join(get_args(kind))
    return "a list" if get_origin(kind) is tuple else _WORDS.get(kind, f"a {kind.__name__}")


def _checked(key: str, value: Any, kinds: tuple[Any, ...], limits: Mapping[str, Any]) -> Any:
    cause = ""
    for kind in kinds:
        try:
            converted = _convert(value, kind)
        except (OSError, ValueError, TypeError, OverflowError) as error:
            cause = f" ({error})"
            continue
        if converted is not _REFUSED:
            break
    else:
        wanted = " or ".join(map(_describe, kinds))
        raise InputError(f"{key}={value!s:.80} must be {wanted}{cause}.")
    least, above, most = limits.get("least"), limits.get("above"), limits.get("most")
    for number in converted if isinstance(converted, tuple) else (converted,):
        if isinstance(number, int | float):
            require(least is None or number >= least, f"{key}={value} must be at least {least}.")
            require(above is None or number > above, f"{key}={value} must be above {above}.")
            require(most is None or number <= most, f"{key}={value} must be at most {most}.")
    return converted


class Key(NamedTuple):
    default: Any
    types: tuple[Any, ...]
    about: Mapping[str, Any]  # what `setting` was given


def _keys(cls: type) -> dict[str, Key]:
    hints = get_type_hints(cls)
    return {f.name: Key(f.default, alternatives(hints[f.name]), f.metadata) for f in fields(cls)}


schema: Callable[[type], dict[str, Key]] = cache(_keys)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Converts and range-checks each field, then calls `validate`."""

    prefix: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for name, (default, kinds, limits) in schema(type(self)).items():
            value = getattr(self, name)
            if value is not default:
                object.__setattr__(self, name, _checked(self.prefix + name, value, kinds, limits))
        self.validate()

    def validate(self) -> None:
        """Refuse values that conflict with each other."""

    @classmethod
    def label(cls) -> str:
        """The name on the command line; a user's own class goes by its import path."""
        if cls.__module__.startswith("ddtorch."):
            return str(vars(cls).get("name", cls.__name__.lower()))
        return f"{cls.__module__}.{cls.__qualname__}"

    def own_identity(self) -> dict[str, Any]:
        return {
            self.prefix + name: plain(getattr(self, name))
            for name, (_, _, limits) in schema(type(self)).items()
            if limits.get("identity", True) and not isinstance(getattr(self, name), Settings)
        }

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Every dotted key that can change a result, with its value."""
        return {self.prefix.rstrip("."): self.label(), **self.own_identity()}
