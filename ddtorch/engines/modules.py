"""One point's module and batches in one trial: what a Trainer, or a plain loop, is given."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING

from ddtorch.data import Problem
from ddtorch.data.batches import Batches, Held, Shuffles
from ddtorch.data.population import Population
from ddtorch.draws import Draws, seed_device
from ddtorch.engines.base import checked
from ddtorch.engines.nets import Nets
from ddtorch.features.two_layer import Weights, first_trial
from ddtorch.lazy import torch
from ddtorch.models.base import Setup, TrainedModel
from ddtorch.models.network import EVALUATED_ROWS
from ddtorch.scores import weights as scored
from ddtorch.scores.predictions import Scores

if TYPE_CHECKING:
    from ddtorch.nn import Net


def _redrawn(setup: Setup, draws: Draws, epoch: int) -> Held:
    problem = setup.source.redrawn(draws, epoch)
    return checked(setup.model, TrainedModel).held(problem, setup, test=False)


def batches(
    problem: Problem, setup: Setup, size: int | None, visit: int = 0
) -> tuple[Batches, Batches, Batches | None]:
    """The training batches of this size, in the sweep's order, then the test batches, and then
    the validation batches if the data has `n_val`."""
    data, rows, held = problem.data, problem.inputs.rows, checked(setup.model, TrainedModel).held

    def held_out(own: Problem) -> Batches:
        take = held(own, setup, test=True)
        return Batches(take, len(take.y), EVALUATED_ROWS)

    shuffles = Shuffles(problem.draws.across_tasks, rows, visit)
    take = held(problem, setup, test=False)
    train = Batches(take, rows, size or rows, shuffles, data.augmentation)
    if data.is_redrawn and setup.model.takes_augmentation:
        train.fresh = partial(_redrawn, setup, problem.draws)
    validation = held_out(problem.on_validation_rows()) if data.n_val else None
    if problem.truth and setup.model.uses_inputs_as_they_are and not setup.intercept:
        population = Population(problem.truth, setup.width, setup.fake_features)
        return train, Batches(population, population.rows, EVALUATED_ROWS), validation
    return train, held_out(problem), validation


def forward_errors(
    module: Net, train: Batches, test: Batches, validation: Batches | None
) -> Scores:
    """The errors of the module's own `forward`, on the training rows as they are stored."""
    in_order = Batches(train.take, train.rows, EVALUATED_ROWS)
    scores = module.evaluate(in_order, "train") | module.evaluate(test, "test")
    if validation:
        scores |= module.evaluate(validation, "val")
    return {name: value.view(1, 1) for name, value in scores.items()}


class Dropout:
    """Seeds torch's own generator in each epoch, so that a resumed run repeats its dropout."""

    def __init__(self, draws: Draws) -> None:
        self.seed = int(draws.generators("dropout")[0].integers(2**62))

    def start_epoch(self, epoch: int, device: torch.device) -> None:
        seed_device(device, self.seed + epoch)


@contextmanager
def generators_kept(device: str) -> Iterator[None]:
    """Leave the user's random state as it was, on the CPU and on the GPU in use."""
    with torch.random.fork_rng([torch.cuda.current_device()] if device == "cuda" else []):
        yield


class OneNet:
    """A single network's module, plan and batches, and its scores."""

    def __init__(self, nets: Nets, width: int) -> None:
        problem, setup, self.plan = nets.work.problem(), nets.setup(width), nets.plan(width)
        training = {"ridge": setup.ridge, **self.plan.arguments}
        self.module = nets.model.module(problem, setup, nets.smaller, **training)
        self.train, self.test, self.validation = batches(problem, setup, self.plan.batch)
        self.initial = copy.deepcopy(self.weights())
        self._first = {name: value.clone() for name, value in self._parameters().items()}

    def weights(self) -> Weights:
        """The network's state dict in float64, with an axis for its one trial."""
        state = self.module.network.state_dict()
        return {k: (v.double() if v.is_floating_point() else v)[None] for k, v in state.items()}

    def load(self, weights: Weights) -> None:
        self.module.network.load_state_dict(first_trial(weights))

    def _parameters(self) -> Weights:
        """As the layers use them, which after pruning is not as they are stored."""
        network = self.module.network
        names = (name.removesuffix("_orig") for name, _ in network.named_parameters())
        return {name: attrgetter(name)(network).detach()[None] for name in sorted(names)}

    def is_lost(self) -> bool:
        return not all(value.isfinite().all() for value in self.module.network.parameters())

    def measure(self) -> Scores:
        errors = forward_errors(self.module, self.train, self.test, self.validation)
        weights = scored.Weights.of_network(self._parameters().values(), self._first.values())
        return scored.weight_scores(weights) | errors
