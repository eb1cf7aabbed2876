"""Linear classifiers on isotropic Gaussian inputs, under either loss."""

from __future__ import annotations

import numpy as np

from ddtorch import theory
from ddtorch.data import Gaussian
from ddtorch.overlay.rows import Overlay
from ddtorch.theory.numbers import ratio


def attach(overlay: Overlay) -> None:
    work, lead, data = overlay.work, overlay.work.lead, overlay.work.lead.source
    if not (lead.model.uses_inputs_as_they_are and lead.model.has_formula(lead)):
        return
    assert isinstance(data, Gaussian)
    # Under cross-entropy every engine is held to the one exact fit, so `ridge` is the claim.
    is_squared = lead.is_least_squares
    claims = overlay.penalties if is_squared else [point.ridge for point in work.points]
    index = [j for j, claim in enumerate(claims) if isinstance(claim, float)]
    if not (index := [j for j in index if overlay.reached[:, j].any()]):
        return
    points, truth = [work.points[j] for j in index], data.law(work.draws)
    n, width, p = np.array([(point.n, point.width, point.params) for point in points]).T
    included = truth.included_power[:, width].cpu().numpy()
    rest = truth.missing_power[:, width].cpu().numpy() + truth.noise_var
    share = ratio(included, included + rest).round(12)  # so that equal trials are solved once
    ridge, flip = (
        np.array([claims[j] for j in index]),
        data.label_noise / 2,
    )  # half keep their class
    formula = theory.least_squares_error if is_squared else theory.logistic_error
    overlay.put(index, theory_error=formula(n, p, ridge, share, flip), theory_kind="asymptotic")
