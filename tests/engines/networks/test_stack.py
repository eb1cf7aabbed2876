import numpy as np
import pandas as pd
import pytest
import torch
from custom import deep_net
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import mse, svd_solve

import ddtorch
from ddtorch import Experiment, sweep
from ddtorch.data import Digits, Gaussian
from ddtorch.data.batches import Shuffles
from ddtorch.draws import Draws
from ddtorch.engines.workspace import Workspace
from ddtorch.features.jacobian import Jacobian, TwoLayerJacobian
from ddtorch.models import MLP, NTK, Frozen
from ddtorch.solvers import GD, SGD, Exact

SMALL = Digits(n=40, n_test=30)
LINE = Gaussian(n=12, dim=3, n_test=20, targets=2)


def train_alone(point, trial):
    """The same net under plain autograd, one minibatch at a time."""
    work, model, solver = Workspace([point], (trial,)), point.model, point.solver
    problem = work.problem()
    centre = torch.nn.functional.pad(problem.inputs.whole()[0].mean(0), (point.fake_features, 0))
    x, x_test = (
        problem.padded_inputs(point.fake_features, test=t)[0] - centre for t in (False, True)
    )
    y = problem.targets[0]
    net, start = (model.initial_layers(problem, point.width, point.fake_features) for _ in range(2))

    def outputs(rows):
        return model.output_scale * (net(rows) - start(rows)) if model.output_scale else net(rows)

    extra = {"momentum": 0.95} if solver.optimizer == "SGD" else {}
    lr = solver.lr / (model.output_scale or 1) ** 2
    optimizer = getattr(torch.optim, solver.optimizer)(
        net.parameters(), lr=lr, weight_decay=solver.weight_decay, **extra
    )
    orders = Shuffles(work.draws, 40)
    for epoch in range(solver.epochs):
        for rows in orders.order(epoch)[0].split(10):
            if model.loss == "squared":
                loss = (outputs(x[rows]) - y[rows]).square().sum(1).mean()
            else:
                loss = torch.nn.functional.cross_entropy(outputs(x[rows]), y[rows].argmax(1))
            optimizer.zero_grad()
            (loss + point.ridge / 40 * sum(p.square().sum() for p in net.parameters())).backward()
            optimizer.step()
    with torch.no_grad():
        now, then = (
            torch.nn.utils.parameters_to_vector(each.parameters()) for each in (net, start)
        )
        predicted = outputs(x_test) if model.loss == "squared" else outputs(x_test).softmax(1)
        errors = predicted - problem.test[1][0]
        return mse(errors.numpy()), now.norm().item(), (now - then).norm().item()


@pytest.mark.parametrize(
    ("model", "solver", "extra"),
    [
        ({}, {}, {}),
        (
            {"activation": "relu", "loss": "cross_entropy"},
            {"optimizer": "Adam"},
            {"fake_features": 3},
        ),
        ({"output_scale": 3}, {"weight_decay": 0.01}, {"ridge": 0.1}),
    ],
)
def test_a_net_in_a_stack_equals_the_net_alone_after_100_steps(model, solver, extra):
    base = {
        "model": MLP(dtype="float64", **model),
        "data": SMALL,
        "solver": SGD(lr=0.005, batch_size=10, epochs=25, **solver),
        **extra,
    }
    for row in sweep(Experiment(**base), width=[3, 8, 21], trials=2).itertuples():
        expected = train_alone(
            Experiment(**base, width=row.width, device="cpu").resolve(), row.trial
        )
        assert_allclose(
            [row.test_mse, row.weight_norm, row.distance_from_init], expected, rtol=1e-8
        )


def test_a_net_outside_a_stack_takes_the_same_steps():
    base = Experiment(model=MLP(dtype="float64", output_scale=2), data=SMALL, width=5, ridge=0.1)
    stacked, single = (
        sweep(base, solver=SGD(lr=0.01, momentum=0.9, epochs=20, batch_size=16, optimizer=name))
        for name in ("SGD", "torch.optim.SGD")
    )
    assert_allclose(single.test_mse, stacked.test_mse, rtol=1e-9)


def test_one_diverging_net_does_not_harm_the_others():
    experiment = Experiment(
        model=MLP(dtype="float64"),
        data=Gaussian(n=40, dim=200, n_test=30),
        solver=GD(lr=0.2, momentum=0, epochs=60),
    )
    rows = sweep(experiment, width=[1, 600])
    assert rows.status.tolist() == ["ok", "diverged"]
    assert_allclose(rows.test_mse[0], sweep(experiment, width=1).test_mse[0], rtol=1e-8)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_the_defaults_train_small_and_wide_nets(activation):
    rows = sweep(
        Experiment(model=MLP(activation=activation), data=Digits(n=1000)), width=[2, 4, 100]
    )
    assert (rows.status == "ok").all() and rows.train_mse.max() < 0.8
    assert rows.test_error.iloc[-1] < 0.06
    assert rows.threshold.tolist() == [10_000] * 3


def test_a_dead_net_is_not_ok():
    row = sweep(
        Experiment(model=MLP(activation="relu"), data=SMALL, solver=GD(lr=0.5, epochs=300), width=1)
    ).iloc[0]
    assert row.status == "not_converged" and row.train_mse > 0.8


def test_reuse_starts_from_the_next_smaller_net_below_the_threshold():
    experiment = Experiment(model=MLP(dtype="float64"), data=SMALL, solver=GD(epochs=40))
    rows = sweep(experiment, width=[2, 3, 4, 20], model__reuse=[False, True])
    fresh, reused = (rows[rows["model.reuse"] == flag].set_index("width") for flag in (False, True))
    assert reused["model.chain"].sort_index().tolist() == ["[]", "[2]", "[2,3]", "[]"]
    assert_allclose(reused.test_mse[[2, 20]], fresh.test_mse[[2, 20]])
    assert reused.train_mse[4] < fresh.train_mse[4]
    alone = sweep(experiment, width=4, model=MLP(dtype="float64", reuse=True, chain=[2, 3]))
    assert_allclose(alone.test_mse[0], reused.test_mse[4])


def explicit_linearisation(point):
    problem = point.source.sample(Draws(0, (0,)))
    x, y = problem.inputs.whole()[0], problem.targets[0]
    net, spread = (
        point.model.initial_layers(problem, point.width, 0),
        (y - y.mean(0)).square().sum(1).mean().sqrt(),
    )
    parts = []
    for inputs, targets in ((x, y), (problem.test[0][0], problem.test[1][0])):
        outputs = (net(inputs - x.mean(0)) * spread + y.mean(0)).flatten()
        rows = [
            torch.cat(
                [g.flatten() for g in torch.autograd.grad(o, net.parameters(), retain_graph=True)]
            )
            for o in outputs
        ]
        parts += [torch.stack(rows).numpy(), (targets.flatten() - outputs).detach().numpy()]
    return parts


@pytest.mark.parametrize("model", [NTK(), NTK(activation="relu"), NTK(network=deep_net)])
@pytest.mark.parametrize("solver", [Exact(), GD()])
def test_ntk_is_least_squares_on_the_explicit_jacobian(model, solver):
    experiment = Experiment(model=model, data=LINE, solver=solver)
    for row in sweep(experiment, width=[2, 4, 30], ridge=[0, 0.1]).itertuples():
        J, r, J_test, r_test = explicit_linearisation(
            Experiment(model=model, data=LINE, width=row.width).resolve()
        )
        step = svd_solve(J, r, row.ridge)
        assert row.params == J.shape[1] and row.status == "ok"
        assert_allclose(
            [row.test_mse, row.weight_norm],
            [2 * mse(J_test @ step - r_test), np.linalg.norm(step)],
            rtol=1e-6,
        )


@pytest.mark.parametrize("model", [NTK(), NTK(network=deep_net)])
@pytest.mark.parametrize("solver", [Exact(), GD()])
def test_a_wide_jacobian_is_never_built_whole(model, solver, monkeypatch):
    kind = Jacobian if model.network else TwoLayerJacobian
    widest, block = [0], kind._block
    monkeypatch.setattr(
        kind, "_block", lambda self, a, b: widest.append(b - a) or block(self, a, b)
    )
    row = sweep(Experiment(model=model, data=Digits(n=8, n_test=10), solver=solver, width=60)).iloc[
        0
    ]
    assert row.train_mse < 1e-18 and max(widest) < row.params / 4


def test_the_lazy_network_approaches_its_linearisation(tmp_path):
    inputs, gaps, distances = np.random.default_rng(0).standard_normal((50, 3)), [], []
    for scale in (1, 10, 100):
        predictions = []
        for model in (
            MLP(output_scale=scale, dtype="float64"),
            NTK(output_scale=scale),
        ):
            # The network's loss is on standardised targets, and its step is divided by α².
            variance = LINE.sample(Draws(0, (0,))).targets[0].var(0, correction=0).sum().item()
            lr = 0.05 if isinstance(model, MLP) else 0.05 / scale**2 / variance
            rows = sweep(
                Experiment(
                    model=model,
                    data=LINE,
                    solver=GD(lr=lr, momentum=0, epochs=200),
                    width=30,
                    out=tmp_path,
                )
            )
            predictions.append(ddtorch.load_model(tmp_path).predict(inputs))
            distances += rows.get("distance_from_init", pd.Series()).dropna().tolist()
        gaps.append(np.abs(predictions[0] - predictions[1]).max())
    assert gaps[0] > 3 * gaps[1] > 15 * gaps[2]
    assert distances == sorted(distances, reverse=True)


def test_the_users_network_is_swept_logged_and_reloaded(cli):
    cli(
        "-m model=mlp,ntk model.network._target_=custom.deep_net model.network.dropout=0.1 "
        "width=3,6,12 data.n=20 solver.epochs=60"
    )
    rows = ddtorch.load_results(cli.out)
    assert (
        rows.params.tolist()
        == [sum(p.numel() for p in deep_net(w, 64, 10).parameters()) for w in (3, 6, 12)] * 2
    )
    assert (rows.train_mse < 0.9).all() and (cli.out / "epochs.png").exists()
    cli("model=mlp model.network._target_=custom.deep_net width=4 data.n=20 solver.epochs=5")
    with pytest.raises(ddtorch.InputError, match="your own code"):
        ddtorch.load_model(cli.out)
    assert ddtorch.load_model(cli.out, MLP(network=deep_net)).predict(np.ones((3, 64))).shape == (
        3,
    )


def test_frozen_features_are_the_networks_initial_hidden_units():
    problem = SMALL.sample(Draws(0, (0,)))
    inputs = problem.inputs.whole()[0]
    hidden = MLP().initial_layers(problem, 7, 0)[:2](inputs - inputs.mean(0))
    assert_allclose(Frozen().design(problem, 7, 0).train.whole()[0], hidden.detach(), atol=1e-14)


@given(st.sampled_from(["tanh", "relu"]), st.integers(1, 3), st.data())
def test_the_closed_form_jacobian_is_autograds(activation, outputs, data):
    draws = Draws(0, (0,))
    problem = Gaussian(n=6, dim=4, targets=outputs).sample(draws)
    network, inputs = (
        NTK(activation=activation).initial_layers(problem, 5, 0),
        problem.inputs.whole(),
    )
    closed, general = (
        kind(network, inputs[0], outputs, 1.7) for kind in (TwoLayerJacobian, Jacobian)
    )
    start = data.draw(st.integers(0, closed.count - 1))
    stop = data.draw(st.integers(start + 1, closed.count))
    assert_allclose(closed.block(start, stop), general.block(start, stop), atol=1e-14)
    weights, duals = (draws.rows("v", size, 2)[..., None] for size in (closed.count, closed.rows))
    assert_allclose(closed.times(weights), general.times(weights), atol=1e-13)
    widths = [closed.count] * 2
    assert_allclose(
        closed.transposed_times(duals, widths), general.transposed_times(duals, widths), atol=1e-13
    )
