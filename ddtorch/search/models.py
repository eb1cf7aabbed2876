"""Feature models as the candidates of a search."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ddtorch.data import Problem
from ddtorch.data.tables.copies import ProblemWithCopies
from ddtorch.lazy import torch
from ddtorch.models import RFF, FeatureModel, Linear, ReLU
from ddtorch.models.base import State
from ddtorch.search.choice import Choice, Family, Fit, Search

# The standard errors by which a model must beat a simpler one. Away from the training rows ReLU
# features go on linearly, while Fourier features fall back to the mean. Leave-one-out sees little
# of that, and on a table with a long tail it can double the error, so they need more evidence.
_MARGINS = {ReLU: 1.0, RFF: 2.0}


def _with_bandwidth(model: Any, bandwidth: float | None) -> FeatureModel:
    tuned: FeatureModel = replace(model, bandwidth=bandwidth) if bandwidth else model
    return tuned


def with_rivals(models: Sequence[FeatureModel]) -> list[FeatureModel]:
    """`models` after the simpler ones that they must beat: linear ridge, and ReLU before RFF."""
    rivals: list[FeatureModel] = [Linear(), ReLU()] if RFF() in models else [Linear()]
    return [*rivals, *(model for model in models if model not in rivals)]


@dataclass(frozen=True)
class ModelSearch:
    """A finished search among feature models, on the first trial of `problem`."""

    problem: Problem
    search: Search
    choice: Choice
    models: dict[Family, FeatureModel]

    @staticmethod
    def run(
        problem: Problem,
        models: Sequence[FeatureModel],
        widths: Sequence[int] | None = None,
        ridges: Sequence[float] | None = None,
    ) -> ModelSearch:
        """`models` go from simple to flexible. None leaves widths or penalties to the search.

        As a rival, the linear model has all its inputs whatever `widths` are.
        """

        def family(model: FeatureModel) -> Family:
            def columns(inputs: torch.Tensor, width: int, bandwidth: float | None) -> torch.Tensor:
                tuned = _with_bandwidth(model, bandwidth)
                features = tuned.features(inputs[None], tuned.draw(problem, 0, width))[0]
                return features * model.scale(width)

            most = model.widest(problem.data)
            own = [most] if most and (widths is None or len(models) > 1) else widths
            is_untuned = getattr(model, "bandwidth", 0) is None
            return Family(model.label(), columns, own, is_untuned, _MARGINS.get(type(model), 1.0))

        families = {family(model): model for model in models}
        inputs, targets = problem.inputs.whole()[0], problem.targets[0]
        counts = None
        if isinstance(problem, ProblemWithCopies):
            firsts, counts = problem.distinct()
            inputs, targets = inputs[firsts], targets[firsts]
        search = Search(inputs, targets, problem.data.has_classes, ridges, counts)
        return ModelSearch(problem, search, search.choose(list(families)), families)

    def model(self, fit: Fit) -> FeatureModel:
        """The settings that give this fit's features."""
        return _with_bandwidth(self.models[fit.family], fit.bandwidth)

    def state(self, fit: Fit) -> State:
        """What that model's `predict` needs."""
        model = self.model(fit)
        weights = fit.weights * model.scale(fit.width)
        drawn = model.draw(self.problem, 0, fit.width)[0]
        return {"drawn": drawn, "weights": weights, "bias": fit.intercept}
