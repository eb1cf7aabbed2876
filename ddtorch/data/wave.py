"""The one-dimensional example y = 2a + cos 25a."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ddtorch.data.base import MAX_SAMPLES, Data, Problem
from ddtorch.draws import Draws
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.settings import setting


def wave(inputs: torch.Tensor) -> torch.Tensor:
    return 2 * inputs + (25 * inputs).cos()


@dataclass(frozen=True, kw_only=True)
class Wave(Data):
    """y = 2a + cos 25a, for one input a that is uniform on [−1, 1]. The test rows are an even grid.

    >>> Wave(n=4).sample(Draws(seed=0, trials=(0,))).targets.shape
    torch.Size([1, 4, 1])
    """

    n: int | tuple[int, ...] = setting(15, "training samples", least=1, most=MAX_SAMPLES)
    n_test: int = setting(2001, "points of the test grid", least=2, most=MAX_SAMPLES)

    @property
    def inputs(self) -> int:
        return 1

    @property
    def outputs(self) -> int:
        return 1

    @property
    def test_rows(self) -> int:
        return self.n_test

    def sample(self, draws: Draws) -> Problem:
        def uniform(name: str) -> torch.Tensor:
            return draws.each(name, lambda rng: rng.uniform(-1, 1, (self.samples(draws.task), 1)))

        inputs = uniform("train")
        targets = self.relabel(draws, wave(inputs), lambda: wave(uniform("redrawn")))
        grid = draws.tensor(np.linspace(-1, 1, self.n_test))[None, :, None]
        return Problem(self, draws, Columns.of(inputs), targets, lambda: (grid, wave(grid)))
