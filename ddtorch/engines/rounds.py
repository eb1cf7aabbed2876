"""The `rounds` engine: CoCoA, with faultless rounds merged, in one process or across several."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, ClassVar

from ddtorch.engines.base import Sharing
from ddtorch.engines.checkpoints import Checkpoint
from ddtorch.engines.curve import Curve, checks, marks
from ddtorch.engines.linear_training import LinearTraining, one_by_one
from ddtorch.engines.memory import LinearSizes
from ddtorch.engines.stages import (
    Converged,
    Learnt,
    PlainTraining,
    StagedEngine,
    Visit,
    is_least_squares,
    without_blow_ups,
)
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.features.design import Design
from ddtorch.lazy import torch
from ddtorch.linalg.snapshots import Snapshots
from ddtorch.linalg.system import squares
from ddtorch.ranks import Shard, own_nodes
from ddtorch.scores.predictions import Scores
from ddtorch.solvers.cocoa import CoCoA
from ddtorch.solvers.linear import REACHED

_BETWEEN_CHECKPOINTS = 1000  # rounds that are not merged
_LOOK_AHEAD = 1024  # merged rounds go up to this many times those taken so far, in one call
_MOST_STOPS = 256  # and give the weights at up to this many positions
# Points that differ only in these keys have the same features and the same exact solution.
_OWN_KEYS = (
    *("partitions", "solver.first_block", "solver.nodes", "solver.rounds"),
    *("solver.dropout", "solver.message_noise", "solver.local_steps"),
)


def _solver(point: Point) -> CoCoA:
    assert isinstance(point.solver, CoCoA)
    return point.solver


def _own_blocks(point: Point) -> list[slice]:
    """The columns of each block that this process runs."""
    sizes = _solver(point).sizes(point)
    edges = list(accumulate(sizes, initial=0))
    nodes = own_nodes(len(sizes)) if _solver(point).processes > 1 else range(len(sizes))
    return [slice(edges[node], edges[node + 1]) for node in nodes]


def _converged(visit: Visit) -> Converged:
    """The gradient must have all but vanished, and a penalised fit must be at the ridge solution.

    A tiny penalty has a tiny gradient wherever the fit interpolates, however far off that is.
    """
    stage, point, solver = visit.stage, visit.lead, _solver(visit.lead)
    train, y = stage.design.train, stage.design.y[:, :, None]
    first_slope = squares(train.transposed_times(y, [point.params]))
    is_tall = point.knows_truth and point.params <= point.n

    def converged(weights: torch.Tensor) -> torch.Tensor:
        slope = train.transposed_times(y - train.times(weights), [point.params])
        size = squares(slope - stage.ridge[:, None, :, None] * weights)
        flat: torch.Tensor = size <= solver.tolerance**2 * first_slope
        if stage.exact is not None:
            return flat & ((stage.ridge == 0) | (stage.distance(weights) <= REACHED))
        # The distance from the ridge solution is at most the slope's size over λ.
        near = size <= (REACHED * stage.ridge) ** 2 * squares(weights)
        return flat & ((stage.ridge == 0) | near | is_tall)

    return converged


def _checks(solver: CoCoA) -> list[int]:
    return checks(solver.rounds, 2.0) if solver.tolerance else [solver.rounds]


def _optimizer_options(visit: Visit) -> dict[str, Any]:
    draws = visit.work.draws
    streams = {"seed": draws.seed, "trials": draws.trials, "visit": visit.stage.visit}
    return _solver(visit.lead).optimizer_options | streams


def _columns(visit: Visit) -> dict[str, Any]:
    stage, sizes = visit.stage, _solver(visit.lead).sizes(visit.lead)
    columns: dict[str, Any] = {"blocks": str(list(sizes)).replace(" ", "")}
    if stage.exact is not None:
        columns["central_mse"] = stage.measure(stage.exact)["test_mse"]
    return columns


class _Rounds(LinearTraining):
    """`ddtorch.optim.CoCoA` in a plain loop. Its factorisations last from visit to visit."""

    def __init__(self, visit: Visit, curve: Curve) -> None:
        from ddtorch import optim

        super().__init__(visit.stage, _converged(visit), curve)
        stage, point, solver = visit.stage, visit.lead, _solver(visit.lead)
        own = _own_blocks(point)
        if "optimizer" not in visit.kept:
            visit.kept["optimizer"] = optimizer = optim.CoCoA(
                [stage.start[:, block].clone() for block in own],
                ridge=stage.ridge[:, 0],
                distributed=solver.processes > 1,
                **_optimizer_options(visit),
            )
            columns = [stage.design.train.block(block.start, block.stop) for block in own]
            optimizer.set_problem(columns, stage.design.y, copy=False)
        self.optimizer: optim.CoCoA = visit.kept["optimizer"]
        self.optimizer.restart(stage.visit)
        self._set([stage.start[:, block] for block in own])
        self.round_bytes = stage.design.y[0].nbytes * len(solver.sizes(point))

    def _set(self, blocks: Sequence[torch.Tensor]) -> None:
        for parameter, values in zip(self.optimizer.parameters, blocks, strict=True):
            parameter.copy_(values)

    def current(self) -> torch.Tensor:
        own, train = torch.cat(self.optimizer.parameters, 1), self.stage.design.train
        return train.joined(own) if isinstance(train, Shard) else own

    def advance(self, until: int) -> int:
        count = min(until - self.position, _BETWEEN_CHECKPOINTS)
        self.optimizer.step(count=count)
        return self.position + count

    def measure(self, weights: torch.Tensor, positions: Sequence[int]) -> Scores:
        return self.stage.measure(weights) | self._traffic(positions)

    def _traffic(self, positions: Sequence[int]) -> Scores:
        sent = self.kept.new_tensor(positions) * self.round_bytes
        return {"bytes_exchanged": sent.expand(len(self.kept), -1)}

    def state(self) -> dict[str, Any]:
        own = {"weights": self.optimizer.parameters, "shared": dict(self.optimizer.shared)}
        return super().state() | own

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._set(state["weights"])
        self.optimizer.shared.update(state["shared"])


class _MergedRounds(_Rounds):
    """Faultless rounds in one process. One call to the optimiser gives the weights at many checks
    and points of the curve, which are then tested and scored together."""

    def _stretch(self, checks: Sequence[int]) -> list[int]:
        """The next positions to visit. Wide blocks often converge in the first round, which is
        therefore a stretch of its own."""
        later = [check for check in checks if check > self.position]
        end = max(c for c in later if c == later[0] or c <= _LOOK_AHEAD * self.position)
        stops = sorted(m for m in {*later, *self.curve.logs} if self.position < m <= end)
        return stops[:_MOST_STOPS]

    def run(self, checks: Sequence[int], checkpoint: Checkpoint) -> None:
        self.resume(checkpoint)
        first, has_ended = self.position, False
        with checkpoint.holding_signals():
            while self.position < checks[-1] and not has_ended:
                if self.position > first:
                    checkpoint.offer(self.content)
                has_ended = self._take(self._stretch(checks), checks)

    def _take(self, stops: list[int], checks: Sequence[int]) -> bool:
        """Go through these positions, and say whether every fit has converged or is lost."""
        snapshots = self.optimizer.step_through([stop - self.position for stop in stops])
        earlier, last, has_ended = self.done[:, :1], len(stops) - 1, False
        # Each trial stays at the first check that it passes: at this index of `stops`.
        stays = torch.full_like(earlier, last, dtype=torch.long)
        if tested := [j for j, stop in enumerate(stops) if stop in checks]:
            weights = snapshots.at(tested)
            passed, lost = self.converged(weights), ~weights.sum((1, 3)).isfinite()
            for column, j in enumerate(tested):
                own = slice(column, column + 1)
                self.kept = torch.where(self.done[:, None, :, None], self.kept, weights[:, :, own])
                stays = torch.where(passed[:, own] & ~self.done, j, stays)
                self.done = self.done | passed[:, own]
                if has_ended := bool((self.done | lost[:, own]).all()):
                    last = j
                    break
        logs, self.position = self.curve.logs, stops[last]
        noted = [j for j in range(last + 1) if stops[j] in logs or (j == last and has_ended)]
        if logs and noted:
            self._note_all(snapshots, stays, earlier, {j: stops[j] for j in noted})
        return has_ended

    def _note_all(
        self, snapshots: Snapshots, stays: torch.Tensor, earlier: torch.Tensor, at: dict[int, int]
    ) -> None:
        """Add the snapshots at the keys of `at` to the curve, at the positions that it gives."""
        index, positions = [*at], [*at.values()]
        scores = self.stage.measure_each(snapshots, index)
        if (settled := earlier | (stays < stays.new_tensor(index))).any():
            kept = self.stage.measure(self.kept)
            scores = {name: torch.where(settled, kept[name], scores[name]) for name in scores}
        each = one_by_one(scores | self._traffic(positions), len(index))
        for position, own in zip(positions, each, strict=True):
            self.curve.add(position, own)


@dataclass(frozen=True)
class RoundsEngine(StagedEngine):
    """Runs `ddtorch.optim.CoCoA` on a batch of trials, many rounds to a call."""

    name: ClassVar[str] = "rounds"
    keeps_history: ClassVar[bool] = True

    def supports(self, point: Point) -> bool:
        return point.solver.algorithm == "cocoa" and is_least_squares(point)

    def sharing(self, point: Point) -> Sharing:
        (nested,) = super().sharing(point)
        return ((*_OWN_KEYS, *nested),) if _solver(point).processes == 1 else ((),)

    def holds_features(self, point: Point) -> bool:
        return True

    def stage_memory(self, sizes: LinearSizes) -> int:
        solver = _solver(sizes.lead)
        if solver.local != "exact":
            return sizes.scoring(sizes.at_once(solver.logs))
        merged = solver.rounds if solver.merges_rounds else 0
        blocks = sizes.blocks(solver.sizes(sizes.lead), merged)
        return blocks + sizes.scoring(sizes.at_once(min(solver.logs, solver.rounds)))

    def needs_reference(self, point: Point) -> bool:
        """The centralised fit is drawn beside a single task, if one process has every column."""
        return _solver(point).processes == 1 and point.tasks == 1

    def designs(self, work: Workspace, point: Point) -> list[Design]:
        designs = super().designs(work, point)
        if _solver(point).processes == 1:
            return designs
        blocks = _own_blocks(point)
        own = slice(blocks[0].start, blocks[-1].stop)
        return [
            replace(
                design,
                train=Shard(design.train, own),
                make_test=lambda design=design: Shard(design.test, own),  # type: ignore[misc]
                means=design.means and Shard(design.means, own),
            )
            for design in designs
        ]

    @staticmethod
    def _checkpoint(visit: Visit) -> Checkpoint:
        """It is named among the points of its own width and penalty, whatever else is swept."""
        point = visit.lead
        if _solver(point).processes > 1:
            return Checkpoint(None)
        alike = [p for p in visit.work.points if (p.width, p.ridge) == (point.width, point.ridge)]
        place = [each.id for each in alike].index(point.id)
        return visit.work.checkpoint([place], visit.stage.visit, among=alike)

    def learn(self, visit: Visit) -> Learnt:
        solver = _solver(visit.lead)
        curve = visit.work.curve(visit.index, marks(solver.rounds, solver.logs))
        rounds = (_MergedRounds if solver.merges_rounds else _Rounds)(visit, curve)
        rounds.run(_checks(solver), self._checkpoint(visit))
        weights = without_blow_ups(visit.stage, rounds.weights())
        return Learnt(weights, rounds.done, _columns(visit), curve)

    def plainly(self, visit: Visit) -> PlainTraining:
        solver = _solver(visit.lead)
        sizes, logs = solver.sizes(visit.lead), marks(solver.rounds, solver.logs)
        arguments = {"partitions": sizes, "optimizer_options": _optimizer_options(visit)}
        ending = _checks(solver), logs, _converged(visit)
        return PlainTraining(arguments, solver.rounds, *ending, columns=_columns(visit))
