"""`model.kernel_limit`: the kernel machine that a model tends to, fitted on the same data."""

from __future__ import annotations

from collections import defaultdict

from ddtorch.engines.linear.kernel import fit_kernel
from ddtorch.models.kernel import FiniteKernelModel
from ddtorch.overlay.rows import Overlay


def limit_ridge(overlay: Overlay, position: int) -> float:
    """The penalty that the solver claims, or else the one that the point asks for."""
    return float(overlay.penalties[position] or overlay.work.points[position].ridge)


def attach(overlay: Overlay) -> None:
    work, model = overlay.work, overlay.work.lead.model
    if not isinstance(model, FiniteKernelModel) or not model.kernel_limit:
        return
    limit, sharers = model.limit(work.problem()), defaultdict(list)
    for position, point in enumerate(work.points):
        sharers[point.n, limit_ridge(overlay, position) / limit.gain].append(position)
    (counts, ridges), positions = zip(*sharers, strict=True), list(sharers.values())
    fitted = fit_kernel(limit, work.problem(), counts, ridges, intercept=work.lead.intercept)
    for fits, scores in fitted:
        for column, place in enumerate(fits.index):
            own = {k.replace("test", "kernel"): v[:, column, None] for k, v in scores.items()}
            overlay.rows.put(positions[place], own)
