"""Finding, downloading and reading the IDX files of the image sets."""

from __future__ import annotations

import gzip
import hashlib
import sys
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from ddtorch.errors import InputError
from ddtorch.files import atomic

NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_LARGEST = 50 * 2**20  # more than any of these files holds


@dataclass(frozen=True)
class Source:
    """Where a set is served, and the SHA-256 of each uncompressed file in the order of NAMES.

    Copies are compressed in different ways, so the compressed bytes are not checked.
    """

    url: str
    checksums: tuple[str, ...]


def _verified(path: Path, checksum: str) -> bytes | None:
    with path.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    try:
        with gzip.open(path) if compressed else path.open("rb") as file:
            content: bytes = file.read(_LARGEST)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return None
    return content if hashlib.sha256(content).hexdigest() == checksum else None


def _download(source: Source, folder: Path, name: str, checksum: str) -> bytes:
    import pooch

    try:
        with atomic(folder / f"{name}.gz") as scratch:
            fetch = pooch.HTTPDownloader(progressbar=sys.stderr is not None, timeout=30)
            fetch(f"{source.url}{name}.gz", str(scratch), None)
            content = _verified(scratch, checksum)
            if content is None:
                raise OSError("the checksum is wrong")
    except OSError as error:
        reason = str(error) if len(str(error)) < 80 else type(error).__name__
        files = ", ".join(f"{each}.gz" for each in NAMES)
        raise InputError(
            f"Could not download {source.url}{name}.gz ({reason}).\n"
            f"Put {files} in {folder}, or point data.root at the folder that holds {folder.name}/."
        ) from error
    return content


@lru_cache(maxsize=2)
def load(source: Source, folder: Path) -> tuple[np.ndarray, ...]:
    """Training images (N, 784) and labels (N,), then the test set's, as bytes."""
    arrays = []
    for name, checksum in zip(NAMES, source.checksums, strict=True):
        spellings = (name, f"{name}.gz", name.replace("-idx", ".idx"))
        path = next((folder / each for each in spellings if (folder / each).is_file()), None)
        content = _verified(path, checksum) if path else _download(source, folder, name, checksum)
        if content is None:
            raise InputError(f"{path} has the wrong checksum. Delete it to download it again.")
        axes = content[3]
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * axes)
        arrays.append(values.reshape(int.from_bytes(content[4:8]), -1) if axes > 1 else values)
    return tuple(arrays)
