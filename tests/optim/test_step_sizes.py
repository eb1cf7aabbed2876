"""The default step is stable for any batch size, momentum, width and loss."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ddtorch import InputError, sweep
from ddtorch.data import Digits, Gaussian
from ddtorch.models import CNN, MLP
from ddtorch.optim.step_sizes import measured_gains
from ddtorch.solvers import SGD


@given(st.integers(1, 30), st.sampled_from([0, 0.5, 0.9, 0.99]), st.sampled_from([3, 30, 200]))
def test_linear_sgd_never_ends_above_its_start(batch, momentum, width):
    solver = SGD(batch_size=batch, momentum=momentum, epochs=30, logs=0)
    data = Gaussian(n=30, dim=200, covariance="power_law", noise_var=0)
    start, end = (
        sweep(data=data, solver=each, width=width, theory=False).train_mse[0]
        for each in (SGD(lr=1e-30, epochs=1), solver)
    )
    assert end < start


def test_momentum_scales_a_minibatchs_step():
    rows = sweep(solver=SGD(), width=400, solver__momentum=[0, 0.9], trials=2)
    assert_allclose(rows.step_size[2:], 0.1 * rows.step_size[:2])
    assert set(rows.status) == {"ok"}
    with pytest.raises(InputError, match="momentum of 1"):
        sweep(solver=SGD(momentum=1))


@pytest.mark.parametrize(
    ("model", "width", "keys"),
    [
        (MLP(), 100, {"batch_size": 2, "epochs": 4}),
        (MLP(activation="relu"), 500, {"batch_size": 1, "epochs": 2, "momentum": 0.99}),
        (CNN(loss="squared"), 32, {"epochs": 20}),
    ],
)
def test_networks_learn_at_the_default_step(model, width, keys):
    row = sweep(model=model, data=Digits(n=200, n_test=50), solver=SGD(**keys, logs=0), width=width)
    assert row.status[0] == "ok" and row.train_mse[0] < 0.6


def test_the_measured_gains_are_the_jacobians():
    torch.manual_seed(0)
    x, network = torch.rand(12, 5), torch.nn.Sequential(torch.nn.Linear(5, 40), torch.nn.ReLU())
    network.append(torch.nn.Linear(40, 3))
    rows = [
        torch.autograd.grad(f, network.parameters(), retain_graph=True)
        for f in network(x).flatten()
    ]
    jacobian = torch.stack([torch.cat([part.flatten() for part in row]) for row in rows]).numpy()
    whole, single = measured_gains(network, x)
    assert 0.9 < whole / (np.linalg.norm(jacobian, 2) ** 2 / 12) < 2
    assert 0.5 < single / (jacobian**2).sum(1).mean() < 4
