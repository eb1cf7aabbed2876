"""The solver of tree ensembles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from ddtorch.models import Model
from ddtorch.models.trees import Ensemble
from ddtorch.solvers.base import Solver


@dataclass(frozen=True, kw_only=True)
class Grow(Solver):
    """Grows an ensemble once, and scores it at every size on the way. Trees get it by default.

    >>> from ddtorch import sweep
    >>> from ddtorch.models import Forest
    >>> sweep(model=Forest(), solver=Grow(), width=10).engine.tolist()
    ['trees']
    """

    algorithm: ClassVar[str] = "grow"

    def fits(self, model: Model) -> bool:
        return isinstance(model, Ensemble)
