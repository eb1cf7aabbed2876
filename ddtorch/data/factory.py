"""Data that `data._target_` names, where that is a torch Dataset or a Lightning DataModule."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ddtorch.data.arrays import ARRAYS, Arrays, as_data
from ddtorch.data.loaders import seeded
from ddtorch.errors import InputError
from ddtorch.settings import Options, plain, setting


@dataclass(frozen=True, kw_only=True)
class _Made(Arrays):
    """Arrays whose rows also show the factory and the arguments that made them."""

    name: ClassVar[str] = "arrays"

    origin: Options | None = setting(None, "", identity=False)

    def own_identity(self) -> dict[str, Any]:
        return super().own_identity() | {k: plain(v) for k, v in (self.origin or {}).items()}


class DataFactory:
    """A class or function that returns a torch Dataset or a DataModule, called like a data class.

    Its own parameters are keys of `data`, beside those of `Arrays` such as `n`. It is called, and
    its rows are read, once for each set of arguments.
    """

    def __init__(self, make: Callable[..., Any]) -> None:
        self.make, self.name = make, f"{make.__module__}.{make.__qualname__}"
        self._read: dict[Options, dict[str, Any]] = {}
        self.parameters = inspect.signature(make).parameters.values()

    def keys(self, given: set[str]) -> set[str]:
        """The names that go to the factory. One with `**options` takes any that `Arrays` lacks."""
        kinds = {each.name: each.kind for each in self.parameters}
        if inspect.Parameter.VAR_KEYWORD in kinds.values():
            return {*kinds, *(name for name in given if not hasattr(Arrays, name))}
        return set(kinds)

    def __call__(self, **options: Any) -> Arrays:
        own = self.keys(set(options))
        arguments = Options({name: options.pop(name) for name in sorted(own & set(options))})
        if arguments not in self._read:
            self._read[arguments] = self._arrays(arguments, options)
        origin = {"data": self.name, **{f"data.{k}": v for k, v in arguments.items()}}
        return _Made(**self._read[arguments] | options, origin=Options(origin))

    def _arrays(self, arguments: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
        try:
            with seeded():  # so that a rerun draws the same rows
                made = self.make(**arguments)
        except Exception as error:
            raise InputError(f"data={self.name} raised {type(error).__name__}: {error}") from error
        data = as_data(made, **options)
        if not isinstance(data, Arrays):
            raise InputError(f"Name the class {type(data).__name__} itself in data._target_.")
        return {name: getattr(data, name) for name in (*ARRAYS, "reading")}
