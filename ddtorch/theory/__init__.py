"""Risk formulas as plain NumPy functions that broadcast over their arguments.

Every risk includes the noise variance, as `test_mse` does, and `ridge` is λ in
‖y − Ax‖² + λ‖x‖². Each docstring says whether its result is exact, asymptotic or a bound.
"""

from ddtorch.theory.bounds import cocoa_bound, ridge_bound
from ddtorch.theory.cocoa import best_partition, cocoa_risk, continual_risk
from ddtorch.theory.covariance import covariance_risk, equivalent_covariance, tuned_ridge
from ddtorch.theory.isotropic import (
    Decomposition,
    Parts,
    decayed_power,
    drop_one_change,
    mismatch_risk,
    optimal_ridge,
    optimal_ridge_risk,
    ridge_risk,
    ridgeless_risk,
    second_descent_minimum,
)

__all__ = [
    "Decomposition",
    "Parts",
    "best_partition",
    "cocoa_bound",
    "cocoa_risk",
    "continual_risk",
    "covariance_risk",
    "decayed_power",
    "drop_one_change",
    "equivalent_covariance",
    "mismatch_risk",
    "optimal_ridge",
    "optimal_ridge_risk",
    "ridge_bound",
    "ridge_risk",
    "ridgeless_risk",
    "second_descent_minimum",
    "tuned_ridge",
]
