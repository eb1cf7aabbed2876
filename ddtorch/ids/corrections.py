"""Every change to the numbers that given settings produce: a fix, or a new meaning of `null`.

Rows stored before such a change still open, but no longer count as done. A rerun computes them
again, and from then on only the new ones are shown.

Add an entry at the end of `CORRECTIONS`, and never remove or move one: a stored file says how many
of them it was written after. The changelog tells users the same in words.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Keys = Mapping[str, Any]  # a point's dotted keys and their values
Rows = Mapping[str, np.ndarray]  # the columns of one point's stored rows, a value for each trial
_REACHED = 1e-3  # the `min_norm_distance` within which a fit is the exact solution
# Marks a table that format 1 may have prepared otherwise: it kept copies of a row, and divided
# every column by its standard deviation. Other tables keep their ids, and their stored rows.
ADJUSTED = "data.adjusted"
COPIES_STAY = "data.copies_stay"  # marks a table from which format 2 dropped repeated rows


@dataclass(frozen=True)
class Correction:
    """One change. `applies` says from a point's settings whether it may be concerned.

    Without `is_wrong`, the fit itself changed. The point then gets a new id, so that its old
    checkpoints and models are not used either. With it, the id stays, and `is_wrong` says from the
    point's settings, sizes and stored rows whether they have to be computed again.
    """

    name: str
    applies: Callable[[Keys], object]
    is_wrong: Callable[[Keys, Rows], object] | None = None


def _single_steps_with_an_intercept(keys: Keys) -> bool:
    if not keys.get("intercept") or keys["solver"] not in ("gd", "sgd"):
        return False
    extras = (keys[f"solver.{name}"] for name in ("momentum", "schedule", "optimizer_options"))
    plain = keys["solver.optimizer"] == "SGD" and not any(extras)
    automatic = keys["solver.optimizer"] == "SGD" and keys["solver.lr"] is None
    leaps = plain and keys.get("solver.leap") is not False
    return keys["solver"] == "sgd" or not (leaps or automatic)


def _output_scale_with_an_adaptive_optimizer(keys: Keys) -> bool:
    scaled = keys.get("model") == "mlp" and keys["model.output_scale"] not in (None, 1)
    return scaled and keys.get("solver.optimizer", "SGD") not in ("SGD", "ASGD")


def _reported_from_afar(keys: Keys, rows: Rows) -> bool:
    """Whether a fit that is far from the exact solution was given that solution's numbers."""
    blank = np.full(len(rows["trial"]), np.nan)
    theory, loo = (~np.isnan(rows.get(name, blank)) for name in ("theory_mse", "loo_mse"))
    return bool(((theory | loo) & ~(rows.get("min_norm_distance", blank) <= _REACHED)).any())


def _cocoa_claimed_too_much(keys: Keys, rows: Rows) -> bool:
    if keys["ridge"] != 0:
        is_near = rows.get("min_norm_distance", np.array(np.nan)) <= _REACHED
        return bool(((rows["status"] == "ok") & ~is_near).any())
    faults = keys["solver.local"] != "exact" or keys["solver.dropout"]
    # Otherwise its theory was that of one round, which is not the exact solution's.
    centralised = keys["params"] <= keys["n"] and keys["solver.rounds"] > 1 and keys["tasks"] == 1
    return bool(faults or centralised) and _reported_from_afar(keys, rows)


def _loose_tolerance(keys: Keys) -> bool:
    return keys["solver"] in ("gd", "sgd") and (keys["solver.tolerance"] or 0) > _REACHED


def _leave_one_out_lost_its_digits(keys: Keys, rows: Rows) -> bool:
    """Under a penalty that is tiny beside the rows' squares, or with none and repeated rows."""
    if "loo_mse" not in rows or "ridge_value" not in rows:
        return False
    error, ridge = rows["loo_mse"], rows["ridge_value"]
    covariance = str(keys.get("data.covariance"))
    of_any_scale = "[" in covariance or "#" in covariance  # given, and not a family
    tiny = (ridge > 0) & (of_any_scale | (ridge < 1e-8 * keys["params"]))
    return bool((np.isfinite(error) & (tiny | ((ridge == 0) & (error > 1e15)))).any())


def _has_theory(keys: Keys, rows: Rows) -> bool:
    return "theory_mse" in rows and not np.isnan(rows["theory_mse"]).all()


def _too_few_latents(keys: Keys, rows: Rows) -> bool:
    return (
        _has_theory(keys, rows) and min(keys["n"], keys["params"]) > keys["data.latent"] ** 3 / 25
    )


def _pool_with_a_kernel(keys: Keys) -> bool:
    model, activation = keys["model"], keys.get("model.activation")
    has_kernel = model == "rff" or (model == "frozen" and activation == "relu")
    return bool(keys["pool"]) and (model == "relu" or (has_kernel and not keys["fake_features"]))


def _relu_needs_a_bias(keys: Keys) -> bool:
    return keys.get("model") == "relu" and keys["data"] in ("table", "wave")


def _rows_may_be_dependent(keys: Keys) -> bool:
    law = keys["model"], keys.get("data.covariance"), keys.get("data.entries")
    direct = keys["solver"] in ("exact", "lmmse") and not keys["intercept"] and not keys["loo"]
    return direct and keys["params"] is not None and law != ("linear", "identity", "normal")


def _wide_with_a_tiny_penalty(keys: Keys, rows: Rows) -> bool:
    ridge = rows.get("ridge_value", np.zeros(1))
    return keys["n"] <= keys["params"] and ((ridge > 0) & (ridge < 1e-10 * keys["params"])).any()


def may_be_scaled_otherwise(rows: np.ndarray, inputs: Sequence[Mapping[str, Any]], n: int) -> bool:
    """Whether some `n` of a table's rows have an input that is constant, or rarely active.

    That takes nine tenths of them to agree on its value, up to rounding.
    """
    for column, cells in zip(inputs, rows.T, strict=False):
        values = np.sort(cells[~np.isnan(cells)])
        needed = int(0.9 * (n - len(cells) + len(values)))
        if not 0 < needed <= len(values):
            return True
        if "categories" in column:  # each is a column of its own, and zero in the other rows
            counts = np.bincount(values.astype(int), minlength=len(column["categories"]))
            if len(values) - counts.min() >= needed:
                return True
            continue
        low, high = values[: len(values) - needed + 1], values[needed - 1 :]
        if (high - low <= 1e-6 * np.maximum(abs(low), abs(high))).any():
            return True
    return False


def _picks_its_step(keys: Keys, *, of_network: bool) -> bool:
    """These go by the keys that a point has, which a user's subclass inherits."""
    is_default = keys.get("solver.optimizer") == "SGD" and keys["solver.lr"] is None
    return is_default and ("model.dtype" in keys) == of_network


def _momentum(keys: Keys, default: float = 0.0) -> float:
    given = (keys["solver.optimizer_options"] or {}).get("momentum", keys["solver.momentum"])
    return float(default if given is None else given)


def _stopped_leaps(keys: Keys) -> bool:
    if not _picks_its_step(keys, of_network=False) or keys.get("solver.leap", False) is False:
        return False
    extras = (keys[f"solver.{name}"] for name in ("momentum", "schedule", "optimizer_options"))
    is_stopped = keys["solver.epochs"] or any(key.startswith("trainer.") for key in keys)
    return bool(is_stopped) and keys["model.loss"] == "squared" and not any(extras)


def _step_was_a_factor_on_the_gradient(keys: Keys) -> bool:
    """That made no difference to plain SGD on a schedule that multiplies the step."""
    if not _picks_its_step(keys, of_network=False):
        return False
    multiplying = (None, "StepLR", "MultiStepLR", "ExponentialLR", "PolynomialLR", "LinearLR")
    is_plain = keys["solver.schedule"] in (*multiplying, "ConstantLR", "CosineAnnealingLR")
    extras = keys["solver.optimizer_options"] or "eta_min" in (
        keys["solver.schedule_options"] or {}
    )
    return bool(extras or not is_plain or ("solver.batch_size" in keys and _momentum(keys)))


def _one_cycle_in_steps(keys: Keys) -> bool:
    if not str(keys.get("solver.schedule")).endswith("OneCycleLR"):
        return False
    options, epochs = keys["solver.schedule_options"] or {}, keys["solver.epochs"] or 0
    return "steps_per_epoch" in options or options.get("total_steps", 0) > epochs


def _cocoa_drew_for_mixed_rows(keys: Keys) -> bool:
    is_by_sample = keys.get("solver.local") == "sgd" or keys.get("solver.message_noise")
    return bool(is_by_sample and keys["intercept"])


def _is_exact_classifier(keys: Keys) -> bool:
    return keys.get("solver") == "exact" and keys.get("model.loss") == "cross_entropy"


def _is_endless_classifier(keys: Keys) -> bool:
    is_linear = keys.get("model.loss") == "cross_entropy" and "model.dtype" not in keys
    return is_linear and keys["ridge"] == 0 and keys.get("solver.epochs", 1) is None


def _may_have_run_away(keys: Keys, rows: Rows) -> bool:
    """Newton's steps could overshoot, and a class with no row let its intercept sink at random."""
    return bool(keys["intercept"] or (rows["status"] == "not_converged").any())


def _tangent_minibatches(keys: Keys) -> bool:
    is_tangent = "model.output_scale" in keys and "model.kernel_limit" in keys
    return is_tangent and "solver.batch_size" in keys


def _has_several_outputs(keys: Keys, rows: Rows) -> bool:
    return bool(keys["threshold"] > keys["n"])


def _network_step_is_cut(keys: Keys, rows: Rows) -> bool:
    """Whether the usual step, which the rows record, may be above the stable one."""
    n, outputs, is_mlp = keys["n"], keys["threshold"] // keys["n"], "model.reuse" in keys
    batch = min(keys.get("solver.batch_size", n) or (125 if is_mlp else 128), n)
    momentum = _momentum(keys, 0.95 if is_mlp else 0.9)
    noise = (n - batch) / (batch * max(n - 1, 1)) / max(1 - momentum, 1e-9)
    curvature = 2 if keys["model.loss"] == "squared" else 1 / outputs
    if not is_mlp:  # the measured gains of narrow nets are far below these
        return bool(keys["width"] > 16 or curvature > 0.1 or noise > 0.1 or keys["ridge"] > n)
    if keys["model.network"] or "model.code" in keys:
        return True
    steps = rows.get("step_size", np.array([np.nan])) * (keys["model.output_scale"] or 1) ** 2
    usual = 1e-9 if np.isnan(steps).any() else float(steps.max())
    input_power = 0.25 / usual - 10
    if keys["model.activation"] == "relu":  # a far row counts too, and the user's data may have any
        input_power = 4 * input_power + 4 if "data.content" not in keys else 1e30
    is_noisy = noise * curvature * (4 * input_power + 3) * usual > 1
    return bool(is_noisy or 0.05 * keys["ridge"] / n > 1 + momentum)


def _trainer_keys_were_mishandled(keys: Keys) -> bool:
    """A callback's state was carried from fit to fit, the decay ignored the Trainer's limits, and
    batch normalisation saw a share of each batch."""
    callbacks = str(keys.get("trainer.callbacks", ""))
    has_state = callbacks.count("EarlyStopping") < max(
        callbacks.count("#"), callbacks.count("_target_")
    )
    is_limited = "trainer.max_epochs" in keys or "trainer.max_steps" in keys
    decays = is_limited and "solver.batch_size" in keys and _picks_its_step(keys, of_network=False)
    return has_state or decays or ("trainer.devices" in keys and keys["model"] in ("cnn", "resnet"))


def _kernel_on_features(keys: Keys) -> bool:
    """Whether a kernel is fitted through its features, as by all but `exact` on least squares."""
    if keys.get("model") != "kernel":
        return False
    return keys["solver"] != "exact" or "trainer" in keys or keys["model.loss"] != "squared"


def _kernel_lost_its_digits(keys: Keys, rows: Rows) -> bool:
    """On features, on the user's data, which may have far rows, or under a tiny penalty."""
    ridge = rows.get("ridge_value", np.zeros(1))
    is_tiny = ((ridge > 0) & (ridge < 1e-11 * keys["n"] ** 2.5)).any()
    return bool(_kernel_on_features(keys) or "data.content" in keys or is_tiny)


def _theory_assumes_gaussian_features(keys: Keys) -> bool:
    is_random = keys["model"] in ("rff", "relu", "kernel", "frozen", "ntk")
    is_nonlinear = is_random or keys.get("data.covariance") == "nonlinear"
    return bool(keys["pool"]) or (keys["data"] == "gaussian" and is_nonlinear)


def _plateau_may_move_statistics(keys: Keys) -> bool:
    is_plateau = str(keys.get("solver.schedule")).endswith("ReduceLROnPlateau")
    is_two_layer = "model.reuse" in keys and not (keys["model.network"] or "model.code" in keys)
    return is_plateau and "model.dtype" in keys and not is_two_layer


def trained_otherwise(keys: Keys, rows: Rows) -> bool:
    """Whether a fit that format 2 began kept its id, although it now takes other steps."""
    is_cut = _picks_its_step(keys, of_network=True) and _network_step_is_cut(keys, rows)
    return is_cut or (_tangent_minibatches(keys) and _has_several_outputs(keys, rows))


CORRECTIONS = (
    Correction("single steps with an intercept", _single_steps_with_an_intercept),
    Correction("output_scale with an adaptive optimiser", _output_scale_with_an_adaptive_optimizer),
    Correction(
        "CoCoA's status and theory",
        lambda keys: keys["solver"] == "cocoa",
        _cocoa_claimed_too_much,
    ),
    Correction("leave-one-out", lambda keys: keys["loo"], _leave_one_out_lost_its_digits),
    Correction(
        "theory of nonlinear inputs",
        lambda keys: keys.get("data.covariance") == "nonlinear",
        _too_few_latents,
    ),
    Correction("theory from a pool's kernel", _pool_with_a_kernel, _has_theory),
    Correction("a bias for ReLU features", _relu_needs_a_bias),
    Correction("theory at a loose tolerance", _loose_tolerance, _reported_from_afar),
    Correction("dependent rows along data.n", _rows_may_be_dependent, _wide_with_a_tiny_penalty),
    Correction("one default step for gradient descent", _stopped_leaps),
    Correction("the default step in the optimiser", _step_was_a_factor_on_the_gradient),
    Correction("OneCycleLR by steps", _one_cycle_in_steps),
    Correction("CoCoA's draws with an intercept", _cocoa_drew_for_mixed_rows),
    Correction(
        "the exact classifier under a Trainer",
        lambda keys: _is_exact_classifier(keys) and "trainer" in keys,
    ),
    Correction("minibatches of samples for ntk", _tangent_minibatches, _has_several_outputs),
    Correction(
        "a stable step for networks",
        lambda keys: _picks_its_step(keys, of_network=True),
        _network_step_is_cut,
    ),
    Correction("callbacks and limits", _trainer_keys_were_mishandled, lambda keys, rows: True),
    Correction("logistic fits that ran away", _is_exact_classifier, _may_have_run_away),
    Correction("validation rows", lambda keys: "'val_" in str(keys.get("trainer.callbacks"))),
    Correction(
        "an end for separable classes",
        _is_endless_classifier,
        lambda keys, rows: (rows.get("train_error", np.zeros(1)) == 0).any(),
    ),
    Correction(
        "kernel features with an intercept",
        lambda keys: _kernel_on_features(keys) and keys["intercept"],
    ),
    Correction(
        "singular kernels and far rows",
        lambda keys: keys.get("model") == "kernel" or keys.get("model.kernel_limit"),
        _kernel_lost_its_digits,
    ),
    Correction(
        "samples for a user's solver",
        lambda keys: "solver.code" in keys and keys["intercept"],
        lambda keys, rows: True,
    ),
    Correction("theory only where it holds", _theory_assumes_gaussian_features, _has_theory),
    Correction("a plateau schedule with batch normalisation", _plateau_may_move_statistics),
)
_BY_NAME = 9  # the first corrections know a model, data set or solver only by its name
REVISION = len(CORRECTIONS)  # what a file written now has been corrected for


def _has_own_class(keys: Keys) -> bool:
    """What a user's class inherits cannot be told from its name."""
    return "model.code" in keys or "data.code" in keys or "solver.code" in keys


def changed_fits(keys: Keys) -> list[str]:
    """The names of the corrections that changed this point's fit, oldest first."""
    by_name = _BY_NAME if _has_own_class(keys) else 0  # so all of those count
    later = (each for each in CORRECTIONS[by_name:] if each.is_wrong is None and each.applies(keys))
    return [each.name for each in (*CORRECTIONS[:by_name], *later)]


def is_outdated(revision: int, keys: Keys, rows: Callable[[], Rows]) -> bool:
    """Whether a point's rows, which `rows` fetches, were found wrong after this revision."""
    return (revision < _BY_NAME and _has_own_class(keys)) or any(
        each.applies(keys) and (each.is_wrong is None or each.is_wrong(keys, rows()))
        for each in CORRECTIONS[revision:]
    )
