"""`search=true`: choose a model first, then sweep only the curves that show where it stands."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ddtorch.draws import Draws
from ddtorch.experiment import Point
from ddtorch.models import FeatureModel
from ddtorch.search.choice import Fit, is_quick, memory, widest
from ddtorch.search.models import ModelSearch, with_rivals
from ddtorch.solvers import Exact
from ddtorch.sweeps import limits
from ddtorch.sweeps.spacing import AUTO_RIDGES, auto_widths
from ddtorch.views.recommendation import Recommendation


class Searched(NamedTuple):
    """The points to run in place of a sweep's own, and a recommendation for each data set."""

    points: list[Point]
    recommendations: list[Recommendation]


def can_search(points: Sequence[Point]) -> bool:
    """Whether a search is asked for, and every point is the ridge fit that it would score."""
    return all(
        point.search
        and isinstance(point.model, FeatureModel)
        and point.model.loss == "squared"
        and type(point.solver) is Exact
        and point.intercept
        and point.loo
        and not point.fake_features
        for point in points
    )


def _curves(fitted: Point, widths: Sequence[int] | None, ridges: Sequence[float]) -> list[Point]:
    """The model of `fitted` at other widths and penalties.

    Without `widths`, a penalised curve is smooth and halves the fitted width. The unpenalised
    one needs the close spacing of `width=auto` for its peak, and ends where it would be slow.
    """
    smooth = {fitted.width >> times or 1 for times in range(9)}
    peaked = {
        width
        for width in auto_widths(fitted)
        if width <= max(fitted.width, 3 * fitted.n) and is_quick(fitted.n, width)
    }
    return [
        replace(fitted, width=width, ridge=ridge)
        for ridge in ridges
        for width in widths or sorted(smooth if ridge else peaked)
    ]


def _search_among(points: list[Point], label: str) -> tuple[list[Point], Recommendation]:
    """For points on the same training rows. `width=auto`, and `ridge=auto` or `loo`, are open."""
    lead = points[0]
    models: list[Any] = list({id(point.model): point.model for point in points}.values())
    widths = sorted({point.width for point in points})
    ridges = sorted({point.ridge for point in points if isinstance(point.ridge, float)})
    any_width = all(
        {point.width for point in points if point.model is model}
        == set(auto_widths(replace(lead, model=model, width=1)))
        for model in models
    )
    any_ridge = ridges == list(AUTO_RIDGES) or any(point.ridge == "loo" for point in points)
    rows, inputs = lead.n, lead.source.inputs
    most = widest(rows, inputs) if any_width else widths[-1]
    costliest = ("width", most) if most > inputs else ("data.n", rows)
    limits.check_main_memory(memory(rows, min(inputs, most), max(most, inputs)), *costliest)
    problem = lead.source.sample(Draws(lead.seed, (0,)))
    found = ModelSearch.run(
        problem, with_rivals(models), None if any_width else widths, None if any_ridge else ridges
    )

    def point(fit: Fit) -> Point:
        return replace(lead, model=found.model(fit), width=fit.width, ridge=fit.ridge)

    choice = found.choice
    chosen, linear, flexible = map(point, (choice.best, choice.finalists[0], choice.flexible))
    curves = _curves(
        flexible,
        None if any_width else widths,
        [0.0, choice.flexible.ridge] if any_ridge else ridges,
    )

    test = problem.test[1][0]
    mean, classes = problem.targets[0].mean(0), lead.data.has_classes
    mistakes = (test.argmax(1) != mean.argmax()) if classes else (test - mean).square().sum(1)
    recommendation = Recommendation(
        label=label,
        chosen=chosen.id,
        curves=frozenset(point.id for point in curves),
        linear=linear.id,
        bandwidth=choice.best.bandwidth,
        estimates={f.family.name: f.loo_error if classes else f.loo_mse for f in choice.finalists},
        constant_error=float(mistakes.double().mean()),
        test_rows=len(test),
        has_classes=classes,
    )
    return [*curves, linear, chosen], recommendation


def searched(points: Sequence[Point]) -> Searched:
    """Search once for each set of training rows, among the models that are swept on it."""
    by_rows = defaultdict(list)
    for point in points:
        by_rows[repr([point.data.identity, point.seed])].append(point)
    leads = [{**alike[0].data.identity, "seed": alike[0].seed} for alike in by_rows.values()]
    keys = [key for key in leads[0] if len({repr(lead.get(key)) for lead in leads}) > 1]
    found = [
        _search_among(alike, " ".join(f"{key}={lead.get(key)}" for key in keys))
        for alike, lead in zip(by_rows.values(), leads, strict=True)
    ]
    distinct = {point.id: point for own, _ in found for point in own}
    return Searched(list(distinct.values()), [recommendation for _, recommendation in found])
