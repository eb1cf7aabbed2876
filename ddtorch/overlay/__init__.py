"""What is drawn over the measurements: each formula attaches itself to the rows it applies to."""

import numpy as np

from ddtorch.engines.workspace import Workspace
from ddtorch.overlay import (
    centralised,
    classification,
    descent,
    diagnostics,
    kernel,
    moments,
    partitioned,
    random_features,
)
from ddtorch.overlay.rows import COPIES, Overlay
from ddtorch.scores.rows import Rows

_FEW_COPIES = 0.95  # the least share of distinct rows at which they pass for independent


def attach(work: Workspace, rows: Rows) -> None:
    """Add every column that the engine does not: reference fits, diagnostics and the formulas."""
    overlay, lead = Overlay(work, rows), work.lead
    kernel.attach(overlay)
    if lead.bias_variance:
        centralised.measure_bias_variance(overlay)
    if lead.diagnostics:
        diagnostics.attach(overlay)
    predict(work, rows)


def predict(work: Workspace, rows: Rows) -> None:
    """Add the formulas' columns alone, which fits nothing."""
    overlay, lead = Overlay(work, rows), work.lead
    if not lead.theory:
        return
    if lead.pool and (lead.source.distinct_share < _FEW_COPIES or lead.source.repeats_rows):
        overlay.withhold(range(len(work.points)), np.array(True), COPIES)
        overlay.explain_gaps()
        return
    random_features.attach(overlay)
    if lead.pool:
        moments.attach(overlay)
        overlay.explain_gaps()  # a pool asks for theory on every row
    elif lead.knows_truth:
        if lead.tasks == 1:
            descent.attach(overlay)
            centralised.attach(overlay)
        partitioned.attach(overlay)
    else:
        classification.attach(overlay)
