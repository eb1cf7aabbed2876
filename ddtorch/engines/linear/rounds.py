"""The `rounds` engine: CoCoA, with faultless rounds merged, in one process or across several."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, ClassVar

from ddtorch import optim
from ddtorch.engines import cocoa
from ddtorch.engines.base import Sharing, checked
from ddtorch.engines.checkpoints import Checkpoint
from ddtorch.engines.curve import Curve, marks
from ddtorch.engines.linear.training import SCORED_TOGETHER, LinearTraining, one_by_one
from ddtorch.engines.memory import LinearSizes
from ddtorch.engines.stages import LinearStage
from ddtorch.engines.tasks import Learnt, StagedEngine
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.features.design import Design
from ddtorch.lazy import torch
from ddtorch.linalg.snapshots import Snapshots
from ddtorch.linalg.system import Fits, squares
from ddtorch.ranks import Shard, own_nodes
from ddtorch.scores.linear import score_fits, with_losses
from ddtorch.scores.predictions import Scores
from ddtorch.solvers.cocoa import CoCoA

_BETWEEN_CHECKPOINTS = 1000  # rounds that are not merged
_LOOK_AHEAD = 1024  # merged rounds go up to this many times those taken so far, in one call
_MOST_STOPS = 256  # and give the weights at up to this many positions
# Points that differ only in these keys have the same features and the same exact solution.
_OWN_KEYS = (
    *("partitions", "solver.first_block", "solver.nodes", "solver.rounds"),
    *("solver.dropout", "solver.message_noise", "solver.local_steps"),
)


def _solver(point: Point) -> CoCoA:
    return checked(point.solver, CoCoA)


def _own_blocks(point: Point) -> list[slice]:
    """The columns of each block that this process runs."""
    sizes = _solver(point).sizes(point)
    edges = list(accumulate(sizes, initial=0))
    nodes = own_nodes(len(sizes)) if _solver(point).processes > 1 else range(len(sizes))
    return [slice(edges[node], edges[node + 1]) for node in nodes]


def _measure_each(stage: LinearStage, snapshots: Snapshots, index: Sequence[int]) -> Scores:
    """Score these snapshots of one point's weights: each score is (trials, snapshots)."""
    design, size = stage.design, stage.lead.params
    most = min(next(design.system(predicts=True).chunks(len(index), size)).stop, SCORED_TOGETHER)
    chunks = [index[low : low + most] for low in range(0, len(index), most)]
    if snapshots.mix is None:
        parts = [stage.measure(snapshots.at(some)) for some in chunks]
    else:  # the few directions that they span are all that has to be multiplied by the features
        parts, fitted = [], snapshots.mapped(design.train.times)
        predicted = None if design.truth else snapshots.mapped(design.test.times)
        for some in chunks:
            weights, count = snapshots.at(some), len(some)
            sse = squares(fitted.at(some) - design.y[:, :, None])
            predictions = predicted.at(some) if predicted else None
            fits = Fits(range(count), [size] * count, sse, weights, predictions=predictions)
            scores = with_losses(score_fits(design, [stage.lead] * count, fits))
            parts.append(stage.for_curve(scores | stage.validation_scores(weights), weights))
    return {name: torch.cat([part[name] for part in parts], 1) for name in parts[0]}


class _Rounds(LinearTraining):
    """`ddtorch.optim.CoCoA` in a plain loop. Its factorisations last from visit to visit."""

    def __init__(self, work: Workspace, stage: LinearStage, curve: Curve) -> None:
        super().__init__(stage, cocoa.converged(stage), curve)
        if stage.visit == 0:  # the last point's optimisers are of no more use
            work.scratch.clear()
        if stage.task not in work.scratch:
            work.scratch[stage.task] = self._optimizer(work, stage)
        self.optimizer: optim.CoCoA = work.scratch[stage.task]
        self.optimizer.restart(stage.visit)
        self._set([stage.start[:, block] for block in _own_blocks(stage.lead)])

    @staticmethod
    def _optimizer(work: Workspace, stage: LinearStage) -> optim.CoCoA:
        solver, own, design = _solver(stage.lead), _own_blocks(stage.lead), stage.design
        optimizer = optim.CoCoA(
            [stage.start[:, block].clone() for block in own],
            ridge=stage.ridge[:, 0],
            distributed=solver.processes > 1,
            **cocoa.optimizer_options(work, stage),
        )
        problem = [*(design.train.block(block.start, block.stop) for block in own), design.y]
        if solver.local == "sgd" or solver.message_noise:  # these draw for each sample
            problem = [design.system().to_samples(each) for each in problem]
        optimizer.set_problem(problem[:-1], problem[-1], copy=False)
        return optimizer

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
        return self.stage.measure(weights) | cocoa.traffic(self.stage, positions)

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

    def _stretch(self, stops: Sequence[int], checks: Sequence[int]) -> list[int]:
        """The next stops to visit. Wide blocks often converge in the first round, which is
        therefore a stretch of its own."""
        later = [check for check in checks if check > self.position]
        end = max(c for c in later if c == later[0] or c <= _LOOK_AHEAD * self.position)
        return [stop for stop in stops[:_MOST_STOPS] if stop <= end]

    def go_on(self, stops: Sequence[int], checks: Sequence[int]) -> bool:
        stops = self._stretch(stops, checks)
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
        scores = _measure_each(self.stage, snapshots, index)
        if (settled := earlier | (stays < stays.new_tensor(index))).any():
            kept = self.stage.measure(self.kept)
            scores = {name: torch.where(settled, kept[name], scores[name]) for name in scores}
        each = one_by_one(scores | cocoa.traffic(self.stage, positions), len(index))
        for position, own in zip(positions, each, strict=True):
            self.curve.add(position, own)


@dataclass(frozen=True)
class RoundsEngine(StagedEngine):
    """Runs `ddtorch.optim.CoCoA` on a batch of trials, many rounds to a call."""

    name: ClassVar[str] = "rounds"
    keeps_history: ClassVar[bool] = True

    def supports(self, point: Point) -> bool:
        return point.solver.algorithm == "cocoa" and point.is_least_squares

    def sharing(self, point: Point) -> Sharing:
        (nested,) = super().sharing(point)
        return ((*_OWN_KEYS, *nested),) if _solver(point).processes == 1 else ((),)

    def memory(self, points: Sequence[Point], trials: int) -> int:
        def learning(sizes: LinearSizes) -> int:
            solver = _solver(sizes.lead)
            curve = sizes.scoring(sizes.at_once(min(solver.logs, solver.rounds)))
            if solver.local != "exact":
                return curve
            merged = solver.rounds if solver.merges_rounds else 0
            return curve + sizes.blocks(solver.sizes(sizes.lead), merged)

        return LinearSizes(points, trials).staged(learning, whole=True)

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
    def _checkpoint(work: Workspace, stage: LinearStage) -> Checkpoint:
        """It is named among the points of its own width and penalty, whatever else is swept."""
        point = stage.lead
        if _solver(point).processes > 1:
            return Checkpoint(None)
        alike = [p for p in work.points if (p.width, p.ridge) == (point.width, point.ridge)]
        place = [each.id for each in alike].index(point.id)
        return work.checkpoint([place], stage.visit, among=alike)

    def learn(self, work: Workspace, stage: LinearStage) -> Learnt:
        solver = _solver(stage.lead)
        curve = work.curve(stage.index, marks(solver.rounds, solver.logs))
        rounds = (_MergedRounds if solver.merges_rounds else _Rounds)(work, stage, curve)
        rounds.run(cocoa.convergence_checks(stage, solver.rounds), self._checkpoint(work, stage))
        weights = stage.without_blow_ups(rounds.weights())
        return Learnt(weights, rounds.done, cocoa.columns(stage), curve)
