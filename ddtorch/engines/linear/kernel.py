"""The `kernel` engine: kernel ridge regression from the kernel matrix itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from ddtorch.data import Problem
from ddtorch.data.tables.copies import ProblemWithCopies
from ddtorch.engines.base import Engine, Sharing, checked
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.features.kernels import Limit
from ddtorch.lazy import torch
from ddtorch.linalg.kernel_ridge import KernelFits, kernel_path
from ddtorch.models import Kernel
from ddtorch.models.kernel import ROWS_AT_ONCE
from ddtorch.scores.linear import with_losses
from ddtorch.scores.predictions import Scores, errors
from ddtorch.scores.rows import Outcome
from ddtorch.scores.weights import Weights, needs_values, weight_scores


def fit_kernel(
    limit: Limit,
    problem: Problem,
    counts: Sequence[int],
    ridges: Sequence[float | None],
    *,
    intercept: bool,
    loo: bool = False,
) -> list[tuple[KernelFits, Scores]]:
    """The fits of `kernel_path` on the problem's first samples, each with its test scores."""
    inputs, (test, wanted) = problem.inputs.whole()[:, : max(counts)], problem.test
    gram, y = limit.between(inputs, inputs), problem.targets - limit.shift
    firsts = (
        problem.draws.tensor(problem.originals) if isinstance(problem, ProblemWithCopies) else None
    )
    batches = list(
        kernel_path(gram, y, counts, ridges, intercept=intercept, loo=loo, originals=firsts)
    )
    del gram
    totals: list[Scores] = [{} for _ in batches]
    for rows, targets in zip(
        test.split(ROWS_AT_ONCE, 1), wanted.split(ROWS_AT_ONCE, 1), strict=True
    ):
        cross, share = limit.between(rows, inputs), rows.shape[1] / test.shape[1]
        for fits, total in zip(batches, totals, strict=True):
            scores = errors(
                "test", fits.predict(cross), targets - limit.shift, problem.data.has_classes
            )
            total |= {name: total.get(name, 0) + share * value for name, value in scores.items()}
    return list(zip(batches, totals, strict=True))


@dataclass(frozen=True)
class KernelEngine(Engine):
    """One kernel matrix serves a sweep's sample counts and penalties. Counts share a Cholesky
    factor, and many penalties an eigendecomposition."""

    name: ClassVar[str] = "kernel"

    def supports(self, point: Point) -> bool:
        model, solver = point.model, point.solver
        is_ridge = solver.algorithm == "exact" and solver.penalty(point) is not None
        is_kernel = isinstance(model, Kernel) and point.is_least_squares
        return is_kernel and is_ridge and not needs_values()  # it never forms the weights

    def sharing(self, point: Point) -> Sharing:
        return (("ridge", "data.n") if point.data.nested_in_rows else ("ridge",),)

    def memory(self, points: Sequence[Point], trials: int) -> int:
        lead = points[-1]
        decomposes = len({point.ridge for point in points}) > 3 or lead.ridge == "loo"
        matrices = 5 if decomposes else 4 if lead.loo else 2
        each_row = matrices * lead.n + ROWS_AT_ONCE + 4 * len(points) * lead.source.outputs
        return trials * lead.n * each_row

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        lead, problem, model = work.lead, work.problem(), checked(work.lead.model, Kernel)
        counts, asked = [p.n for p in work.points], [p.solver.penalty(p) for p in work.points]
        ridges = [None if isinstance(ridge, str) else ridge for ridge in asked]
        options = {"intercept": lead.intercept, "loo": lead.loo}
        for fits, scores in fit_kernel(model.limit(problem), problem, counts, ridges, **options):
            samples = fits.ridge.new_tensor([counts[position] for position in fits.index])
            scores |= {
                "train_mse": fits.train_sse / samples,
                **weight_scores(Weights(None, unscaled_norm=fits.squared_norm.sqrt())),
                "ridge_value": fits.ridge,
                "rank": torch.where(fits.ridge == 0, fits.rank, torch.nan),
            }
            if fits.loo_sse is not None:
                wanted = samples.new_tensor([lead.loo or ridges[j] is None for j in fits.index])
                scores["loo_mse"] = torch.where(wanted > 0, fits.loo_sse / samples, torch.nan)
            state = None
            if work.keeps_model and len(counts) - 1 in fits.index:
                place = fits.index.index(len(counts) - 1)
                state = model.state_of(problem, fits.duals[0, :, place], fits.offsets[0, place])
            yield Outcome(fits.index, with_losses(scores), model=state)
