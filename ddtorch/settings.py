"""The base of every frozen settings class: typed fields that check themselves."""

from __future__ import annotations

import hashlib
import math
import os
import pkgutil
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import cache, cached_property
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import numpy as np

from ddtorch.errors import InputError
from ddtorch.ids.fingerprints import (
    file_digest,
    fingerprint,
    is_library,
    is_library_class,
    is_library_name,
)
from ddtorch.ids.points import digest as digest
from ddtorch.ids.points import first_defaults

# Keys, at any depth, whose text may be the import path of the user's code.
_IMPORT_PATHS = ("_target_", "optimizer", "schedule")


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
    """Refuse the user's input with this message unless the condition holds."""
    if not condition:
        raise InputError(message)


def imported(target: Any, key: str) -> Any:
    """The class or function at a dotted path; one that is already imported is returned as is."""
    try:
        return pkgutil.resolve_name(target) if isinstance(target, str) else target
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{key}={target} cannot be imported: {error}.") from error


class Options(dict[str, Any]):
    """Keyword arguments for another library's class, hashable so that settings stay so."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))

    def __eq__(self, other: object) -> bool:
        # Comparing the values would fail on tensors, and would miss what a closure holds.
        if self is other or not isinstance(other, Mapping) or self.keys() != other.keys():
            return self is other
        return all(
            value is other[key] or fingerprint(value) == fingerprint(other[key])
            for key, value in self.items()
        )

    def __ne__(self, other: object) -> bool:
        return not self == other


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
    """The JSON form of a setting's value. An object is its class's name and its fingerprint."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Array):
        return value.values.tolist() if value.values.size <= 16 else value.label
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, os.PathLike):
        return str(value)
    return f"{type(value).__name__}#{fingerprint(value)}"


def own_code(key: str, value: Any) -> Iterator[Any]:
    """The user's functions and classes in a setting's value, which `plain` only names."""
    if isinstance(value, str):
        if key in _IMPORT_PATHS and "." in value and not is_library(value.partition(":")[0]):
            yield imported(value, key)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from own_code(name, item)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from own_code(key, item)
    elif hasattr(value, "__qualname__") and not is_library_name(value):
        yield value


def _named_files(value: Any) -> Iterator[str]:
    """A hash of each file that a `plain` value names, since the user's code may read it."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _named_files(item)
    elif isinstance(value, str) and os.path.isfile(value):  # noqa: PTH113, as it never raises
        yield file_digest(Path(value))


def alternatives(hint: Any) -> tuple[Any, ...]:
    """The members of a union of types, or the type alone."""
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
    """The value as this type, or `_REFUSED` if it is not one."""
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
    if kind is Any or isinstance(value, get_origin(kind) or kind):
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
    """The value as the first of `kinds` that fits it, or an error that says what the key takes."""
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
    """One field of a settings class, as `schema` lists it."""

    default: Any
    types: tuple[Any, ...]
    about: Mapping[str, Any]  # what `setting` was given


def _keys(cls: type) -> dict[str, Key]:
    hints = get_type_hints(cls)
    return {f.name: Key(f.default, alternatives(hints[f.name]), f.metadata) for f in fields(cls)}


schema: Callable[[type], dict[str, Key]] = cache(_keys)


def default_identity(cls: type[Settings]) -> dict[str, Any]:
    """Each dotted key of a settings class that can change a result, with today's default."""
    defaults = {
        f.name: f.default if f.default_factory is MISSING else f.default_factory()
        for f in fields(cls)
        if f.metadata.get("identity", True) and cls.prefix + f.name not in ("data", "solver")
    }
    return {
        cls.prefix + name: plain(default)
        for name, default in defaults.items()
        if default is not MISSING and not isinstance(default, Settings)
    }


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A frozen group of keys, such as a model or a data set.

    Each field is declared with `setting`. On construction it is converted to its annotated type
    and checked against its limits, and then `validate` checks the fields against each other.

    >>> from ddtorch.data import Gaussian
    >>> Gaussian(noise_var=1).identity["data.noise_var"]
    1.0
    >>> Gaussian(noise_var=-1)
    Traceback (most recent call last):
    ddtorch.errors.InputError: data.noise_var=-1 must be at least 0.
    """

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

    @classmethod
    def owner(cls) -> str:
        """The class as the command line chooses it, such as "model=mlp"."""
        return f"{cls.prefix[:-1]}={cls.label()}" if cls.prefix else "experiment"

    @classmethod
    @cache
    def first_defaults(cls) -> dict[str, Any]:
        """The keys that a point's id leaves out while they have these values: ddtorch's own."""
        bases = [base for base in cls.__mro__ if issubclass(base, Settings)]
        defaults: dict[str, Any] = {}
        for base in filter(is_library_class, reversed(bases)):
            defaults |= default_identity(base)
        return first_defaults([base.owner() for base in bases], defaults)

    def own_identity(self) -> dict[str, Any]:
        """This object's own keys. Where one names the user's code, `KEY.code` is a hash of it."""
        identity = {}
        for name, (default, _, limits) in schema(type(self)).items():
            value = getattr(self, name)
            if not limits.get("identity", True) or isinstance(value, Settings):
                continue
            if value is None or type(value) in (bool, int, float):
                identity[self.prefix + name] = value
                continue
            shown = identity[self.prefix + name] = plain(value)
            if value is not default and (code := list(own_code(name, value))):
                identity[f"{self.prefix}{name}.code"] = fingerprint([code, *_named_files(shown)])
        return identity

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Every dotted key that can change a result, with its value.

        A user's own class adds a hash of its code and of the files that its keys name.
        """
        identity = {self.prefix.rstrip("."): self.label(), **self.own_identity()}
        if not is_library_class(type(self)):
            identity[f"{self.prefix}code"] = fingerprint([type(self), *_named_files(identity)])
        return identity
