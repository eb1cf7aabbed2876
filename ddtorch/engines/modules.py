"""One point's module and batches in one trial: what a Trainer, or a plain loop, is given."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager

from ddtorch.data import Problem
from ddtorch.data.batches import Batches, Shuffles
from ddtorch.data.population import Population
from ddtorch.draws import Draws
from ddtorch.engines.networks import Nets, network_of
from ddtorch.features.two_layer import Weights
from ddtorch.lazy import torch
from ddtorch.models.base import Setup, TrainedModel
from ddtorch.models.network import EVALUATED_ROWS
from ddtorch.scores.predictions import Scores


def batches(
    problem: Problem, setup: Setup, size: int | None, visit: int = 0
) -> tuple[Batches, Batches]:
    """The training batches of this size, in the sweep's order, and the test batches."""
    assert isinstance(setup.model, TrainedModel)
    rows, held = problem.inputs.rows, setup.model.held
    shuffles = Shuffles(problem.draws.across_tasks, rows, visit)
    train = Batches(
        held(problem, setup, test=False), rows, size or rows, shuffles, problem.data.augmentation
    )
    if problem.truth and setup.model.uses_inputs_as_they_are and not setup.intercept:
        population = Population(problem.truth, setup.width, setup.fake_features)
        return train, Batches(population, population.rows, EVALUATED_ROWS)
    test = held(problem, setup, test=True)
    return train, Batches(test, len(test.y), EVALUATED_ROWS)


class Dropout:
    """Seeds torch's own generator in each epoch, so that a resumed run repeats its dropout."""

    def __init__(self, draws: Draws) -> None:
        self.seed = int(draws.generators("dropout")[0].integers(2**62))

    def start_epoch(self, epoch: int, device: torch.device) -> None:
        is_gpu = device.type == "cuda"
        generator = torch.cuda.default_generators[device.index] if is_gpu else None
        (generator or torch.default_generator).manual_seed(self.seed + epoch)


@contextmanager
def generators_kept(device: str) -> Iterator[None]:
    """Leave the user's random state as it was, on the CPU and on the GPU in use."""
    with torch.random.fork_rng([torch.cuda.current_device()] if device == "cuda" else []):
        yield


class OneNet:
    """A single network's module and batches, and its scores."""

    def __init__(self, nets: Nets) -> None:
        lead, problem = nets.work.lead, nets.work.problem()
        sizes = {"width": nets.widths[0], "fake_features": lead.fake_features}
        setup = Setup(model=lead.model, data=lead.source, **sizes)  # type: ignore[arg-type]
        training = {"ridge": lead.ridge, **vars(nets.choice())}
        self.module = network_of(lead).module(problem, setup, nets.smaller, **training)
        self.train, self.test = batches(problem, setup, nets.batch)
        self.initial = copy.deepcopy(self.weights())
        self.start = self._vector()

    def weights(self) -> Weights:
        """The network's state dict in float64, with an axis for its one trial."""
        state = self.module.network.state_dict()
        return {k: (v.double() if v.is_floating_point() else v)[None] for k, v in state.items()}

    def _vector(self) -> torch.Tensor:
        return (
            torch.nn.utils.parameters_to_vector(self.module.network.parameters()).detach().double()
        )

    def is_lost(self) -> bool:
        return not self._vector().isfinite().all()

    def measure(self) -> Scores:
        now, in_order = self._vector(), Batches(self.train.take, self.train.rows, EVALUATED_ROWS)
        scores = {"weight_norm": now.norm(), "distance_from_init": now.dist(self.start.to(now))}
        scores |= self.module.evaluate(in_order, "train") | self.module.evaluate(self.test, "test")
        return {name: value.view(1, 1) for name, value in scores.items()}
