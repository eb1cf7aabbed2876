"""Ensembles: the mean of several fits on the same data, each with its own random draws."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ddtorch.data import Problem
from ddtorch.draws import Draws
from ddtorch.engines.base import Engine, Sharing
from ddtorch.engines.checkpoints import Checkpoint
from ddtorch.engines.curve import Curve
from ddtorch.engines.references import exact_fits
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.files import on_cpu
from ddtorch.linalg.system import squares
from ddtorch.models import LinearModel
from ddtorch.models.base import State, TrainedModel
from ddtorch.scores.linear import with_losses
from ddtorch.scores.losses import LOSSES
from ddtorch.scores.predictions import errors
from ddtorch.scores.rows import Outcome

# Scores of single members that describe the ensemble too.
_COMBINED: dict[str, Callable[[list[float]], Any]] = {
    **dict.fromkeys(("weight_norm", "ridge_value", "step_size", "distance_from_init"), np.mean),
    "min_norm_distance": np.max,
}


def _joined(states: Sequence[State]) -> State | None:
    return {"ensemble": {str(number): own for number, own in enumerate(states)}} if states else None


@dataclass(frozen=True, kw_only=True)
class _Member(Workspace):
    """The workspace of one member. Member 0 is the model that a run without an ensemble fits."""

    whole: Workspace
    number: int

    @staticmethod
    def of(whole: Workspace, number: int, keeps_model: bool) -> _Member:
        return _Member(whole.points, whole.trials, None, keeps_model, whole=whole, number=number)

    @cached_property
    def draws(self) -> Draws:
        return replace(self.whole.draws, member=self.number)

    def problem(self, task: int = 0) -> Problem:
        shared = self.whole.problem(task)
        own = copy.copy(shared)
        own.draws, own.draw_test = self.draws, lambda: shared.test
        return own

    def checkpoint(self, *stage: Any, among: Sequence[Point] | None = None) -> Checkpoint:
        return self.whole.checkpoint("member", self.number, *stage, among=among)

    def curve(self, index: Sequence[int], logs: Sequence[int]) -> Curve:
        """A member's training curve is not the ensemble's, so none is kept."""
        return Curve(index, self.trials, ())


@dataclass(frozen=True)
class EnsembleEngine(Engine):
    """Has the engine `member` fit one member at a time, and scores their mean prediction."""

    member: Engine

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.member.name

    def check(self, point: Point) -> None:
        self.member.check(point)

    @staticmethod
    def _predictions(points: Sequence[Point]) -> int:
        lead = points[-1]
        return 2 * len(points) * (lead.n + lead.source.test_rows) * lead.source.outputs

    def memory(self, points: Sequence[Point], trials: int) -> int:
        return self.member.memory(points, trials) + trials * self._predictions(points)

    def trial_weight(self, points: Sequence[Point]) -> int:
        return self.member.trial_weight(points) + self._predictions(points)

    def trials_per_job(self, points: Sequence[Point]) -> int:
        return 1

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        lead, problem, model = work.lead, work.problem(), work.lead.model
        assert isinstance(model, TrainedModel)
        splits = {"train": (problem.inputs.whole(), problem.targets), "test": problem.test}
        sums: dict[str, Any] = defaultdict(float)
        outcomes, states = [], []
        for number in range(lead.ensemble):
            (outcome,) = self.member.fit(_Member.of(work, number, keeps_model=True))
            assert outcome.model is not None
            state = on_cpu(outcome.model)
            for split, (inputs, _) in splits.items():
                sums[split] += model.predict(state, inputs[0].cpu())
            outcomes.append(replace(outcome, model=None))
            if work.keeps_model:
                states.append(state)
        scores: dict[str, Any] = {
            name: combine([float(outcome.scores[name]) for outcome in outcomes])
            for name, combine in _COMBINED.items()
            if name in outcomes[0].scores
        }
        loss = LOSSES[model.loss]
        for split, (_, targets) in splits.items():
            outputs = loss.outputs(sums[split] / lead.ensemble)[None, :, None].to(targets)
            scores |= errors(split, outputs, targets, problem.data.has_classes, loss)
        if not all(np.isfinite(float(outcome.scores["train_mse"])) for outcome in outcomes):
            scores["train_mse"] = np.inf
        converged = all(bool(outcome.converged) for outcome in outcomes)
        stopped = all(outcome.stopped or bool(outcome.converged) for outcome in outcomes)
        yield Outcome([0], scores, converged, stopped, model=_joined(states))


@dataclass(frozen=True)
class ExactEnsembleEngine(EnsembleEngine):
    """Each member's exact fits share their factorisations across the widths and penalties."""

    def sharing(self, point: Point) -> Sharing:
        return self.member.sharing(point)[:1]

    def trials_per_job(self, points: Sequence[Point]) -> int:
        return Engine.trials_per_job(self, points)

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        lead, points, (_, targets) = work.lead, work.points, work.problem().test
        assert isinstance(lead.model, LinearModel)
        like, count, states = work.problem().targets, lead.ensemble, []
        trials, _, outputs = like.shape
        test = like.new_zeros(trials, targets.shape[1], len(points), outputs)
        norms, ridges = like.new_zeros(2, trials, len(points))
        residuals = None
        for number in range(count):
            design = _Member.of(work, number, keeps_model=False).design()
            if residuals is None:
                residuals = design.y.new_zeros(*design.y.shape[:2], len(points), design.y.shape[2])
            for fits in exact_fits(design.system(), design, points):
                assert fits.weights is not None and fits.ridge is not None
                index, fitted = list(fits.index), design.train.times(fits.weights, fits.widths)
                residuals[:, :, index] += (design.y[:, :, None] - fitted) / count
                test[:, :, index] += design.finish(fits.predict(design.test.hold())) / count
                norms[:, index] += fits.norm() / count
                ridges[:, index] += fits.ridge / count
                if work.keeps_model and len(points) - 1 in index:
                    last = fits.weights[:, :, index.index(len(points) - 1), None]
                    states.append(lead.model.export(design, lead.width, last))
        assert residuals is not None
        scales = like.new_tensor([point.scale for point in points])
        scores = errors("test", test, targets, lead.source.has_classes) | {
            "train_mse": squares(residuals) / lead.n,
            "weight_norm": norms / scales,
            "ridge_value": ridges * scales**2,
        }
        yield Outcome(range(len(points)), with_losses(scores), model=_joined(states))
