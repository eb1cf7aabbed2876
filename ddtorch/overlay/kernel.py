"""The infinite-width limit of a random-feature model: kernel ridge regression."""

from __future__ import annotations

from ddtorch.data import Problem
from ddtorch.lazy import torch
from ddtorch.linalg.system import EPS, trusted_cholesky
from ddtorch.models.random_features import RandomFeatures
from ddtorch.overlay.rows import Overlay
from ddtorch.scores.predictions import errors

_ROWS_AT_ONCE = 1024


def _predictions(
    model: RandomFeatures, problem: Problem, n: int, ridge: float, intercept: bool
) -> torch.Tensor:
    inputs, y = problem.inputs.whole()[:, :n], problem.targets[:, :n]
    gram = model.kernel(problem, inputs, inputs)
    means, offset = gram.mean(1, keepdim=True) * intercept, y.mean(1, keepdim=True) * intercept
    if intercept:
        # Centring makes the constant vector a null direction; any eigenvalue there will do.
        gram.sub_(means).sub_(means.mT).add_(means.mean(2, keepdim=True) + 1 / n)
    gram.diagonal(dim1=1, dim2=2).add_(ridge)
    lower = trusted_cholesky(gram)
    if lower is None:
        duals = torch.linalg.pinv(gram, rtol=EPS * n, hermitian=True) @ (y - offset)
    else:
        duals = torch.cholesky_solve(y - offset, lower)
    blocks = problem.test[0].split(_ROWS_AT_ONCE, 1)
    return offset + torch.cat(
        [(model.kernel(problem, b, inputs) - means) @ duals for b in blocks], 1
    )


def attach(overlay: Overlay) -> None:
    work, model = overlay.work, overlay.work.lead.model
    if not isinstance(model, RandomFeatures) or not model.kernel_limit:
        return
    limits: dict[tuple[int, float], list[int]] = {}
    for position, (point, penalty) in enumerate(zip(work.points, overlay.penalties, strict=True)):
        limits.setdefault((point.n, float(penalty or point.ridge)), []).append(position)
    problem = work.problem()
    for (n, ridge), index in limits.items():
        predictions = _predictions(model, problem, n, ridge, work.lead.intercept)[:, :, None]
        overlay.rows.put(
            index, errors("kernel", predictions, problem.test[1], problem.data.has_classes)
        )
