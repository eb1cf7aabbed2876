"""The files directly in an `out` folder, where the user's own may lie too.

ddtorch notes a hash of each one that it writes, and replaces a file only if it finds that file's
hash among its notes. So neither another program's `results.csv` nor the user's edited copy of ours
is ever lost. Files in the subfolders need no notes, since their names are ids.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from ddtorch import migrations
from ddtorch.files import atomic, remove_abandoned
from ddtorch.ids.fingerprints import file_digest
from ddtorch.settings import require

TABLES = ("results", "summary", "history", "tasks", "theory")
FIGURES = ("curve", "heatmap", "epochs", "tasks", "fits", "effective", "comparison")
FILES = ("config.yaml", "plot.yaml", "model.pt")
FOLDERS = ("parts", "models", "checkpoints", "tensorboard")

# A line "HASH NAME" for each file written. It lies with the parts, so that it is copied with them.
_NOTES = "parts/.ddtorch-files"
_LOCK = "parts/.ddtorch-lock"


def _names(*, pdf: bool) -> list[str]:
    figures = [f"{name}.{kind}" for name in FIGURES for kind in ("png", "pdf")[: 1 + pdf]]
    return [*(f"{name}.csv" for name in TABLES), *FILES, *figures]


def _line(name: str, content: Path) -> str:
    return f"{file_digest(content)} {name}"


def _looks_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(2**14)
        file.seek(max(0, path.stat().st_size - 2**20))
        return migrations.looks_written_by_ddtorch(path.name, start, file.read())


def _notes(out: Path) -> list[str]:
    """The lines on what ddtorch wrote. A sweep's folder without any is judged by its files."""
    if (out / _NOTES).is_file():
        return (out / _NOTES).read_text(encoding="utf-8", errors="replace").splitlines()
    has_parts = any((out / "parts").glob(16 * "[0-9a-f]" + "*.npz"))
    if not has_parts and not ((out / "parts").is_dir() and _looks_ours(out / "config.yaml")):
        return []
    return [_line(name, out / name) for name in _names(pdf=True) if _looks_ours(out / name)]


def is_ours(path: Path) -> bool:
    """Whether ddtorch wrote this file, directly in `out`, and it has not been changed since."""
    # The file is read first: another process notes a file before it puts that file in place.
    return path.is_file() and _line(path.name, path) in _notes(path.parent)


def _check_replaceable(path: Path) -> None:
    require(
        not os.path.lexists(path) or is_ours(path),
        f"out={path.parent} holds a {path.name} that would be overwritten, and that ddtorch did "
        "not write or that was changed since. Move that file, or choose another folder.",
    )


def check_folder(out: Path, *, pdf: bool = False) -> None:
    """Refuse a folder in which a sweep could not write without replacing someone else's file."""
    for folder in (*reversed(out.parents), out, *(out / name for name in FOLDERS)):
        require(
            folder.is_dir() or not os.path.lexists(folder),
            f"{folder} is a file, but out={out} needs a folder there. Choose another out.",
        )
    for name in _names(pdf=pdf):
        _check_replaceable(out / name)


@contextmanager
def own_file(path: Path) -> Iterator[Path]:
    """`atomic`, for a file directly in `out`: it replaces only a file that ddtorch wrote."""
    notes = path.parent / _NOTES
    with atomic(path) as scratch:
        yield scratch
        _check_replaceable(path)
        lines = [] if notes.exists() else _notes(path.parent)
        notes.parent.mkdir(exist_ok=True)
        with notes.open("a", encoding="utf-8") as file:
            # Each line starts by ending the last, which a full disk may have cut short.
            file.write("".join(f"\n{line}" for line in [*lines, _line(path.name, scratch)]))


def remove_own(path: Path) -> None:
    """Delete a file directly in `out` that no longer applies, if ddtorch wrote it."""
    if is_ours(path):
        path.unlink(missing_ok=True)


def tidy(out: Path) -> None:
    """Delete what killed processes left half written."""
    for folder in (out, *(out / name for name in FOLDERS)):
        remove_abandoned(folder)


def locked(out: Path) -> FileLock:
    """Held while the tables and figures are written, since processes may share a folder."""
    return FileLock(out / _LOCK)
