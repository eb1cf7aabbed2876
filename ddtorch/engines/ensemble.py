"""Ensembles: the mean of several fits on the same data, each with its own random draws."""

from __future__ import annotations

import copy
import gc
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ddtorch.data import Problem
from ddtorch.draws import Draws
from ddtorch.engines.base import Engine, checked
from ddtorch.engines.checkpoints import Checkpoint
from ddtorch.engines.curve import Curve
from ddtorch.engines.memory import model_entries
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.files import on_cpu
from ddtorch.models.base import State, TrainedModel
from ddtorch.scores.losses import LOSSES
from ddtorch.scores.predictions import errors
from ddtorch.scores.rows import Outcome
from ddtorch.scores.weights import WEIGHT_SCORES

_WORTH_COLLECTING = 2**19  # entries in one member, of which there may be thousands
# Scores of single members that describe the ensemble too.
_COMBINED: dict[str, Callable[[list[float]], Any]] = {
    **dict.fromkeys((*WEIGHT_SCORES, "ridge_value", "step_size", "best_epoch"), np.mean),
    "min_norm_distance": np.max,
}


def joined(states: Sequence[State]) -> State | None:
    """The saved model of an ensemble, from those of its members."""
    return {"ensemble": {str(number): own for number, own in enumerate(states)}} if states else None


@dataclass(frozen=True, kw_only=True)
class Member(Workspace):
    """The workspace of one member. Member 0 is the model that a run without an ensemble fits."""

    whole: Workspace
    number: int

    @staticmethod
    def of(whole: Workspace, number: int, keeps_model: bool) -> Member:
        return Member(whole.points, whole.trials, None, keeps_model, whole=whole, number=number)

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

    def curve(
        self, index: Sequence[int], logs: Sequence[int], counts_entries: bool = False
    ) -> Curve:
        """A member's training curve is not the ensemble's, so none is stored."""
        keeps_best = self.lead.solver.keeps_best
        return Curve(index, self.trials, logs, is_stored=False, keeps_best=keeps_best)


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
        """Each member predicts through its model, which is dropped unless it is to be saved."""
        own = self._predictions(points) + 2 * model_entries(points[-1])
        return self.member.memory(points, trials) + trials * own

    def batches_trials(self, point: Point) -> bool:
        return False

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        lead, problem, model = work.lead, work.problem(), checked(work.lead.model, TrainedModel)
        splits = {"train": (problem.inputs.whole(), problem.targets), "test": problem.test}
        if problem.data.n_val:
            splits["val"] = problem.validation
        sums: dict[str, Any] = defaultdict(float)
        outcomes, states = [], []
        for number in range(lead.ensemble):
            (outcome,) = self.member.fit(Member.of(work, number, keeps_model=True))
            assert outcome.model is not None
            state = on_cpu(outcome.model)
            for split, (inputs, _) in splits.items():
                sums[split] += model.predict(state, inputs[0].cpu())
            outcomes.append(replace(outcome, model=None))
            if work.keeps_model:
                states.append(state)
            del outcome, state  # or the next member would be fitted beside this one
            if self.name == "lightning" and self.memory(work.points, 1) > _WORTH_COLLECTING:
                gc.collect()  # a Trainer and all that it holds refer to each other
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
        yield Outcome([0], scores, converged, stopped, model=joined(states))
