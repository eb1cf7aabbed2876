"""A short hash of any Python value: what it holds, and the user's code that it can run.

Rows are reused when their ids match, so the two kinds of mistake are not alike. Telling equal
things apart costs a second fit, but confusing different things gives a wrong number. Whatever
cannot be read, such as an open file or a generator, therefore gets a hash that never comes again.
"""

from __future__ import annotations

import copyreg
import dis
import hashlib
import sys
import sysconfig
import types
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ddtorch.lazy import torch

# These are known by name, so that upgrading one of them does not discard every stored row.
_LIBRARIES = ("ddtorch", "lightning", "numpy", "pandas", "scipy", "sklearn", "torch")
_PYTHON = (sys.base_prefix, sys.base_exec_prefix)
_INSTALLED = tuple({sysconfig.get_path("purelib"), sysconfig.get_path("platlib")})
_MADE_AT_RUN_TIME = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_ATOMS = (type(None), bool, int, float, complex, str, type(...), type(NotImplemented))


def fingerprint(value: Any) -> str:
    """Sixteen hex digits that differ for any two values that could behave differently.

    It covers every number of an array or tensor, the state of an object, and the code of the
    user's functions and classes with the closures and globals that they use. Comments, docstrings
    and a tensor's device do not count. It is the same in every process.

    >>> def scaled(factor):
    ...     return lambda x: factor * x
    >>> fingerprint(scaled(2)) == fingerprint(scaled(2)) != fingerprint(scaled(3))
    True
    """
    try:
        return _Reader().digest(value).hex()[:16]
    except Exception:  # an object's own `__reduce__` may raise anything
        return uuid.uuid4().hex[:16]


def is_library(module: object) -> bool:
    """Whether a module is Python's, ddtorch's or that of a library which ddtorch is built on."""
    if not isinstance(module, str):  # as for some types written in C
        return True
    package = module.partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    source = getattr(sys.modules.get(package), "__file__", None)
    return source is None or source.startswith(_PYTHON)  # the user may have a wave.py too


def is_library_class(cls: type) -> bool:
    """One that a library defines. Those made by `exec` or `make_dataclass` only claim to be."""
    if not isinstance(cls.__module__, str) or not cls.__flags__ & _MADE_AT_RUN_TIME:
        return True
    outermost = cls.__qualname__.partition(".")[0]
    return is_library(cls.__module__) and hasattr(sys.modules.get(cls.__module__), outermost)


def is_library_name(value: Any) -> bool:
    """Whether this is a library's class or function that its dotted name fully describes."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
    return is_library(module) and getattr(sys.modules.get(module or ""), name, None) is value


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _installed_source(package: str) -> str | None:
    """One hash of all the source of a package that pip installed, or None for the user's files.

    Following such a package's globals would soon reach a lock or a cache, which cannot be read.
    """
    source = getattr(sys.modules.get(package), "__file__", None) or ""
    if package == "__main__" or not source.startswith(_INSTALLED):
        return None
    path = Path(source)
    files = sorted(path.parent.rglob("*.py")) if path.stem == "__init__" else [path]
    return hashlib.sha256("".join(map(file_digest, files)).encode()).hexdigest()


def _origin(module: str | None) -> str | None:
    """What stands for the code of a module that is not read function by function."""
    return "library" if is_library(module) else _installed_source(str(module).partition(".")[0])


@lru_cache(maxsize=4096)
def _instructions(code: types.CodeType) -> tuple[dis.Instruction, ...]:
    return tuple(step for step in dis.get_instructions(code) if step.opname != "NOP")


def _all_instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Those of a function and of the functions, classes and comprehensions inside it."""
    for step in _instructions(code):
        yield step
        if isinstance(step.argval, types.CodeType):
            yield from _all_instructions(step.argval)


def _code(code: types.CodeType) -> Iterable[Any]:
    arguments = code.co_argcount + code.co_kwonlyargcount
    yield code.co_varnames[:arguments], code.co_argcount, code.co_exceptiontable
    for step in _instructions(code):
        # Python 3.11 and 3.12 keep the names of a call's keywords among the constants.
        is_constant = step.opcode in dis.hasconst and step.arg is not None
        yield step.opname
        yield code.co_consts[step.arg or 0] if is_constant else step.argval


def _reached(value: Any, names: list[str], seen: frozenset[str] = frozenset()) -> Any:
    """A value as a function sees it: of the user's own module, the attributes that it names."""
    if not isinstance(value, types.ModuleType) or _origin(value.__name__):
        return value
    if value.__name__ in seen:
        return value.__name__
    within, seen = vars(value), seen | {value.__name__}
    if "getattr" in names:  # any attribute may be the one that is used
        return value
    return {name: _reached(within[name], names, seen) for name in names if name in within}


def _imported_inside(function: types.FunctionType, steps: list[dis.Instruction]) -> Iterator[Any]:
    """The modules of a function's own `import` statements."""
    for position, step in enumerate(steps):
        if step.opname != "IMPORT_NAME":
            continue
        level, members = (earlier.argval for earlier in steps[position - 2 : position])
        if not level and is_library(step.argval):
            continue
        try:
            yield __import__(step.argval, function.__globals__, None, members, level)
        except ImportError:  # the function may well expect that
            yield None


def _function(function: types.FunctionType) -> Iterable[Any]:
    yield function.__qualname__
    origin = _origin(function.__globals__.get("__name__", "__main__"))
    if origin and is_library_name(function):
        return
    steps = [] if origin else list(_all_instructions(function.__code__))
    names = sorted({step.argval for step in steps if step.opcode in dis.hasname})
    yield (origin, function.__module__) if origin else function.__code__
    yield function.__defaults__, function.__kwdefaults__, vars(function)
    for cell in function.__closure__ or ():
        yield None if cell == types.CellType() else _reached(cell.cell_contents, names)
    loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    for name in sorted(loaded & function.__globals__.keys()):
        yield name, _reached(function.__globals__[name], names)
    for module in _imported_inside(function, steps):
        yield _reached(module, names)


def _is_written(name: str, member: Any) -> bool:
    """Whether the user wrote this member of a class, and not Python or `dataclass`.

    A generated `__init__` lists inherited keys, so it would change whenever ddtorch gains one.
    """
    if not name.startswith("__"):
        return name != "_abc_impl"
    member = getattr(member, "__wrapped__", member)
    code = getattr(member, "__code__", None)
    return code is not None and not code.co_qualname.startswith("__create_fn__")


def _class(cls: type) -> Iterable[Any]:
    yield cls.__qualname__
    if is_library_class(cls):
        yield cls.__module__ if isinstance(cls.__module__, str) else None
    elif not is_library(cls.__module__) and (origin := _origin(cls.__module__)):
        yield cls.__module__, origin
    else:
        yield cls.__bases__
        yield sorted(item for item in vars(cls).items() if _is_written(*item))


def _module(module: types.ModuleType) -> Iterable[Any]:
    yield module.__name__
    yield _origin(module.__name__) or sorted(
        item for item in vars(module).items() if not item[0].startswith("__")
    )


def _array(array: np.ndarray) -> Iterable[Any]:
    yield str(array.dtype), array.shape, getattr(array, "mask", None)
    flat = np.ascontiguousarray(array).reshape(-1)
    yield flat.tolist() if array.dtype.hasobject else flat.view(np.uint8).data


def _tensor(tensor: torch.Tensor) -> Iterable[Any]:
    yield str(tensor.dtype), tuple(tensor.shape), tensor.requires_grad
    dense = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg()
    # A lone number counts as contiguous whatever its stride, which `view` refuses.
    flat = dense.contiguous().as_strided((dense.numel(),), (1,))
    yield flat.view(torch.uint8).numpy().data


def _reduced(value: Any) -> Iterable[Any]:
    """Any other object, as the recipe by which `copy` would rebuild it."""
    reduce = copyreg.dispatch_table.get(type(value))
    recipe = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(recipe, str):  # it goes by its name, as a built-in or a cached function does
        module = getattr(value, "__module__", None)
        return recipe, module, _origin(module) or value.__wrapped__  # else it cannot be read
    return *recipe[:3], *(list(items or ()) for items in recipe[3:5])


# What a value consists of, by the name of its class or of a base, so that torch need not be loaded.
_CONTENTS: dict[str, Callable[[Any], Iterable[Any]]] = {
    "builtins.function": _function,
    "builtins.code": _code,
    "builtins.type": _class,
    "builtins.module": _module,
    "builtins.method": lambda method: (method.__func__, method.__self__),
    "builtins.staticmethod": lambda method: (method.__func__,),
    "builtins.classmethod": lambda method: (method.__func__,),
    "builtins.property": lambda member: (member.fget, member.fset),
    "builtins.member_descriptor": lambda slot: (slot.__name__,),
    "builtins.getset_descriptor": lambda slot: (slot.__name__,),
    "builtins.mappingproxy": lambda mapping: mapping.items(),
    "functools.cached_property": lambda member: (member.func,),
    "ddtorch.lazy._Deferred": lambda deferred: (deferred._module,),
    "numpy.ndarray": _array,
    "torch.Tensor": _tensor,
    "pandas.DataFrame": lambda frame: (frame.index.to_numpy(), *frame.items()),
    "pandas.Series": lambda series: (series.index.to_numpy(), series.to_numpy()),
}


@lru_cache(maxsize=1024)
def _contents_of(cls: type) -> Callable[[Any], Iterable[Any]]:
    if cls in (list, tuple):
        return iter
    if cls is dict:
        return dict.items
    names = (f"{base.__module__}.{base.__qualname__}" for base in cls.__mro__)
    return next((_CONTENTS[name] for name in names if name in _CONTENTS), _reduced)


class _Reader:
    """Hashes a value from the hashes of its contents, and reads each object once."""

    def __init__(self) -> None:
        # Each object is kept beside its hash, since a freed object's address is used again.
        self.seen: dict[int, tuple[Any, bytes]] = {}
        self.depth = 0

    def digest(self, value: Any) -> bytes:
        cls: type = type(value)
        if cls in _ATOMS:
            return hashlib.sha256(ascii(value).encode()).digest()
        if cls in (bytes, memoryview):
            return hashlib.sha256(b"bytes" + hashlib.sha256(value).digest()).digest()
        if id(value) not in self.seen:
            # An object that contains itself meets this stand-in there.
            self.seen[id(value)] = value, self.digest(f"cycle {self.depth}")
            self.depth += 1
            if cls in (set, frozenset):
                pieces = sorted(map(self.digest, value))
            else:
                pieces = [self.digest(piece) for piece in _contents_of(cls)(value)]
            self.depth -= 1
            kind = self.digest(cls.__name__ if is_library_class(cls) else cls)
            self.seen[id(value)] = value, hashlib.sha256(b"".join([kind, *pieces])).digest()
        return self.seen[id(value)][1]
