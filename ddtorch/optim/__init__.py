"""Torch optimisers for least squares whose `step(count)` takes many iterations at once."""

from ddtorch.optim.cocoa import CoCoA
from ddtorch.optim.leap import LeapingGD

__all__ = ["CoCoA", "LeapingGD"]
