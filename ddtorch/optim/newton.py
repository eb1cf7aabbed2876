"""Logistic regression as a torch optimiser that reaches the answer in one step."""

from __future__ import annotations

from collections.abc import Iterable

from torch import Tensor

from ddtorch.linalg.logistic import logistic_path
from ddtorch.optim.whole_problem import WholeProblemOptimizer
from ddtorch.settings import require


class Newton(WholeProblemOptimizer):
    """Minimises Σ cross-entropy + λ‖x‖² by Newton's method, all in one call to `step()`.

    `params` is the (features, classes) weights, after the (classes,) intercept if there is one.
    `set_problem` takes the (rows, features) matrix and one-hot targets. Two separable classes have
    no minimiser at λ = 0, and get the maximum-margin separator. A single column of weights is the
    logit of class 1, with targets of 0 and 1.

    >>> import torch
    >>> x = torch.zeros(1, 1)
    >>> optimizer = Newton([x])
    >>> optimizer.set_problem(torch.ones(4, 1), torch.tensor([[0.0], [1], [1], [1]]))
    >>> optimizer.step()
    >>> round(x.exp().item(), 4)  # the odds of class 1
    3.0
    """

    def __init__(self, params: Iterable[Tensor], ridge: float = 0.0) -> None:
        super().__init__(params, {"ridge": ridge})
        require(
            len(self.param_groups) == 1 and len(self.param_groups[0]["params"]) in (1, 2),
            "Newton takes one tensor of weights, after the intercept if there is one.",
        )

    @property
    def parameters(self) -> list[Tensor]:
        return list(self.param_groups[0]["params"][-1:])

    def _forget_problem(self) -> None:
        self.is_finished = False

    def _advance(self, count: int | None) -> None:
        if self.is_finished:
            return
        (group,), targets = self.param_groups, self.targets[0]
        *intercept, weights = group["params"]
        classes = targets.shape[1]
        if classes == 1:
            targets = targets * targets.new_tensor([-1, 1]) + targets.new_tensor([1, 0])
        asked = [len(weights)], [group["ridge"]], bool(intercept)
        ((_, fit),) = logistic_path(self.blocks[0][0], targets, *asked)
        stacked = fit.stacked(classes)
        weights.copy_(stacked[1:].view_as(weights))
        for offset in intercept:
            offset.copy_(stacked[0])
        self.is_finished = True
