"""The ridge or minimum-norm solution by direct factorisation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from ddtorch.lazy import torch
from ddtorch.models import Setup
from ddtorch.solvers.linear import LinearSolver, Stage


@dataclass(frozen=True, kw_only=True)
class Exact(LinearSolver):
    """argmin ‖y − Ax‖² + λ‖x‖², and at λ = 0 the shortest minimiser.

    All the widths, fake-feature counts, sample counts or penalties of a sweep share work.

    >>> from ddtorch import sweep
    >>> len(sweep(solver=Exact(), width=range(1, 401)))
    400
    """

    algorithm: ClassVar[str] = "exact"

    def penalty(self, setup: Setup) -> float | str | None:
        return setup.ridge

    def train(self, stage: Stage) -> tuple[torch.Tensor, torch.Tensor | bool]:
        assert stage.exact is not None
        return stage.exact, True


@dataclass(frozen=True, kw_only=True)
class Predict(Exact):
    """Fit nothing: the rows hold only the theory's prediction for `Exact`.

    >>> from ddtorch import sweep
    >>> sweep(solver=Predict(), width=200).theory_mse.round(2).tolist()
    [1.46]
    """

    algorithm: ClassVar[str] = "predict"
    lacks: ClassVar[tuple[str, ...]] = ("partitions", "loo")
