"""`solver.keep=best`: each fit's weights at the logged epoch of least validation error."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ddtorch.lazy import torch
from ddtorch.scores.predictions import Scores

# A mapping for each fit, whose tensors have the trials on their first axis.
Snapshot = Sequence[Mapping[str, "torch.Tensor"]]
_ROUNDING = 1e-9  # a smaller relative gain is none, so that every engine picks the same epoch


def by_fit(weights: torch.Tensor) -> Snapshot:
    """Of linear fits, from their (trials, features, fits, outputs) weights."""
    return [{"weight": own} for own in weights.unbind(2)]


class Best:
    """Is offered the fits at each logged epoch, and keeps the best of each on the CPU.

    Classifiers are judged by `val_error`, and ties by `val_loss`. Other fits go by `val_loss`.
    """

    def __init__(self) -> None:
        self.weights: list[dict[str, torch.Tensor]] = []
        self.record: Scores = {}  # the "error", "loss" and "epoch" of those weights

    def offer(self, epoch: float | torch.Tensor, scores: Scores, weights: Snapshot) -> None:
        loss = scores["val_loss"].double().nan_to_num(torch.inf, torch.inf)
        error = scores.get("val_error", torch.zeros_like(loss)).double().round(decimals=6)
        new = {"error": error.masked_fill(loss.isinf(), torch.inf), "loss": loss}
        new["epoch"] = torch.as_tensor(epoch, dtype=loss.dtype, device="cpu").expand_as(loss)
        if not self.record:
            self.weights = [{k: v.to("cpu", copy=True) for k, v in own.items()} for own in weights]
            self.record = new
            return
        old = self.record
        is_lower = loss < old["loss"] * (1 - _ROUNDING * old["loss"].sign())
        better = (new["error"] < old["error"]) | ((new["error"] == old["error"]) & is_lower)
        self.record = {name: torch.where(better, new[name], old[name]) for name in new}
        for trials, kept, own in zip(better.T, self.weights, weights, strict=True):
            for name in kept if trials.any() else ():
                kept[name][trials] = own[name].cpu()[trials]

    @property
    def columns(self) -> Scores:
        return {"best_epoch": self.record["epoch"]}

    def linear_weights(self, like: torch.Tensor) -> torch.Tensor:
        """The inverse of `by_fit`."""
        return torch.stack([own["weight"] for own in self.weights], 2).to(like)

    def state(self) -> dict[str, Any]:
        return {"weights": self.weights, "record": self.record}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.weights, self.record = state["weights"], state["record"]
