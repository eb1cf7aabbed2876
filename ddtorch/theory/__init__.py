"""Risk formulas as plain NumPy functions that broadcast over their arguments.

Every risk includes the noise variance, as `test_mse` does, and `ridge` is λ in
‖y − Ax‖² + λ‖x‖². Each docstring says whether its result is exact, asymptotic or a bound.
"""

from ddtorch.theory.bounds import cocoa_bound, ridge_bound
from ddtorch.theory.classification import least_squares_error, logistic_error, max_margin
from ddtorch.theory.cocoa import best_partition, cocoa_risk, continual_risk
from ddtorch.theory.covariance import covariance_risk, equivalent_covariance, tuned_ridge
from ddtorch.theory.descent import descent_risk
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
from ddtorch.theory.random_features import Shrinkage, pool_risk, pool_shrinkage, random_feature_risk
from ddtorch.theory.spherical import Modes, activation_modes, kernel_modes
from ddtorch.theory.universality import is_even, leverage_spread, near_gaussian

__all__ = [
    "Decomposition",
    "Modes",
    "Parts",
    "Shrinkage",
    "activation_modes",
    "best_partition",
    "cocoa_bound",
    "cocoa_risk",
    "continual_risk",
    "covariance_risk",
    "decayed_power",
    "descent_risk",
    "drop_one_change",
    "equivalent_covariance",
    "is_even",
    "kernel_modes",
    "least_squares_error",
    "leverage_spread",
    "logistic_error",
    "max_margin",
    "mismatch_risk",
    "near_gaussian",
    "optimal_ridge",
    "optimal_ridge_risk",
    "pool_risk",
    "pool_shrinkage",
    "random_feature_risk",
    "ridge_bound",
    "ridge_risk",
    "ridgeless_risk",
    "second_descent_minimum",
    "tuned_ridge",
]
