"""What is drawn over the measurements: each formula attaches itself to the rows it applies to."""

from ddtorch.job import Job
from ddtorch.overlay import centralised, kernel, partitioned, pool
from ddtorch.overlay.rows import Overlay


def attach(job: Job) -> None:
    overlay, lead = Overlay(job), job.lead
    kernel.attach(overlay)
    if lead.bias_variance:
        centralised.measure_bias_variance(overlay)
    predict(job)


def predict(job: Job) -> None:
    """Add the formulas' columns alone, which fits nothing."""
    overlay, lead = Overlay(job), job.lead
    if not lead.theory:
        return
    if lead.pool:
        pool.attach(overlay)
    elif lead.knows_truth:
        if lead.tasks == 1:
            centralised.attach(overlay)
        partitioned.attach(overlay)
