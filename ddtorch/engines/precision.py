"""Refusing a precision that the device has no arithmetic for."""

from __future__ import annotations

from ddtorch.experiment import Point
from ddtorch.lazy import torch
from ddtorch.settings import require

_KEYS = ("model.dtype", "trainer.precision")


def _has_bfloat16(on_gpu: bool) -> bool:
    if on_gpu:
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def check_precision(point: Point) -> None:
    """Ask on the machine that will train. Otherwise torch would emulate bfloat16, many times
    more slowly than float32, and Lightning would silently swap float16 for it."""
    for key in _KEYS:
        value = str(point.identity.get(key))
        if "16" not in value:
            continue
        wants_gpu = point.device != "cpu" and point.identity.get("trainer.accelerator") != "cpu"
        on_gpu = wants_gpu and torch.cuda.is_available()
        is_bfloat = value.startswith("bf")
        require(
            _has_bfloat16(on_gpu) if is_bfloat else on_gpu,
            f"{key}={value} needs {'bfloat16' if is_bfloat else 'float16'} arithmetic, which this "
            f"{'GPU' if on_gpu else 'CPU'} lacks. Remove it to train in float32.",
        )
