"""The columns of the results table, in their order, with their labels in figures."""

from ddtorch.experiment import Experiment
from ddtorch.settings import schema

ALWAYS = ("model", "data", "solver", "width", "fake_features", "partitions", "ridge")
SIZES = ("n", "params", "threshold")
SCORES = {
    "train_mse": "train",
    "test_mse": "test",
    "train_error": "train",
    "test_error": "test",
    "weight_norm": "weight norm",
    "theory_mse": "theory",
    "bound_mse": "bound",
    "loo_mse": "leave-one-out",
    "min_norm_distance": "distance from the exact solution",
    "ridge_value": "λ used",
    "included_mse": "included",
    "fake_mse": "fake",
    "missing_mse": "missing",
    "theory_included": "",
    "theory_fake": "",
    "theory_missing": "",
    "theory_drop_one": "change on leaving out one feature",
    "bias": "bias",
    "variance": "variance",
    "theory_bias": "",
    "theory_variance": "",
    "kernel_mse": "kernel limit",
    "kernel_error": "kernel limit",
    "central_mse": "centralised",
    "matched_ridge": "matched λ",
    "matched_ridge_mse": "matched ridge",
    "forgetting": "forgetting",
    "distance_from_init": "distance from the initial weights",
}
REQUIRED = ("train_mse", "test_mse", "test_error", "weight_norm")
TEXT = ("status", "theory_kind", "blocks", "reason")


def is_setting(column: str) -> bool:
    return "." in column or (column in schema(Experiment) and column != "trials")
