"""Linear classifiers on isotropic Gaussian inputs, under either loss."""

from __future__ import annotations

import numpy as np

from ddtorch import theory
from ddtorch.data import Gaussian
from ddtorch.engines.stages import is_least_squares
from ddtorch.overlay.rows import Overlay
from ddtorch.theory.numbers import ratio


def attach(overlay: Overlay) -> None:
    work, lead, data = overlay.work, overlay.work.lead, overlay.work.lead.source
    if not (lead.model.uses_inputs_as_they_are and lead.model.has_formula(lead)):
        return
    assert isinstance(data, Gaussian)
    # Under cross-entropy every engine is held to the one exact fit, so `ridge` is the claim.
    is_squared = is_least_squares(lead)
    claims = overlay.penalties if is_squared else [point.ridge for point in work.points]
    index = [j for j, claim in enumerate(claims) if isinstance(claim, float)]
    if not (index := [j for j in index if overlay.reached[:, j].any()]):
        return
    n, width, p = np.array(
        [(q.n, q.width, q.params) for q in map(work.points.__getitem__, index)]
    ).T
    truth = data.law(work.draws)
    included = truth.included_power[:, width].cpu().numpy()
    share = ratio(
        included, included + truth.missing_power[:, width].cpu().numpy() + truth.noise_var
    )
    # A label that is redrawn keeps its class half of the time.
    law = n, p, [claims[j] for j in index], share.round(12), data.label_noise / 2
    error = (theory.least_squares_error if is_squared else theory.logistic_error)(*law)
    overlay.put(index, theory_error=error, theory_kind="asymptotic")
