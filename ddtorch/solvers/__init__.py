"""Solvers: settings that say which estimator to compute, and by which algorithm.

How the built-in ones are computed quickly is the business of `ddtorch.engines`.
"""

from ddtorch.solvers.base import Solver
from ddtorch.solvers.cocoa import CoCoA
from ddtorch.solvers.descent import GD, SGD
from ddtorch.solvers.exact import Exact, Predict
from ddtorch.solvers.grow import Grow
from ddtorch.solvers.linear import LinearSolver, Stage
from ddtorch.solvers.lmmse import LMMSE

__all__ = [
    "GD",
    "LMMSE",
    "SGD",
    "CoCoA",
    "Exact",
    "Grow",
    "LinearSolver",
    "Predict",
    "Solver",
    "Stage",
]
