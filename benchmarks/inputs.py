"""One data set that takes each of the shapes, for every model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from ddtorch.data import Data, Problem
from ddtorch.linalg.columns import Columns


class Shape(NamedTuple):
    samples: int
    params: int  # of the widest model
    inputs: int
    outputs: int = 1
    repeats: int = 0


SHAPES = {
    "large": Shape(1100, 2400, 50),
    "tall": Shape(8000, 120, 10),
    "wide": Shape(100, 6000, 300),
    "many outputs": Shape(300, 750, 20, outputs=40),
    "rank-deficient": Shape(400, 900, 20, outputs=2, repeats=100),
}
_TEST_ROWS = 500


@dataclass(frozen=True, kw_only=True)
class Synthetic(Data):
    """Noisy sines of inputs in [−1, 1]. The first `repeats` rows come twice, with new noise."""

    dim: int = 10
    targets: int = 1
    repeats: int = 0
    classes: bool = False

    @property
    def inputs(self):
        return self.dim

    @property
    def outputs(self):
        return self.targets

    @property
    def has_classes(self):
        return self.classes

    @property
    def test_rows(self):
        return _TEST_ROWS

    def _rows(self, rng, count):
        if self.dim > 1:
            return rng.uniform(-1, 1, (count, self.dim))
        # Near Chebyshev's nodes, polynomials of any degree stay well conditioned.
        return np.cos(np.pi * (rng.permutation(count) + rng.uniform(0.3, 0.7, count)) / count)

    def sample(self, draws):
        directions = draws.rows("law", self.dim, self.targets) * 2 / self.dim**0.5

        def labelled(name, count, repeats=0):
            inputs = draws.each(name, lambda rng: self._rows(rng, count - repeats))
            inputs = inputs.reshape(len(inputs), -1, self.dim)
            inputs = torch.cat([inputs, inputs[:, :repeats]], 1) if repeats else inputs
            noise = 0.3 * draws.rows(f"{name} noise", count, self.targets)
            values = (inputs @ directions).sin() + noise
            if self.classes:
                values = torch.eye(self.targets).to(values)[values.argmax(2)]
            return inputs, values

        inputs, targets = labelled("train", self.n, min(self.repeats, self.n // 2))
        return Problem(
            self, draws, Columns.of(inputs), targets, lambda: labelled("test", _TEST_ROWS)
        )
