"""Atomic writes, and the version of what is written."""

from __future__ import annotations

import pickle
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ddtorch.errors import DamagedFile, InputError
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
    """Write tensors and plain values, as a zip archive with a checksum of each member."""
    wanted = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(True)
    try:
        with atomic(path) as scratch, scratch.open("wb") as file:
            torch.save({"format_version": FORMAT_VERSION, **content}, file)
    except RuntimeError as error:
        # After a failed write, torch fails again as it closes the archive, and hides the cause.
        if isinstance(error.__context__, OSError):
            raise error.__context__ from None
        raise
    finally:
        torch.serialization.set_crc32_options(wanted)


def load_tensors(path: Path) -> dict[str, Any]:
    """Read tensors and plain values; nothing in the file can run code.

    Raises `DamagedFile` if it was cut short or altered.
    """
    with path.open("rb") as file:
        try:
            # torch writes the checksums, but does not look at them when it reads.
            if member := zipfile.ZipFile(file).testzip():
                raise zipfile.BadZipFile(f"{member} fails its checksum")
            file.seek(0)
            content: dict[str, Any] = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise DamagedFile(f"{path} holds more than tensors and values.") from error
        except MemoryError:
            raise
        except Exception as error:
            raise DamagedFile(
                f"{path} is damaged. Delete it, and run its command again."
            ) from error
    check_version(content, path)
    return content
