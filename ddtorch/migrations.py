"""Older layouts of stored files, turned into today's as they are read.

This is the only file that knows them. The files themselves are never rewritten, and
`tests/stored` has samples of each.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ddtorch.ids import corrections, trainer_keys
from ddtorch.ids.points import digest, record
from ddtorch.lazy import torch

_IMAGE_SHAPES = {
    "digits": [1, 8, 8],
    "mnist": [1, 28, 28],
    "fashion_mnist": [1, 28, 28],
    "cifar10": [3, 32, 32],
    "mnist1d": [1, 40],
}


def settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored point's keys, and those added since at the values that it behaved as having."""
    owners = ["experiment", *(f"{group}={stored[group]}" for group in ("model", "data", "solver"))]
    later = record()["later"]
    added = {key: first for owner in owners for key, first in later.get(owner, {}).items()}
    return {**added, **stored}


@cache
def _marks(keys: tuple[str, ...]) -> list[str]:
    of_tables = corrections.ADJUSTED, corrections.COPIES_STAY
    return [key for key in keys if key in of_tables or key.endswith(".code")]


def format_1_settings(today: Mapping[str, Any]) -> Mapping[str, Any]:
    """A point's keys without those that set it apart from its rows in format 1.

    That format knew the user's code by its name only. Without such keys, this is `today` itself.
    """
    marks = _marks(tuple(today))
    return {key: today[key] for key in today if key not in marks} if marks else today


def format_2_trainer(trainer: Mapping[str, Any]) -> dict[str, Any] | None:
    """The `trainer.*` keys that format 2 took into an id, if today's id leaves some of them out."""
    acting = trainer_keys.acting(trainer)
    then = acting | {
        key: trainer[key] for key in ("callbacks", "enable_checkpointing") if key in trainer
    }
    return then if then.keys() - acting.keys() or "callbacks" in then else None


def misread_content(config: Path, today: Mapping[str, Any]) -> str | None:
    """The `data.content` that formats 1 and 2 took from a table which is now read otherwise.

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
    if stored["format_version"] > 2 or any(today.get(key) != then[key] for key in then):
        return None
    files = [Path(value).expanduser() for key, value in then.items() if key.endswith("path")]
    unchanged = all(file.stat().st_mtime <= config.stat().st_mtime for file in files)
    return content if unchanged and content != today["data.content"] else None


def part(header: dict[str, Any]) -> dict[str, Any]:
    """The header of a file in `parts/`."""
    if header["format_version"] == 1:
        header = header | {"revision": 0, "replaces": []}
    return {"watched": ""} | header | {"settings": settings(header["settings"])}


def _input_shape(saved: Mapping[str, Any]) -> list[int] | None:
    """Of one sample, for a model that was saved without it. None if nothing in the file says."""
    keys, state = saved["settings"], saved["state"]
    first = next(iter(state.get("ensemble", {}).values()), state)
    # Only a network recorded one, and it is of another size if there were fake inputs.
    shape = _IMAGE_SHAPES.get(keys["data"]) or first.get("shape")
    return shape if shape and math.prod(shape) == saved["inputs"] else None


def model(saved: dict[str, Any]) -> dict[str, Any]:
    """The content of a file in `models/`."""
    if saved["format_version"] == 1:
        saved = saved | {"revision": 0}
    shape = saved.get("shape") or _input_shape(saved)
    return saved | {"settings": settings(saved["settings"]), "shape": shape}


def module_state(saved: dict[str, Any], prefix: str) -> None:
    """Change a module's state dict in place. In format 2, a linear one's weights were `blocks`,
    and a kernel machine's features came from its `inverse_root` alone."""
    if (root := saved.get(f"{prefix}inverse_root")) is not None and f"{prefix}centres" in saved:
        saved.setdefault(f"{prefix}dropped_modes", root[:, :0])
        saved.setdefault(f"{prefix}kernel_means", torch.zeros_like(root[:1]))
    count = sum(name.startswith(f"{prefix}blocks.") for name in saved)
    if count and f"{prefix}means" in saved and f"{prefix}blocks.0" in saved:
        blocks = [saved.pop(f"{prefix}blocks.{number}") for number in range(count)]
        saved[f"{prefix}layer.weight"] = torch.cat(blocks)


def checkpointed_trials(
    names: Collection[str],
    points: Sequence[str],
    settings: Mapping[str, Mapping[str, Any]],
    left: Sequence[int],
) -> Iterator[list[int]]:
    """The batches of trials, among those `left`, that these points have checkpoints of.

    Before format 3, a checkpoint did not record its job, and only its name holds a hash of that.
    Trials were batched evenly from 0, or from 8 after those with training curves. CoCoA named its
    checkpoints among the points of one width and penalty.
    """
    hashes, alike = {name.partition("-")[0] for name in names}, dict[Any, list[str]]()
    for point in points:
        alike.setdefault((settings[point]["width"], settings[point]["ridge"]), []).append(point)
    is_cocoa = settings[points[0]]["solver"] == "cocoa"
    groups, seen = [*alike.values()] if is_cocoa else [list(points)], set()
    end, is_left = left[-1] + 1, set(left)
    for size in range(1, min(end, 1000) + 1):
        for start, stop in ((0, min(8, end)), (8, end), (0, end)):
            for low in range(start, stop, size):
                trials = [t for t in range(low, min(low + size, stop)) if t in is_left]
                if trials and (bounds := (trials[0], trials[-1])) not in seen:
                    seen.add(bounds)
                    if any(digest([group, trials]) in hashes for group in groups):
                        yield trials


def format_2_stage(stage: tuple[Any, ...], keys: Mapping[str, Any]) -> tuple[Any, ...]:
    """What named a checkpoint in format 2. A linear classifier's had only its ensemble member."""
    if keys.get("model.loss") != "cross_entropy" or "model.dtype" in keys:
        return stage
    return stage[:2] if stage[0] == "member" else ()


def checkpoint(saved: dict[str, Any], keys: Mapping[str, Any]) -> dict[str, Any] | None:
    """The content of a file in `checkpoints/`, for a job with these settings and sizes.

    It is None if the training that it began has since been corrected.
    """
    if saved["format_version"] > 2:
        return saved
    if "module" in saved:
        saved = _format_1_checkpoint(saved)
    state = saved.get("state", {})
    trained = saved["lightning"]["optimizer_states"] if "lightning" in saved else []
    optimizers = [
        *trained,
        *(each["optimizer"] for each in state.get("nets", [state]) if "optimizer" in each),
    ]
    groups = [each["param_groups"][0] for each in optimizers]
    steps = [group.get("initial_lr", group.get("lr")) or np.nan for group in groups]
    if corrections.trained_otherwise(keys, {"step_size": np.array(steps or [np.nan])}):
        return None
    return saved if "lightning" in saved else saved | {"state": _format_2_state(state, keys)}


def _format_2_state(state: dict[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    """A lone net's state stood by itself, and linear steps kept torch's buffer, not a velocity.
    Their default step was a factor on the gradient, so such a buffer was a velocity already."""
    if state.get("network"):
        return {"nets": [state]}
    if "kept" not in state or "shared" in state:
        return state
    held = state.get("optimizer", {}).get("state", {}).values()
    buffers = state.get("momentum_buffer") or [each.get("momentum_buffer") for each in held]
    lr, weights = keys.get("solver.lr") or 1.0, state["weights"]
    state = state | {
        "weights": weights if torch.is_tensor(weights) else weights[0],
        "velocity": [lr * buffer for buffer in buffers if buffer is not None],
    }
    if "duals" in state:
        state["duals"] = [state["duals"][0], *(lr * each for each in state["duals"][1:])]
    return state


def _format_1_checkpoint(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held one module's state dict, whose keys tell the kind of training."""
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
