"""Reading the binary version of CIFAR-10. The Python version is a pickle, which can run code."""

from __future__ import annotations

import hashlib
import tarfile
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath

import numpy as np

from ddtorch.data.downloads import damaged, download

ARCHIVE = "cifar-10-binary.tar.gz"
UNPACKED = "cifar-10-batches-bin"
NAMES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
_RECORD = 1 + 3 * 32 * 32  # a label, then the red, green and blue planes, row by row
_LARGEST = 200 * 2**20  # more than the archive or any of its files holds


@dataclass(frozen=True)
class Source:
    """Where the archive is served, its SHA-256, and that of each file in the order of NAMES."""

    url: str
    archive_checksum: str
    checksums: tuple[str, ...]


def _is_intact(path: Path, checksum: str) -> bool:
    if path.stat().st_size > _LARGEST:
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == checksum


def _from_archive(path: Path, checksum: str) -> list[bytes] | None:
    """The contents of NAMES, read in memory once the archive is known to be the published one."""
    if not _is_intact(path, checksum):
        return None
    contents = {}
    with tarfile.open(path) as archive:
        for member in archive:
            if file := archive.extractfile(member):
                contents[PurePosixPath(member.name).name] = file.read()
    return [contents[name] for name in NAMES]


def _contents(source: Source, folder: Path) -> list[bytes]:
    for place in (folder / UNPACKED, folder):
        paths = [place / name for name in NAMES]
        if all(path.is_file() for path in paths):
            for path, checksum in zip(paths, source.checksums, strict=True):
                if not _is_intact(path, checksum):
                    raise damaged(path)
            return [path.read_bytes() for path in paths]
    path, read = folder / ARCHIVE, partial(_from_archive, checksum=source.archive_checksum)
    if not path.is_file():
        return download(source.url + ARCHIVE, path, read, f"{ARCHIVE} (not the Python version)")
    if (contents := read(path)) is None:
        raise damaged(path)
    return contents


@lru_cache(maxsize=1)
def load(source: Source, folder: Path) -> tuple[np.ndarray, ...]:
    """The training images (rows, pixels) and labels (rows,), then the test set's, as bytes."""
    *batches, test_batch = _contents(source, folder)
    train, test = (
        np.frombuffer(content, np.uint8).reshape(-1, _RECORD)
        for content in (b"".join(batches), test_batch)
    )
    return train[:, 1:], train[:, 0], test[:, 1:], test[:, 0]
