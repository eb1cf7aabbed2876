"""Double-descent curves for linear, random-feature and two-layer models, with their theory."""

from typing import TYPE_CHECKING

from ddtorch.lazy import on_first_use
from ddtorch.version import __version__ as __version__

# Loaded on first use: scikit-learn and matplotlib would slow every command's start.
_HOMES = {
    "Experiment": "experiment",
    "InputError": "errors",
    "RidgeWidthCV": "estimator",
    "build": "building",
    "load_model": "store.saved_model",
    "load_results": "store.results",
    "plot": "views.plotting",
    "risk_curve": "arrays",
    "solve": "arrays",
    "solve_cocoa": "arrays",
    "sweep": "sweeps",
}
_PACKAGES = ("data", "models", "nn", "optim", "solvers", "theory")
__all__ = [
    "Experiment",
    "InputError",
    "RidgeWidthCV",
    "build",
    "data",
    "load_model",
    "load_results",
    "models",
    "nn",
    "optim",
    "plot",
    "risk_curve",
    "solve",
    "solve_cocoa",
    "solvers",
    "sweep",
    "theory",
]

if TYPE_CHECKING:
    from ddtorch import data, models, nn, optim, solvers, theory
    from ddtorch.arrays import risk_curve, solve, solve_cocoa
    from ddtorch.building import build
    from ddtorch.errors import InputError
    from ddtorch.estimator import RidgeWidthCV
    from ddtorch.experiment import Experiment
    from ddtorch.store.results import load_results
    from ddtorch.store.saved_model import load_model
    from ddtorch.sweeps import sweep
    from ddtorch.views.plotting import plot
else:
    __getattr__ = on_first_use(__name__, _HOMES | {name: name for name in _PACKAGES})


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
