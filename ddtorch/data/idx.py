"""Reading the IDX files in which MNIST and Fashion-MNIST come."""

from __future__ import annotations

import gzip
import hashlib
import zlib
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from ddtorch.data.downloads import damaged, download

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


@lru_cache(maxsize=2)
def load(source: Source, folder: Path) -> tuple[np.ndarray, ...]:
    """The training images (rows, pixels) and labels (rows,), then the test set's, as bytes."""
    arrays, wanted = [], ", ".join(f"{name}.gz" for name in NAMES)
    for name, checksum in zip(NAMES, source.checksums, strict=True):
        read = partial(_verified, checksum=checksum)
        spellings = (name, f"{name}.gz", name.replace("-idx", ".idx"))
        path = next((folder / each for each in spellings if (folder / each).is_file()), None)
        if path is None:
            content = download(f"{source.url}{name}.gz", folder / f"{name}.gz", read, wanted)
        elif (found := read(path)) is None:
            raise damaged(path)
        else:
            content = found
        axes = content[3]
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * axes)
        arrays.append(values.reshape(int.from_bytes(content[4:8]), -1) if axes > 1 else values)
    return tuple(arrays)
