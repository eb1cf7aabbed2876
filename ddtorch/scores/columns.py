"""Every column of the results table: its name, its label in figures and its meaning.

The tables are in this order, and `docs/columns.md` is written from here.
"""

from typing import NamedTuple

from ddtorch.scores.weights import WEIGHT_SCORES


class Score(NamedTuple):
    label: str  # in a legend; empty for a line that takes the label of the one it predicts
    meaning: str


ALWAYS = ("model", "data", "solver", "width", "fake_features", "partitions", "ridge")
SIZES = {
    "n": "training samples",
    "params": "parameters of the model",
    "threshold": "the parameter count at which the model can first fit the training data exactly",
}
SCORES = {
    "train_mse": Score("train", "squared error on the training rows"),
    "test_mse": Score(
        "test",
        "squared error on fresh rows, noise included; for `linear` on `gaussian` it is exact",
    ),
    "train_error": Score(
        "train",
        "share of training rows misclassified; a single linear least-squares fit has none",
    ),
    "test_error": Score("test", "share of test rows misclassified"),
    "train_loss": Score("train", "mean of `model.loss` on the training rows, without the penalty"),
    "test_loss": Score("test", "mean of `model.loss` on the test rows"),
    "val_mse": Score("validation", "squared error on the validation rows"),
    "val_error": Score("validation", "share of validation rows misclassified"),
    "val_loss": Score("validation", "mean of `model.loss` on the validation rows"),
    "best_epoch": Score("best epoch", "the epoch that `solver.keep=best` has chosen"),
    **{name: Score(score.label, score.meaning) for name, score in WEIGHT_SCORES.items()},
    "theory_mse": Score("theory", "the predicted mean of `test_mse`"),
    "theory_error": Score("theory", "the predicted mean of `test_error`"),
    "bound_mse": Score("bound", "a bound on `test_mse` that holds with probability `confidence`"),
    "loo_mse": Score("leave-one-out", "squared error on each training row, fitted without it"),
    "min_norm_distance": Score(
        "distance from the exact solution", "‖x − x*‖/‖x*‖, for the exact centralised solution x*"
    ),
    "rank": Score(
        "rank",
        "modes that the exact solution uses at λ = 0; under min(n, params), some were cut off",
    ),
    "ridge_value": Score("λ used", "the penalty that was used"),
    "step_size": Score("step size", "the step size that training started with"),
    "included_mse": Score("included", "part of `test_mse`: errors in the true features' weights"),
    "fake_mse": Score("fake", "part of `test_mse`: weight put on fake features"),
    "missing_mse": Score("missing", "part of `test_mse`: signal in features that the model lacks"),
    "theory_included": Score("", "the predicted mean of `included_mse`"),
    "theory_fake": Score("", "the predicted mean of `fake_mse`"),
    "theory_missing": Score("", "the predicted mean of `missing_mse`"),
    "theory_drop_one": Score(
        "change on leaving out one feature",
        "predicted change in risk on leaving out the last included feature",
    ),
    "bias": Score("bias", "squared bias, with `bias_variance=true`"),
    "variance": Score("variance", "variance, with `bias_variance=true`"),
    "theory_bias": Score("", "the predicted mean of `bias`"),
    "theory_variance": Score("", "the predicted mean of `variance`"),
    "kernel_mse": Score("kernel limit", "`test_mse` of the infinite-width limit"),
    "kernel_error": Score("kernel limit", "`test_error` of the infinite-width limit"),
    "theory_kernel_mse": Score("", "the predicted mean of `kernel_mse`"),
    "margin": Score("margin", "least y·f(z)/‖x‖ on the training rows, for two classes"),
    "effective_params": Score(
        "effective parameters", "n times the mean ‖s(z)‖² of training rows, where f(z) = s(z)ᵀy"
    ),
    "effective_params_test": Score("effective parameters on test inputs", "the same, of test rows"),
    "smallest_singular_value": Score(
        "smallest singular value", "the last of the feature matrix's min(n, params)"
    ),
    "central_mse": Score("centralised", "`test_mse` of the centralised solution, beside CoCoA's"),
    "matched_ridge": Score("matched λ", "the penalty that resembles stopping `gd` where it was"),
    "matched_ridge_mse": Score("matched ridge", "`test_mse` at that penalty"),
    "forgetting": Score("forgetting", "final training loss on every task but the last one learnt"),
}
REQUIRED = ("train_mse", "test_mse", "test_error", "weight_norm")  # present even if empty
TEXT = {
    "status": "`ok`; `stopped` before converging, as it was told to; `not_converged`; `diverged`; "
    "or `failed`",
    "engine": "the engine that computed the row",
    "theory_kind": "whether the theory is `exact`, `asymptotic` or a `bound`",
    "theory_gap": "why the row has no theory, if it has a `pool` or a formula was withheld",
    "blocks": "CoCoA's block sizes",
    "reason": "why the point failed",
}
