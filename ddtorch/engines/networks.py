"""What the engines of networks share: weight reuse, the status, and the saved model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from ddtorch.engines.base import BLOW_UP, Engine, Sharing, descent_of
from ddtorch.engines.checkpoints import Checkpoint
from ddtorch.engines.curve import Curve, marks
from ddtorch.engines.memory import reads_pixels
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.features.two_layer import Weights, first_trial
from ddtorch.lazy import torch
from ddtorch.models.network import EVALUATED_ROWS, NetworkModel
from ddtorch.optim.choice import OptimizerChoice
from ddtorch.scores.predictions import Scores
from ddtorch.scores.rows import Outcome
from ddtorch.solvers.descent import Descent

_DIVERGENCE_CHECKS = 8


def network_of(point: Point) -> NetworkModel:
    assert isinstance(point.model, NetworkModel)
    return point.model


@dataclass(frozen=True)
class Nets:
    """Networks to be trained together, with all that follows from the job's settings."""

    work: Workspace
    widths: Sequence[int]
    index: Sequence[int]  # their positions in the job; empty for a net that is only reused
    chain: Sequence[int] = ()  # the widths that were trained before
    smaller: Weights | None = None  # the last of those, with a leading axis of trials

    @property
    def solver(self) -> Descent:
        return descent_of(self.work.lead)

    @property
    def epochs(self) -> int:
        return self.solver.most_epochs(self.work.lead)

    @property
    def batch(self) -> int:
        return self.solver.batch(self.work.lead, self.work.lead.n)

    @property
    def checks(self) -> list[int]:
        """When to see whether every net has diverged."""
        return marks(self.epochs, _DIVERGENCE_CHECKS)

    def choice(self) -> OptimizerChoice:
        lead, lr = self.work.lead, self.solver.lr
        if lr is None and self.solver.optimizer == "SGD":
            lr = network_of(lead).default_step(self.work.problem(), lead.fake_features)
        return self.solver.choice(lead, lr)

    def curve(self) -> Curve:
        return self.work.curve(self.index, marks(self.epochs, self.solver.logs))

    def checkpoint(self) -> Checkpoint:
        return self.work.checkpoint(list(self.widths), list(self.chain))


@dataclass(frozen=True)
class TrainedNets:
    """`weights` and `initial` are the widest net's, in float64 with a leading axis of trials."""

    scores: Scores
    step_size: float
    curve: Curve
    weights: Weights
    initial: Weights
    stopped: bool = False  # before its last epoch


@dataclass(frozen=True)
class NetworkEngine(Engine):
    """Subclass it with `train`."""

    keeps_history: ClassVar[bool] = True
    stacks: ClassVar[bool] = False  # whether `train` takes several widths and trials at once
    steps_held: ClassVar[int] = 1  # how many training steps' activations it holds

    def train(self, nets: Nets) -> TrainedNets:
        raise NotImplementedError

    def supports(self, point: Point) -> bool:
        return point.solver.algorithm == "descent" and isinstance(point.model, NetworkModel)

    def sharing(self, point: Point) -> Sharing:
        shares = point.data.nested_in_width and (self.stacks or point.identity.get("model.reuse"))
        return (("width", "model.chain") if shares else (),)

    def memory(self, points: Sequence[Point], trials: int) -> int:
        lead, model = points[-1], network_of(points[-1])
        solver = descent_of(lead)
        share = 1.0 if model.dtype == "float64" else 0.5
        batch, copies = solver.batch(lead, lead.n), (2 if self.stacks else 4) + 4 * share
        if solver.optimizer == "LBFGS":  # it keeps two vectors for each of its last 100 steps
            copies += 2 * share * min(100, 20 * solver.most_epochs(lead))
        together = points if self.stacks else [lead]
        activations = self.steps_held * batch * sum(model.activations(point) for point in together)
        if not self.stacks:  # a module is scored on many rows at once, but keeps no gradients
            rows = min(max(lead.n, lead.source.test_rows), EVALUATED_ROWS)
            activations = max(activations, rows * model.activations(lead) // 2)
        samples = lead.n + lead.source.test_rows
        predictions = 3 * samples * lead.source.outputs * len(together)
        inputs = samples * (lead.source.inputs + lead.fake_features) * (not reads_pixels(lead))
        weights = copies * sum(point.params for point in together)
        return trials * int(weights + share * (activations + inputs) + predictions + inputs // 2)

    def trial_weight(self, points: Sequence[Point]) -> int:
        lead = points[-1]
        solver = descent_of(lead)
        batch = solver.batch(lead, lead.n)
        together = points if self.stacks else [lead]
        return sum(
            6 * point.params + batch * network_of(point).activations(point) for point in together
        )

    def trials_per_job(self, points: Sequence[Point]) -> int:
        weight = points[-1].source.memory() + self.trial_weight(points)
        return max(1, self.stacks * 2**27 // weight)

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        paths = {
            (*network_of(point).trained_before, point.width): position
            for position, point in enumerate(work.points)
        }
        stages = sorted({path[: end + 1] for path in paths for end in range(len(path))})
        reused = {stage[:-1] for stage in stages}
        together = [s for s in stages if self.stacks and len(s) == 1 and s not in reused]
        if together:
            nets = Nets(work, [width for (width,) in together], [paths[s] for s in together])
            yield self._outcome(nets, self.train(nets))
        weights: dict[tuple[int, ...], Weights] = {}
        for stage in (stage for stage in stages if stage not in together):
            index = [paths[stage]] if stage in paths else []
            nets = Nets(work, stage[-1:], index, stage[:-1], weights.get(stage[:-1]))
            trained = self.train(nets)
            if stage in reused:
                weights[stage] = trained.weights
            if index:
                yield self._outcome(nets, trained)

    @staticmethod
    def _outcome(nets: Nets, trained: TrainedNets) -> Outcome:
        work, problem = nets.work, nets.work.problem()
        # Dead units leave a constant prediction, whose error is the targets' variance.
        constant = problem.targets.var(1, correction=0).sum(1, keepdim=True).cpu()
        error = trained.scores["train_mse"].cpu()
        error = error.masked_fill(error > BLOW_UP * (constant + 1), torch.inf)
        scores = {**trained.scores, "train_mse": error, "step_size": trained.step_size}
        model = None
        if work.keeps_model:
            states = map(first_trial, (trained.weights, trained.initial))
            model = network_of(work.lead).export(problem, work.lead, *states)
        learnt = (error < 0.99 * constant) & (not trained.stopped)
        tables = {"history": trained.curve.tables()}
        return Outcome(nets.index, scores, learnt, trained.stopped, tables, model)
