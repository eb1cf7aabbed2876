"""Classes and factories of the kind that users write, named by `_target_` in the tests."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from ddtorch.data import Gaussian
from ddtorch.models import FeatureModel
from ddtorch.solvers import Exact


def deep_net(width, inputs, outputs, dropout=0.0):
    nn = torch.nn
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.Tanh(),
        nn.Dropout(dropout),
        nn.Linear(width, width),
        nn.Tanh(),
        nn.Linear(width, outputs),
    )


@dataclass(frozen=True, kw_only=True)
class Cosines(FeatureModel):
    stretch: float = 1.0

    def features(self, inputs, drawn):
        return torch.cos(self.stretch * inputs * drawn)


@dataclass(frozen=True, kw_only=True)
class Fragile(Exact):
    """Fails at width 7, and kills its process at seed 1, while the file $FRAGILE exists."""

    def train(self, stage):
        if Path(os.environ["FRAGILE"]).exists():
            if stage.points[0].width == 7:
                raise ArithmeticError("seven is unlucky")
            if stage.design.problem.draws.seed == 1:
                os._exit(1)
        return super().train(stage)


@dataclass(frozen=True, kw_only=True)
class Slow(Gaussian):
    """Notes each seed that it samples in $SAMPLED, and stalls at seed 2 while $STALL exists."""

    def sample(self, draws):
        with Path(os.environ["SAMPLED"]).open("a") as file:
            print(draws.seed, file=file)
        while draws.seed == 2 and Path(os.environ["STALL"]).exists():
            time.sleep(0.05)
        return super().sample(draws)
