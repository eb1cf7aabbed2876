"""Every change to the numbers that given settings produce: a fix, or a new meaning of `null`.

Rows stored before such a change still open, but no longer count as done. A rerun computes them
again, and from then on only the new ones are shown.

Add an entry at the end of `CORRECTIONS`, and never remove or move one: a stored file says how many
of them it was written after. The changelog tells users the same in words.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Keys = Mapping[str, Any]  # a point's dotted keys and their values
Rows = Mapping[str, np.ndarray]  # the columns of one point's stored rows, a value for each trial
_REACHED = 1e-3  # the `min_norm_distance` within which a fit is the exact solution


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
)
REVISION = len(CORRECTIONS)  # what a file written now has been corrected for


def _has_own_class(keys: Keys) -> bool:
    """What a user's class inherits cannot be told from its name, so every correction counts."""
    return "model.code" in keys or "data.code" in keys or "solver.code" in keys


def changed_fits(keys: Keys) -> list[str]:
    """The names of the corrections that changed this point's fit, oldest first."""
    if _has_own_class(keys):
        return [each.name for each in CORRECTIONS]
    return [each.name for each in CORRECTIONS if each.is_wrong is None and each.applies(keys)]


def is_outdated(revision: int, keys: Keys, rows: Callable[[], Rows]) -> bool:
    """Whether a point's rows, which `rows` fetches, were found wrong after this revision."""
    return any(
        _has_own_class(keys)
        or (each.applies(keys) and (each.is_wrong is None or each.is_wrong(keys, rows())))
        for each in CORRECTIONS[revision:]
    )
