"""Torch optimisers for linear models, for a plain loop or for the modules of `ddtorch.nn`."""

from typing import TYPE_CHECKING

from ddtorch.lazy import on_first_use

__all__ = ["CoCoA", "LeapingGD", "Newton"]

if TYPE_CHECKING:
    from ddtorch.optim.cocoa import CoCoA
    from ddtorch.optim.leap import LeapingGD
    from ddtorch.optim.newton import Newton
else:
    __getattr__ = on_first_use(
        __name__, {"CoCoA": "cocoa", "LeapingGD": "leap", "Newton": "newton"}
    )
