"""The losses that have a name. Modules, engines and scores all use these.

To add one, subclass `Loss` with `terms`, and name it in `LossName` and `LOSSES`. Every model can
then be trained on it by `gd` and `sgd`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

from ddtorch.lazy import torch


@dataclass(frozen=True)
class Loss:
    """Compares outputs with targets. Both have the outputs on their last axis, and classes are
    one-hot targets."""

    needs_classes: ClassVar[bool] = False
    # The most that a sample's loss curves by its outputs, which sets the default step.
    curvature: ClassVar[float] = 2.0

    def terms(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """One term for each output. A sample's loss is the sum of its terms."""
        raise NotImplementedError

    def slopes(self, outputs: torch.Tensor, targets: torch.Tensor, axis: int) -> torch.Tensor:
        """The derivative of a sample's loss by its outputs, which lie along `axis`."""
        with torch.enable_grad():
            outputs = outputs.detach().requires_grad_()
            total = self.terms(outputs.movedim(axis, -1), targets.movedim(axis, -1)).sum()
            return torch.autograd.grad(total, outputs)[0]

    def first_curvature(self, outputs: int) -> float:
        """The curvature where this many outputs are near zero, as a new network's are."""
        return self.curvature

    def predictions(self, outputs: torch.Tensor) -> torch.Tensor:
        """The outputs as estimates of the targets."""
        return outputs

    def outputs(self, predictions: torch.Tensor) -> torch.Tensor:
        """Outputs that have these `predictions`."""
        return predictions

    def penalty_factor(self, outputs: int) -> int:
        """A linear model's penalty is λ times this, times the sum of its squared weights."""
        return 1


class Squared(Loss):
    """‖f − y‖², summed over the outputs."""

    def terms(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return (outputs - targets).square()

    def slopes(self, outputs: torch.Tensor, targets: torch.Tensor, axis: int) -> torch.Tensor:
        return (outputs - targets).mul_(2)


class CrossEntropy(Loss):
    """−log of the true class's probability, where the probabilities are softmax(f).

    A lone output is the logit of class 1 against class 0, and its target is 1 or 0.
    """

    needs_classes = True
    curvature = 0.5

    def terms(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        if outputs.shape[-1] == 1:
            log_chance = torch.nn.functional.logsigmoid
            return -targets * log_chance(outputs) - (1 - targets) * log_chance(-outputs)
        return -targets * outputs.log_softmax(-1)

    def slopes(self, outputs: torch.Tensor, targets: torch.Tensor, axis: int) -> torch.Tensor:
        chances = outputs.sigmoid() if outputs.shape[axis] == 1 else outputs.softmax(axis)
        return chances.sub_(targets)

    def first_curvature(self, outputs: int) -> float:
        return 1 / outputs if outputs > 1 else 0.25

    def predictions(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs.sigmoid() if outputs.shape[-1] == 1 else outputs.softmax(-1)

    def outputs(self, predictions: torch.Tensor) -> torch.Tensor:
        limits = torch.finfo(predictions.dtype)
        if predictions.shape[-1] == 1:
            return predictions.logit(limits.eps)
        return predictions.clamp(min=limits.tiny).log()

    def penalty_factor(self, outputs: int) -> int:
        """Two classes get the weights ∓x/2, and logistic regression penalises ‖x‖²."""
        return 2 if outputs == 2 else 1


SQUARED, CROSS_ENTROPY = Squared(), CrossEntropy()
LossName = Literal["squared", "cross_entropy"]
LOSSES: dict[str, Loss] = {"squared": SQUARED, "cross_entropy": CROSS_ENTROPY}
