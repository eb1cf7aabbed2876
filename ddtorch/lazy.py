"""Slow libraries, imported on first use so that `--help` and refusals stay instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["pd", "torch"]


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(import_module(self._module), name)
        setattr(self, name, value)
        return value


if TYPE_CHECKING:
    import pandas as pd
    import torch
else:
    pd = _Deferred("pandas")
    torch = _Deferred("torch")
