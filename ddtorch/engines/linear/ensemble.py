"""Ensembles under `solver=exact`, whose widths and penalties share their work."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ddtorch.engines.base import Sharing, checked
from ddtorch.engines.ensemble import EnsembleEngine, Member, joined
from ddtorch.engines.references import exact_fits
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.files import on_cpu
from ddtorch.lazy import torch
from ddtorch.models import LinearModel
from ddtorch.models.base import State
from ddtorch.scores.losses import SQUARED
from ddtorch.scores.predictions import Scores, errors
from ddtorch.scores.rows import Outcome
from ddtorch.scores.weights import Weights, weight_scores


def _written_over(old: Any, new: Any) -> Any:
    """`new`, in the tensors of `old` where they have room for it."""
    if isinstance(new, dict):
        return {key: _written_over(old.get(key), item) for key, item in new.items()}
    has_room = torch.is_tensor(old) and torch.is_tensor(new) and old.shape == new.shape
    return old.copy_(new.detach()) if has_room else on_cpu(new)


def _keep(state: State, states: list[State], number: int, count: int) -> None:
    """The first member makes room for all. Allocated one by one between the fits, they would
    leave as much memory again in gaps that the allocator cannot reuse."""
    if not states:
        compact = on_cpu(state)
        states += [copy.deepcopy(compact) for _ in range(count)]
    states[number] = _written_over(states[number], state)


@dataclass(frozen=True)
class ExactEnsembleEngine(EnsembleEngine):
    """Each member's exact fits share their factorisations across the widths and penalties."""

    def sharing(self, point: Point) -> Sharing:
        return self.member.sharing(point)[:1]

    def batches_trials(self, point: Point) -> bool:
        return True

    def memory(self, points: Sequence[Point], trials: int) -> int:
        """It predicts from each member's design, and so needs no member's model."""
        return self.member.memory(points, trials) + trials * self._predictions(points)

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        lead, points, problem = work.lead, work.points, work.problem()
        y, y_test, count = problem.targets, problem.test[1], lead.ensemble
        states: list[State] = []
        model, (trials, _, outputs) = checked(lead.model, LinearModel), y.shape
        residuals, test = (
            y.new_zeros(trials, own.shape[1], len(points), outputs) for own in (y, y_test)
        )
        scales = y.new_tensor([point.scale for point in points])
        means: Scores = defaultdict(lambda: y.new_zeros(trials, len(points)))
        for number in range(count):
            design = Member.of(work, number, keeps_model=False).design()
            system = design.system()
            for fits in exact_fits(system, design, points):
                assert fits.weights is not None and fits.ridge is not None
                index, fitted = list(fits.index), design.train.times(fits.weights, fits.widths)
                missed = design.by_sample(system.to_samples(design.y[:, :, None] - fitted))
                residuals[:, :, index] += missed / count
                test[:, :, index] += design.finish(fits.predict(design.test.hold())) / count
                own = weight_scores(Weights(fits.weights, scales[index]))
                for name, values in (
                    own | {"ridge_value": fits.ridge * scales[index] ** 2}
                ).items():
                    means[name][:, index] += values / count
                if work.keeps_model and len(points) - 1 in index:
                    last = fits.weights[:, :, index.index(len(points) - 1), None]
                    _keep(model.export(design, lead.width, last), states, number, count)
        classes = lead.source.has_classes
        scores = errors("train", y[:, :, None] - residuals, y, classes, SQUARED)
        scores |= errors("test", test, y_test, classes, SQUARED)
        yield Outcome(range(len(points)), scores | means, model=joined(states))
