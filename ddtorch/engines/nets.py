"""What the engines of networks share: weight reuse, the status, and the saved model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ddtorch.engines.base import BLOW_UP, Engine, Sharing, asked_plan, checked
from ddtorch.engines.checkpoints import Checkpoint
from ddtorch.engines.curve import Curve, marks
from ddtorch.engines.memory import reads_pixels
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.features.two_layer import Weights, first_trial
from ddtorch.lazy import torch
from ddtorch.models import Setup
from ddtorch.models.network import EVALUATED_ROWS, NetworkModel
from ddtorch.optim.plan import Plan
from ddtorch.scores.predictions import Scores
from ddtorch.scores.rows import Outcome
from ddtorch.solvers.descent import Descent

_DIVERGENCE_CHECKS = 8


@dataclass(frozen=True)
class Nets:
    """Networks to be trained together, with all that follows from the job's settings."""

    work: Workspace
    widths: Sequence[int]
    index: Sequence[int]  # their positions in the job; empty for a net that is only reused
    chain: Sequence[int] = ()  # the widths that were trained before
    smaller: Weights | None = None  # the last of those, with a leading axis of trials

    @property
    def model(self) -> NetworkModel:
        return checked(self.work.lead.model, NetworkModel)

    @property
    def epochs(self) -> int:
        return asked_plan(self.work.lead, self.work.lead.n).epochs or 1

    @property
    def checks(self) -> list[int]:
        """When to see whether every net has diverged."""
        return marks(self.epochs, _DIVERGENCE_CHECKS)

    def setup(self, width: int) -> Setup:
        lead = self.work.lead
        sizes: dict[str, Any] = {"width": width, "fake_features": lead.fake_features}
        return Setup(model=lead.model, data=lead.source, ridge=lead.ridge, **sizes)

    def plan(self, width: int) -> Plan:
        """The completed plan of the net of this width."""
        plan = asked_plan(self.work.lead, self.work.lead.n)
        if not plan.needs_step:
            return plan
        return plan.completed(self.model.statistics(self.work.problem(), self.setup(width)))

    def curve(self) -> Curve:
        logs = checked(self.work.lead.solver, Descent).logs
        return self.work.curve(self.index, marks(self.epochs, logs))

    def checkpoint(self) -> Checkpoint:
        return self.work.checkpoint(list(self.widths), list(self.chain))


@dataclass(frozen=True)
class TrainedNets:
    """`weights` and `initial` are the widest net's, in float64 with a leading axis of trials."""

    scores: Scores
    step_size: Any  # one number, or (trials, nets)
    curve: Curve
    weights: Weights
    initial: Weights
    stopped: bool = False  # before its last epoch


@dataclass(frozen=True)
class NetworkEngine(Engine):
    """Subclass it with `train`."""

    keeps_history: ClassVar[bool] = True
    shares_widths: ClassVar[bool] = False  # whether a sweep's widths are quicker together
    steps_held: ClassVar[int] = 1  # how many training steps' activations it holds

    def train(self, nets: Nets) -> TrainedNets:
        raise NotImplementedError

    def trains_together(self, point: Point) -> bool:
        """Whether `train` can take several widths at once."""
        return self.shares_widths

    def batches_trials(self, point: Point) -> bool:
        return False

    def supports(self, point: Point) -> bool:
        return point.solver.algorithm == "descent" and isinstance(point.model, NetworkModel)

    def sharing(self, point: Point) -> Sharing:
        shares = self.shares_widths or point.identity.get("model.reuse")
        return (("width", "model.chain") if shares and point.data.nested_in_width else (),)

    def memory(self, points: Sequence[Point], trials: int) -> int:
        lead, model = points[-1], checked(points[-1].model, NetworkModel)
        plan, stacks = asked_plan(lead, lead.n), self.shares_widths
        share = 1.0 if model.dtype == "float64" else 0.5
        batch, copies = plan.batch, (2 if stacks else 4) + 4 * share
        if plan.optimizer == "LBFGS":  # it keeps two vectors for each of its last 100 steps
            copies += 2 * share * min(100, 20 * (plan.epochs or 1))
        together = points if self.trains_together(lead) else [lead]
        activations = self.steps_held * batch * sum(model.activations(point) for point in together)
        if not stacks:  # a module is scored on many rows at once, but keeps no gradients
            rows = min(max(lead.n, lead.source.test_rows), EVALUATED_ROWS)
            activations = max(activations, rows * model.activations(lead) // 2)
        samples = lead.n + lead.source.test_rows + (lead.source.n_val or 0)
        predictions = 3 * samples * lead.source.outputs * len(together)
        inputs = samples * (lead.source.inputs + lead.fake_features) * (not reads_pixels(lead))
        weights = copies * sum(point.params for point in together)
        return trials * int(weights + share * (activations + inputs) + predictions + inputs // 2)

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        paths = {
            (*checked(point.model, NetworkModel).trained_before, point.width): position
            for position, point in enumerate(work.points)
        }
        stages = sorted({path[: end + 1] for path in paths for end in range(len(path))})
        reused = {stage[:-1] for stage in stages}
        fresh = [stage for stage in stages if len(stage) == 1 and stage not in reused]
        together = fresh if self.trains_together(work.lead) else []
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
        model, best = None, trained.curve.best
        if best:
            scores |= best.columns
        if work.keeps_model:
            states = map(first_trial, (trained.weights, trained.initial))
            model = nets.model.export(problem, work.lead, *states)
        learnt = (error < 0.99 * constant) & (not trained.stopped)
        tables = {"history": trained.curve.tables()}
        return Outcome(nets.index, scores, learnt, trained.stopped or bool(best), tables, model)
