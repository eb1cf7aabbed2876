"""Scores that compare any model's outputs with the targets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ddtorch.lazy import torch
from ddtorch.scores.losses import SQUARED, Loss

Scores = dict[str, "torch.Tensor"]  # by column name; each is (trials, fits)
_KINDS = ("mse", "error", "loss")


def as_validation(scores: Mapping[str, Any]) -> Scores:
    """The test scores of a problem `on_validation_rows`, under their own names."""
    return {f"val_{key}": scores[f"test_{key}"] for key in _KINDS if f"test_{key}" in scores}


def errors(
    split: str,
    outputs: torch.Tensor,
    targets: torch.Tensor,
    classes: bool,
    loss: Loss | None = None,
) -> Scores:
    """`{split}_mse`, with `{split}_error` if there are classes and `{split}_loss` given a loss.

    `outputs` is (trials, rows, fits, outputs) and `targets` is (trials, rows, outputs). Each
    score is a mean over the rows.
    """

    def mean(terms: torch.Tensor) -> torch.Tensor:
        return terms.sum(1).sum(-1) / max(terms.shape[1], 1)

    wanted = targets[:, :, None]
    mse = mean(SQUARED.terms((loss or SQUARED).predictions(outputs), wanted))
    scores = {f"{split}_mse": mse}
    if loss:
        scores[f"{split}_loss"] = mse if loss == SQUARED else mean(loss.terms(outputs, wanted))
    if classes:
        if outputs.shape[3] == 1 and loss and loss.needs_classes:  # one logit for two classes
            wrong = (outputs > 0) != (wanted > 0.5)
        else:
            wrong = outputs.max(3, keepdim=True).indices != wanted.argmax(3, keepdim=True)
        scores[f"{split}_error"] = mean(wrong.to(outputs.dtype))
    return scores
