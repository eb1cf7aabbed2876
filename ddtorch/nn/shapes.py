"""Checking the shapes of a batch against a module's."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ddtorch.errors import InputError


def flat_rows(x: Tensor, inputs: int) -> Tensor:
    """(rows, …) to (rows, inputs)."""
    if x.ndim == 0 or math.prod(x.shape[1:]) != inputs:
        raise InputError(
            f"x has shape {tuple(x.shape)}, but this module takes {inputs} inputs in each row."
        )
    return x.reshape(len(x), inputs)


def holds_classes(y: Tensor, outputs: int) -> bool:
    """Whether y is one class number for each row."""
    return outputs > 1 and y.numel() == len(y) and not y.is_floating_point()


def as_targets(y: Tensor, outputs: int) -> Tensor:
    """(rows, outputs) from that shape, from (rows,) values, or from (rows,) class numbers."""
    if holds_classes(y, outputs):
        try:
            return torch.nn.functional.one_hot(y.flatten().long(), outputs)
        except RuntimeError as error:
            raise InputError(
                f"y has classes from {int(y.min())} to {int(y.max())}, but this module's "
                f"{outputs} outputs stand for 0 to {outputs - 1}."
            ) from error
    if y.ndim > 2 or math.prod(y.shape[1:]) != outputs:
        raise InputError(
            f"y has shape {tuple(y.shape)}, but this module has outputs={outputs}. "
            f"Give ({len(y)}, {outputs}) targets, or ({len(y)},) integers for classes."
        )
    return y.reshape(len(y), outputs)
