"""What a user's own solver is given."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.testing import assert_allclose
from reference import mse
from sklearn.linear_model import LinearRegression

from ddtorch import sweep
from ddtorch.data import Arrays
from ddtorch.draws import Draws
from ddtorch.solvers import LinearSolver


@dataclass(frozen=True, kw_only=True)
class Weighted(LinearSolver):
    """Least squares in which sample i counts i times, so that it matters what a row is."""

    def train(self, stage):
        roots = torch.arange(1, stage.design.y.shape[1] + 1).double().sqrt()[:, None]
        weights = torch.linalg.pinv(roots * stage.columns.whole()) @ (roots * stage.design.y)
        return weights[:, :, None], True


def test_with_an_intercept_each_row_is_still_a_sample():
    values = 3 + np.random.default_rng(0).standard_normal((30, 5))
    data = Arrays(values[:20, :4], values[:20, 4:], values[20:, :4], values[20:, 4:])
    problem = data.sample(Draws(0, (0,)))  # in the trial's order
    parts = problem.inputs.whole(), problem.targets, *problem.test
    x, y, x_test, y_test = (part[0].numpy() for part in parts)
    rows = sweep(data=data, solver=Weighted(), intercept=True, width=[2, 4])
    for row in rows.itertuples():
        train, test = ((each - x.mean(0))[:, : row.width] for each in (x, x_test))
        peer = LinearRegression(fit_intercept=False).fit(train, y - y.mean(), range(1, 21))
        assert_allclose(row.test_mse, mse(peer.predict(test) + y.mean() - y_test), rtol=1e-9)
