"""Changing another library's attribute for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def replaced(owner: Any, name: str, substitute: Any) -> Iterator[None]:
    """Like `unittest.mock.patch.object`, which is too slow to import on every command."""
    original = vars(owner)[name]
    setattr(owner, name, substitute)
    try:
        yield
    finally:
        setattr(owner, name, original)
