"""Writing a file whole or not at all, and noticing when one has been damaged since."""

from __future__ import annotations

import os
import pickle
import re
import socket
import time
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import psutil

from ddtorch.errors import DamagedFile, InputError
from ddtorch.lazy import torch

FORMAT_VERSION = 3

_SCRATCH = re.compile(r"\.[0-9a-f]{32}(?:-(?P<machine>[0-9a-f]{8})-(?P<process>\d{1,9}))?\.partial")
_DAY = 24 * 3600


def _machine() -> str:
    """Names the place where process ids mean what they do here: a host, or a container on it."""
    container = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return f"{zlib.crc32(f'{socket.gethostname()} {container}'.encode()):08x}"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}-{_machine()}-{os.getpid()}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_abandoned(folder: Path) -> None:
    """Delete the scratch files of `atomic` whose writers were killed.

    A writer on another machine cannot be asked, so its file must have been idle for a day.
    """
    for path in folder.glob(".*.partial"):
        if not (name := _SCRATCH.fullmatch(path.name)):
            continue
        with suppress(OSError):  # it has just been finished, or is another user's
            if name["machine"] == _machine():
                in_use = psutil.pid_exists(int(name["process"]))
            else:
                in_use = bool(name["machine"]) and time.time() - path.stat().st_mtime < _DAY
            if not in_use:
                path.unlink()


def check_version(content: Any, path: Path) -> None:
    """Refuse the content of a file that is not ddtorch's, or is a later release's."""
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by ddtorch.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade ddtorch."
        )


def _check_members(archive: zipfile.ZipFile) -> None:
    for member in archive.infolist():
        # No checksum covers the list of members. There, a damaged length swallows later members
        # as a comment, and a damaged flag makes torch skip a member as a folder.
        if member.comment or member.external_attr & 0x10 or len(member.extra) > 32:
            raise zipfile.BadZipFile(f"the entry of {member.filename} is damaged")
    if damaged := archive.testzip():
        raise zipfile.BadZipFile(f"{damaged} fails its checksum")


@contextmanager
def checked_archive(path: Path, mend: str) -> Iterator[BinaryIO]:
    """Open a zip archive, as .pt and .npz files are, once its checksums hold.

    torch writes the checksums, but never looks at them. If one fails, or the block cannot make
    sense of the content, this raises `DamagedFile` with the advice `mend`.
    """
    with path.open("rb") as file:
        try:
            _check_members(zipfile.ZipFile(file))
            file.seek(0)
            yield file
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise DamagedFile(f"{path} is damaged. {mend}") from error


def on_cpu(value: Any) -> Any:
    """Compact CPU tensors. A view is copied, since saving it would write the memory behind it."""
    if isinstance(value, dict):
        return {key: on_cpu(item) for key, item in value.items()}
    if not torch.is_tensor(value):
        return value
    tensor = value.detach().cpu().contiguous()
    return tensor.clone() if tensor.untyped_storage().nbytes() > tensor.nbytes else tensor


def save_tensors(content: dict[str, Any], path: Path) -> None:
    """Write tensors and plain values, as a zip archive with a checksum of each member."""
    wanted = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(True)
    try:
        with atomic(path) as scratch, scratch.open("wb") as file:
            try:
                torch.save({"format_version": FORMAT_VERSION, **content}, file)
            except RuntimeError as error:
                # After a failed write, torch fails again as it closes the archive.
                if isinstance(error.__context__, OSError):
                    raise error.__context__ from None
                raise
    finally:
        torch.serialization.set_crc32_options(wanted)


def load_tensors(path: Path) -> dict[str, Any]:
    """Read tensors and plain values; nothing in the file can run code.

    Raises `DamagedFile` if it was cut short or altered.
    """
    with checked_archive(path, "Delete it, and run its command again.") as file:
        try:
            content: dict[str, Any] = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise DamagedFile(f"{path} holds more than tensors and values.") from error
    check_version(content, path)
    return content
