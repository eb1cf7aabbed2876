"""What is drawn over the measurements: each formula attaches itself to the rows it applies to."""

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
from ddtorch.overlay.rows import Overlay
from ddtorch.scores.rows import Rows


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
