"""A module's loss on the batches that users give it: one of ours by name, or any callable."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ddtorch.errors import InputError
from ddtorch.nn.shapes import as_targets, holds_classes
from ddtorch.scores.losses import CROSS_ENTROPY, LOSSES, SQUARED
from ddtorch.scores.predictions import errors
from ddtorch.settings import require

LossArgument = str | nn.Module | Callable[[Tensor, Tensor], Tensor]
UNSAVED = "your own"  # stands for a callable among the saved hyperparameters
_ON_LOGITS = (
    *(nn.CrossEntropyLoss, nn.NLLLoss, nn.BCEWithLogitsLoss),
    *(nn.functional.cross_entropy, nn.functional.nll_loss),
    nn.functional.binary_cross_entropy_with_logits,
)


def _not_given_again(outputs: Tensor, targets: Tensor) -> Tensor:
    raise InputError("A checkpoint holds no code. Give load_from_checkpoint your loss= again.")


class BatchLoss:
    """Sums and scores a batch. A callable takes (outputs, targets) and gives the batch's mean.

    It gets (rows, outputs) outputs. Class numbers come as a (rows,) vector if there are several
    outputs, and other targets in the outputs' own shape and type where they have as many numbers.
    """

    def __init__(self, loss: LossArgument) -> None:
        loss = _not_given_again if loss == UNSAVED else loss
        require(
            loss in LOSSES if isinstance(loss, str) else callable(loss),
            f"loss={loss!s:.60} must be {', '.join(LOSSES)} or a callable of (outputs, targets).",
        )
        require(not isinstance(loss, type), "loss is a class. Give an instance, such as L1Loss().")
        self.function = None if isinstance(loss, str) else loss
        self._has_weights = isinstance(loss, nn.Module) and next(loss.buffers(), None) is not None
        if self._has_weights:  # they will be cast and moved, and the user's must stay as they are
            self.function = copy.deepcopy(self.function)
        takes_logits = any(loss is kind or type(loss) is kind for kind in _ON_LOGITS)
        # For a callable, this says only how its outputs are read as predictions.
        self.named = LOSSES[loss] if isinstance(loss, str) else SQUARED
        if takes_logits:
            self.named = CROSS_ENTROPY

    @property
    def is_squared(self) -> bool:
        return self.function is None and self.named == SQUARED

    def penalty_factor(self, outputs: int) -> int:
        return 1 if self.function else self.named.penalty_factor(outputs)

    def has_classes(self, y: Tensor, outputs: int) -> bool:
        return self.named.needs_classes or holds_classes(y, outputs)

    def targets(self, y: Tensor, outputs: int) -> Tensor:
        """(rows, outputs), with classes one-hot."""
        if outputs == 1 and self.named.needs_classes and bool(((y < 0) | (y > 1)).any()):
            raise InputError(
                f"y runs from {y.min():g} to {y.max():g}, but one logit stands for the classes 0 "
                "and 1. Give the module an output for each class, or relabel y."
            )
        return as_targets(y, outputs)

    def total(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The sum of the samples' losses."""
        count = outputs.shape[1]
        if self.function is None:
            return self.named.terms(outputs, self.targets(y, count).to(outputs.dtype)).sum()
        if holds_classes(y, count):
            y = y.flatten().long()
        elif y.numel() == outputs.numel():
            y = y.reshape(outputs.shape).to(outputs.dtype)
        if isinstance(self.function, nn.Module) and self._has_weights:
            self.function.to(outputs)
        mean = self.function(outputs, y)
        if not (isinstance(mean, Tensor) and mean.numel() == 1):
            raise InputError("loss must give one number for a batch: the mean over its rows.")
        return mean.reshape(()) * len(y)

    def scores(self, split: str, outputs: Tensor, y: Tensor) -> dict[str, Tensor]:
        """A batch's mean scores, under the names of the result columns."""
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        count, scores = outputs.shape[1], {}
        if self.function is None or self._estimates_targets(outputs, y):
            targets, classes = self.targets(y, count).to(outputs.dtype), self.has_classes(y, count)
            found = errors(split, outputs[None, :, None], targets[None], classes, self.named)
            scores = {name: value[0, 0] for name, value in found.items()}
        if self.function is not None:
            scores[f"{split}_loss"] = self.total(outputs, y) / len(y)
        return scores

    def _estimates_targets(self, outputs: Tensor, y: Tensor) -> bool:
        """A callable's outputs may mean something else, such as quantiles or many labels."""
        if holds_classes(y, outputs.shape[1]):
            return bool((y >= 0).all())  # torch's losses skip the rows labelled −100
        is_one_class_each = outputs.shape[1] == 1 or bool((y.sum(-1) == 1).all())
        return y.numel() == outputs.numel() and (is_one_class_each or not self.named.needs_classes)

    def estimates_values(self, y: Tensor, outputs: int) -> bool:
        """Whether y holds amounts, and the best outputs are those amounts themselves.

        Under a Poisson loss they are their logarithms, and other losses confine them to a range.
        """
        if self.has_classes(y, outputs) or y.numel() != len(y) * outputs:
            return False
        values = y.reshape(len(y), outputs).double()
        shift = 0.1 * values.abs().mean()
        at, below, above = (self._probed(values + each, values)[0] for each in (0, -shift, shift))
        return at <= min(below, above) and max(below, above) < math.inf

    def curvature(self, outputs: Tensor, y: Tensor, *, at_first: bool = False) -> float:
        """The most that a sample's loss curves by its outputs, or with `at_first` near zero.

        A callable's is measured at these outputs, and at the lowest point straight downhill from
        them. It may be flat just there, as Huber's loss is far from the target, so it counts as
        curving no less than the loss that it resembles.
        """
        least = self.named.first_curvature(outputs.shape[1]) if at_first else self.named.curvature
        if self.function is None:
            return least

        # Signs that alternate, as a move of all the logits alike changes no probability.
        outputs, move = outputs.cpu(), 0.01 * (-1.0) ** torch.arange(outputs.shape[1], device="cpu")
        slopes = self._probed(outputs, y)[1]
        downhill = (outputs - 2.0**power * slopes for power in range(-20, 3))
        for at in (outputs, min(downhill, key=lambda at: self._probed(at, y)[0])):
            change = self._probed(at + move, y)[1] - self._probed(at, y)[1]
            least = max(least, float(change.abs().max().nan_to_num(0, 0)) / 0.01)
        return least

    def _probed(self, outputs: Tensor, y: Tensor) -> tuple[float, Tensor]:
        """The total and its slopes at made-up outputs, or ∞ and NaN where the loss is undefined.

        It is asked on the CPU, since on a GPU a failed range check would end the process.
        """
        try:
            with torch.enable_grad():
                outputs = outputs.detach().cpu().requires_grad_()
                total = self.total(outputs, y.cpu())
                slopes = torch.autograd.grad(total, outputs)[0]
        except RuntimeError:
            return math.inf, outputs.detach() * math.nan
        return float(total.detach().nan_to_num(math.inf, math.inf)), slopes
