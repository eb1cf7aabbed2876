"""Training the networks of a job: as one stack, or in turn when weights are reused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ddtorch.job import Job
from ddtorch.lazy import torch
from ddtorch.models import MLP
from ddtorch.models.base import State
from ddtorch.models.network import Frame
from ddtorch.scoring import Scores, errors
from ddtorch.solvers.base import BLOW_UP, marks

if TYPE_CHECKING:
    from ddtorch.solvers.descent import Descent

DEFAULT_EPOCHS = 2000
_NEW_WEIGHTS = 0.1  # standard deviation of the units added to a reused net


class _Trainer:
    """Trains nets of given widths on a job's problem."""

    def __init__(self, job: Job, model: MLP, solver: Descent) -> None:
        self.job, self.model, self.solver, self.problem = job, model, solver, job.problem()
        fakes, dtype = job.lead.fake_features, getattr(torch, model.dtype)
        self.frame = Frame.of(self.problem, fakes)
        self.inputs, self.test_inputs = (
            (self.problem.padded_inputs(fakes, test=test) - self.frame.centre).to(dtype)
            for test in (False, True)
        )
        self.targets = ((self.problem.targets - self.frame.shift) / self.frame.spread).to(dtype)
        self.sizes = self.inputs.shape[2], self.targets.shape[2]

    def step_size(self) -> float | None:
        """The default shrinks with the inputs' power, which sets the first layer's curvature."""
        lr = self.solver.lr
        if lr is None and self.solver.optimizer == "SGD":
            power = float(self.problem.typical_inputs.var(0).sum()) + self.job.lead.fake_features
            lr = 0.25 / (power + 10)
        return lr and lr / (self.model.output_scale or 1) ** 2

    def measure(self, module: Any) -> Scores:
        classes, frame = self.problem.data.has_classes, self.frame
        scores = dict(zip(("weight_norm", "distance_from_init"), module.norms(), strict=True))
        for split, inputs, targets in (
            ("train", self.inputs, self.problem.targets),
            ("test", self.test_inputs, self.problem.test[1]),
        ):
            outputs = self.model.outputs_of(module(inputs).double())
            predictions = outputs * frame.spread[..., None] + frame.shift[:, :, None]
            scores |= errors(split, predictions, targets, classes)
        return scores

    def initial(self, width: int, smaller: State | None = None) -> State:
        draws = self.job.draws
        state = self.model.initial(draws, width, *self.sizes)
        if smaller is not None:
            known = smaller["0.bias"].shape[1]
            fresh = _NEW_WEIGHTS * draws.matrix("grown units", sum(self.sizes), known, width)
            first, second = fresh.split(list(self.sizes), 1)
            state = {
                "0.weight": torch.cat([smaller["0.weight"], first.mT], 1),
                "0.bias": torch.cat([smaller["0.bias"], state["0.bias"][:, known:]], 1),
                "2.weight": torch.cat([smaller["2.weight"], second], 2),
                "2.bias": smaller["2.bias"],
            }
        return state

    def train(
        self,
        widths: Sequence[int],
        index: Sequence[int],
        chain: Sequence[int] = (),
        smaller: State | None = None,
    ) -> State:
        """Train the widths, record those at `index`, and return the last net's state."""
        from ddtorch.training.loop import Schedule
        from ddtorch.training.networks import Networks, Objective, Single, Stack

        job, model, solver = self.job, self.model, self.solver
        epochs = solver.epochs or DEFAULT_EPOCHS
        momentum = (
            0.95 if solver.momentum is None and solver.optimizer == "SGD" else solver.momentum
        )
        logs = marks(epochs, solver.logs) if job.logs_history and index else []
        shared = (
            Objective(
                self.inputs,
                self.targets,
                model.loss == "cross_entropy",
                model.output_scale,
                float(job.lead.ridge),
            ),
            self.measure,
            solver.driver(job, self.inputs.shape[1], self.step_size(), momentum),
            Schedule(
                marks(epochs, 8),
                logs,
                False,
                job.checkpoint(list(widths), list(chain)),
                job.lead.checkpoint_seconds,
                job.live(index),
            ),
        )
        module: Networks
        if solver.stacks(job.lead):
            module = Stack(
                [self.initial(width, smaller) for width in widths], model.activation, *shared
            )
        else:
            network = model.build(job.draws, widths[0], *self.sizes)
            if smaller is not None:
                network.load_state_dict(
                    {k: v[0] for k, v in self.initial(widths[0], smaller).items()}
                )
            module = Single(
                network, int(job.draws.generators("dropout")[0].integers(2**62)), *shared
            )
        with torch.random.fork_rng(devices=[]):
            module.run(job.draws.device)
        if index:
            self._record(module, index)
        return module.states()[-1]

    def _record(self, module: Any, index: Sequence[int]) -> None:
        job, targets = self.job, self.problem.targets
        with torch.no_grad():
            scores = module.history[-1][2] if module.history else module.metrics()
        # Dead units leave a constant prediction, whose error is the targets' variance.
        constant = targets.var(1, correction=0).sum(1, keepdim=True).cpu()
        loss = scores["train_mse"].cpu()
        blown_up = loss > BLOW_UP * (constant + 1)
        job.record(
            index,
            scores | {"train_mse": loss.masked_fill(blown_up, torch.inf)},
            loss < 0.99 * constant,
        )
        job.add_history(index, module.history)
        if job.keeps_model:
            trained, initial = (
                {name: value[0] for name, value in module.states(initial=at_start)[-1].items()}
                for at_start in (False, True)
            )
            job.model = {"width": job.lead.width, "trained": trained, "initial": initial}
            job.model |= self.frame.first_trial()


def fit(job: Job, model: MLP, solver: Descent) -> None:
    trainer = _Trainer(job, model, solver)
    paths = {}
    for position, point in enumerate(job.points):
        assert isinstance(point.model, MLP)
        paths[(*point.model.chain, point.width)] = position
    stages = sorted({path[: end + 1] for path in paths for end in range(len(path))})
    reused = {stage[:-1] for stage in stages}
    together = [s for s in stages if len(s) == 1 and s not in reused and solver.stacks(job.lead)]
    if together:
        trainer.train([width for (width,) in together], [paths[stage] for stage in together])
    states: dict[tuple[int, ...], State] = {}
    for stage in stages:
        if stage not in together:
            index = [paths[stage]] if stage in paths else []
            states[stage] = trainer.train(stage[-1:], index, stage[:-1], states.get(stage[:-1]))
