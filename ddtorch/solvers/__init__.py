"""Solvers. Each fits the points of a `Job`, or says in `check` why it cannot."""

from ddtorch.solvers.base import Solver
from ddtorch.solvers.cocoa import CoCoA
from ddtorch.solvers.descent import GD, SGD
from ddtorch.solvers.exact import Exact, Predict
from ddtorch.solvers.grow import Grow
from ddtorch.solvers.linear import LinearSolver
from ddtorch.solvers.lmmse import LMMSE

__all__ = ["GD", "LMMSE", "SGD", "CoCoA", "Exact", "Grow", "LinearSolver", "Predict", "Solver"]
