"""Older layouts of stored files, turned into today's as they are read.

This is the only file that knows them. The files themselves are never rewritten, and
`tests/stored` has samples of each.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ddtorch.ids.points import record

# Marks a table that format 1 may have prepared otherwise: it kept copies of a row, and divided
# every column by its standard deviation. Other tables keep their ids, and their stored rows.
ADJUSTED = "data.adjusted"


def settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored point's keys, and those added since at the values that it behaved as having."""
    owners = ["experiment", *(f"{group}={stored[group]}" for group in ("model", "data", "solver"))]
    later = record()["later"]
    added = {key: first for owner in owners for key, first in later.get(owner, {}).items()}
    return {**added, **stored}


@cache
def _marks(keys: tuple[str, ...]) -> list[str]:
    return [key for key in keys if key == ADJUSTED or key.endswith(".code")]


def format_1_settings(today: Mapping[str, Any]) -> Mapping[str, Any]:
    """A point's keys without those that set it apart from its rows in format 1.

    That format knew the user's code by its name only. Without such keys, this is `today` itself.
    """
    marks = _marks(tuple(today))
    return {key: today[key] for key in today if key not in marks} if marks else today


def may_be_scaled_otherwise(rows: np.ndarray, inputs: Sequence[Mapping[str, Any]], n: int) -> bool:
    """Whether some `n` of a table's rows have an input that is constant, or rarely active.

    That takes nine tenths of them to agree on its value, up to rounding.
    """
    for column, cells in zip(inputs, rows.T, strict=False):
        values = np.sort(cells[~np.isnan(cells)])
        needed = int(0.9 * (n - len(cells) + len(values)))
        if not 0 < needed <= len(values):
            return True
        if "categories" in column:  # each is a column of its own, and zero in the other rows
            counts = np.bincount(values.astype(int), minlength=len(column["categories"]))
            if len(values) - counts.min() >= needed:
                return True
            continue
        low, high = values[: len(values) - needed + 1], values[needed - 1 :]
        if (high - low <= 1e-6 * np.maximum(abs(low), abs(high))).any():
            return True
    return False


def misread_content(config: Path, today: Mapping[str, Any]) -> str | None:
    """The `data.content` that format 1 took from a table which is now read otherwise.

    `config` is a folder's config.yaml, and `today` has the settings that are about to replace it.
    If both name the same files and keys, and no file has changed since, the content can differ only
    because it was misread.
    """
    import yaml

    if "data.content" not in today or not config.is_file():
        return None
    stored = yaml.safe_load(config.read_bytes())
    then = {key: value for key, value in stored["settings"].items() if key.startswith("data.")}
    content = then.pop("data.content", today["data.content"])
    if stored["format_version"] > 1 or any(today.get(key) != then[key] for key in then):
        return None
    files = [Path(value).expanduser() for key, value in then.items() if key.endswith("path")]
    unchanged = all(file.stat().st_mtime <= config.stat().st_mtime for file in files)
    return content if unchanged and content != today["data.content"] else None


def part(header: dict[str, Any]) -> dict[str, Any]:
    """The header of a file in `parts/`."""
    if header["format_version"] == 1:
        header = header | {"revision": 0, "replaces": []}
    return header | {"settings": settings(header["settings"])}


def model(saved: dict[str, Any]) -> dict[str, Any]:
    """The content of a file in `models/`."""
    if saved["format_version"] == 1:
        saved = saved | {"revision": 0}
    return saved | {"settings": settings(saved["settings"])}


def checkpoint(saved: dict[str, Any]) -> dict[str, Any]:
    """The content of a file in `checkpoints/`.

    Format 1 held one module's state dict, whose keys tell the kind of training.
    """
    if "module" not in saved:
        return saved
    module = saved["module"]

    def named(prefix: str) -> dict[str, Any]:
        return {k.removeprefix(prefix): v for k, v in module.items() if k.startswith(prefix)}

    state = {
        "weights": [*named("blocks.").values(), *named("layers.").values()],
        "network": named("network."),
        "optimizer": saved["optimizer"],
        "scheduler": saved["driver"],
        **{name: module[name] for name in ("kept", "done") if name in module},
    }
    if shared := saved["optimizer"]["state"].get("shared"):  # CoCoA's, with every message sent
        weights = [block[:, :, 0] for block in state["weights"]]
        state["shared"] = shared | {"message": 0 * shared["residual"], "weights": weights}
    return {"position": saved["position"], "curve": saved["history"], "state": state}


def looks_written_by_ddtorch(name: str, start: bytes, end: bytes) -> bool:
    """Whether a file in a sweep's folder, with these first and last bytes, is the sweep's own.

    Format 1 kept no list of the files that it wrote.
    """
    figure = name.partition(".")[0] in ("curve", "heatmap", "epochs", "tasks", "fits")
    at_150_dpi = b"pHYs" + 2 * (5906).to_bytes(4)
    signs = {
        "csv": start.startswith(b"model,data,solver,") and b",point" in start,
        "yaml": start.startswith(b"format_version: ") and b"ddtorch:" in start,
        "pt": start.startswith(b"PK") and b"format_version" in start,
        "png": figure and b"Matplotlib" in start and at_150_dpi in start,
        "pdf": figure and b"Matplotlib" in end,
    }
    return signs.get(name.rpartition(".")[2], False)
