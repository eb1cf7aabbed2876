"""The mean of several modules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ddtorch.nn.base import Net
from ddtorch.nn.scoring import Metrics
from ddtorch.settings import require


class Ensemble(Net):
    """Averages the predictions of fitted modules; under cross-entropy, their probabilities.

    It is for predicting, validating and testing. Each member is trained on its own.

    >>> from ddtorch.nn import RandomFeatureNet
    >>> members = [RandomFeatureNet(inputs=4, width=9, seed=seed) for seed in range(3)]
    >>> Ensemble(members)(torch.zeros(2, 4)).shape
    torch.Size([2, 1])
    """

    def __init__(self, members: Sequence[Net], *, metrics: Metrics | None = None) -> None:
        losses = {net.hparams["loss"] for net in members}
        require(len(losses) == 1, "Give one or more members, of one loss.")
        super().__init__(loss=members[0].loss.function or losses.pop(), metrics=metrics)
        self.members = nn.ModuleList(members)

    def forward(self, x: Tensor) -> Tensor:
        predictions = [self.loss.named.predictions(member(x)) for member in self.members]
        return self.loss.named.outputs(torch.stack(predictions).mean(0))

    def configure_optimizers(self) -> Any:
        require(False, "An Ensemble is not trained as a whole. Fit each of its members.")
