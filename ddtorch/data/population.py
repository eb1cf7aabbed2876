"""Test rows on which the mean squared error of a linear model is its exact risk."""

from __future__ import annotations

from dataclasses import dataclass

from ddtorch.data.batches import Batch
from ddtorch.data.truth import Truth
from ddtorch.lazy import torch


@dataclass(frozen=True)
class Population:
    """Rows with the same second moments as the true law, which is all that the risk depends on.

    There is one row for each fake input, one for each direction of the first `width` true inputs,
    and one that holds the noise and the missing signal. They are made on demand, for the first
    trial, since together they are a square matrix.
    """

    truth: Truth
    width: int
    fakes: int

    @property
    def rows(self) -> int:
        return self.fakes + self.width + 1

    def __call__(self, rows: torch.Tensor | slice) -> Batch:
        truth, signal = self.truth, self.truth.whitened[0, : self.width]
        numbers = torch.arange(self.rows, device=signal.device)
        chosen = (numbers[rows, None] == numbers).to(signal)
        fake, real, noise = chosen.split([self.fakes, self.width, 1], 1)
        inputs = real if truth.root is None else real @ truth.root[: self.width, : self.width].T
        unexplained = (truth.missing_power[0, self.width] + truth.noise_var) / signal.shape[1]
        targets = real @ signal + noise * unexplained.sqrt()
        return torch.cat([fake, inputs], 1) * self.rows**0.5, targets * self.rows**0.5
