"""The losses that models are trained on. Modules, engines and scores all use these."""

from __future__ import annotations

from ddtorch.lazy import torch


class Loss:
    """Compares outputs with targets. Both have the outputs on their last axis, and classes are
    one-hot targets."""

    needs_classes = False

    def terms(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """One term for each output. A sample's loss is the sum of its terms."""
        raise NotImplementedError

    def slopes(self, outputs: torch.Tensor, targets: torch.Tensor, axis: int) -> torch.Tensor:
        """The derivative of a sample's loss by its outputs, which lie along `axis`."""
        raise NotImplementedError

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
    """−log of the true class's probability, where the probabilities are softmax(f)."""

    needs_classes = True

    def terms(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return -targets * outputs.log_softmax(-1)

    def slopes(self, outputs: torch.Tensor, targets: torch.Tensor, axis: int) -> torch.Tensor:
        return outputs.softmax(axis).sub_(targets)

    def predictions(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs.softmax(-1)

    def outputs(self, predictions: torch.Tensor) -> torch.Tensor:
        return predictions.clamp(min=torch.finfo(predictions.dtype).tiny).log()

    def penalty_factor(self, outputs: int) -> int:
        """Two classes get the weights ∓x/2, and logistic regression penalises ‖x‖²."""
        return 2 if outputs == 2 else 1


SQUARED, CROSS_ENTROPY = Squared(), CrossEntropy()
LOSSES: dict[str, Loss] = {"squared": SQUARED, "cross_entropy": CROSS_ENTROPY}
