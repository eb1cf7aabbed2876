"""Atomic writes, and the version of what is written."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ddtorch.errors import InputError
from ddtorch.lazy import torch

FORMAT_VERSION = 1


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def check_version(content: Any, path: Path) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by ddtorch.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade ddtorch."
        )


def save_tensors(content: dict[str, Any], path: Path) -> None:
    with atomic(path) as scratch, scratch.open("wb") as file:
        torch.save({"format_version": FORMAT_VERSION, **content}, file)


def load_tensors(path: Path) -> dict[str, Any]:
    """Read tensors and plain values; nothing in the file can run code."""
    try:
        content: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(f"{path} is damaged, or holds more than tensors and values.") from error
    check_version(content, path)
    return content
