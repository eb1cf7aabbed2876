"""`model=kernel`, `model.kernel_limit`, and the theory of random features and kernels."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from reference import mse
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge
from torch.utils.data import DataLoader, TensorDataset

from ddtorch import Experiment, InputError, load_model, sweep, theory
from ddtorch.data import MNIST, Digits, Gaussian, Table
from ddtorch.draws import Draws
from ddtorch.models import NTK, RFF, Frozen, Kernel, Legendre, ReLU
from ddtorch.solvers import GD, CoCoA, Exact, Predict

DIGITS = Digits(n=40, n_test=60)


def arrays(data):
    problem = data.sample(Draws(0, (0,)))
    return [part[0].numpy() for part in (problem.inputs.whole(), problem.targets, *problem.test)]


def ratios(rows, *keys):
    means = rows.groupby([*keys])[["theory_mse", "test_mse"]].mean()
    return means.theory_mse / means.test_mse


@pytest.mark.parametrize(
    ("kernel", "peer"),
    [("gaussian", {"kernel": "rbf", "gamma": 1 / 8}), ("laplace", {"kernel": "precomputed"})],
)
def test_a_learning_curve_matches_scikit_learn(kernel, peer):
    model = Kernel(kernel=kernel, bandwidth=2)
    rows = sweep(model=model, data=DIGITS, data__n=[5, 17, 40], ridge=[0, 0.1])
    x, y, x_test, y_test = arrays(DIGITS)
    given = Matern(2, nu=0.5) if kernel == "laplace" else lambda rows, _: rows
    for row in rows.itertuples():
        fit = KernelRidge(alpha=row.ridge, **peer).fit(given(x[: row.n], x[: row.n]), y[: row.n])
        assert_allclose(row.test_mse, mse(fit.predict(given(x_test, x[: row.n])) - y_test), 1e-9)
    assert rows.width.isna().all() and set(rows.engine) == {"kernel"}


def test_descent_on_a_kernel_ends_at_the_same_fit():
    base = Experiment(model=Kernel(), data=DIGITS, ridge=0.05, intercept=True, loo=True)
    exact, descended = sweep(base), sweep(base, solver=GD())
    columns = ["train_mse", "test_mse", "weight_norm", "loo_mse"]
    assert_allclose(descended[columns], exact[columns], rtol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "solver"), [("gaussian", Exact()), ("ntk", Exact()), ("relu", GD())]
)
def test_a_saved_kernel_model_predicts_as_its_row_says(kernel, solver, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(50, 5, 60), "b": rng.choice(["u", "v"], 60)})
    frame["y"] = np.sin(frame.a / 3) + (frame.b == "u") + 100
    frame[:40].to_csv(tmp_path / "train.csv", index=False)
    frame[40:].to_csv(tmp_path / "test.csv", index=False)
    data = Table(path=tmp_path / "train.csv", test_path=tmp_path / "test.csv", target="y")
    rows = sweep(
        model=Kernel(kernel=kernel), data=data, solver=solver, ridge="loo", out=tmp_path / "o"
    )
    fitted = load_model(tmp_path / "o")
    assert_allclose(mse(fitted.predict(frame[40:]) - frame.y[40:]), rows.test_mse[0], rtol=1e-6)
    assert rows.loo_mse[0] < frame.y.var() / 2
    inputs = torch.as_tensor(arrays(data)[2])
    assert_allclose(fitted.module(inputs).detach()[:, 0], fitted.predict(frame[40:]), rtol=1e-6)


def test_a_kernel_module_trains_and_reloads_under_a_stock_trainer(tmp_path):
    from lightning import Trainer

    from ddtorch.nn import KernelNet

    x, y, x_test, _ = map(torch.as_tensor, arrays(Gaussian(n=8, dim=5, n_test=4)))
    net = KernelNet(x, bandwidth=1.0, ridge=0.5)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(max_epochs=30, enable_model_summary=False, accelerator="cpu", **quiet)
    trainer.fit(net, DataLoader(TensorDataset(x, y), batch_size=8))
    trainer.save_checkpoint(tmp_path / "net.ckpt")
    loaded = KernelNet.load_from_checkpoint(tmp_path / "net.ckpt", map_location="cpu")
    peer = KernelRidge(alpha=0.5, kernel="rbf", gamma=0.5).fit(x.numpy(), y.numpy())
    assert_allclose(loaded(x_test).detach(), peer.predict(x_test.numpy()), atol=1e-6)


@pytest.mark.parametrize(("model", "kernel"), [(RFF, "gaussian"), (ReLU, "relu")])
def test_the_kernel_limit_is_the_kernel_model(model, kernel):
    axes = {"data": DIGITS, "data__n": [10, 40], "ridge": [0, 0.1]}
    limit = sweep(model=model(kernel_limit=True), solver=Exact(), width=5, **axes)
    own = sweep(model=Kernel(kernel=kernel), **axes)
    assert_allclose(limit[["kernel_mse", "kernel_error"]], own[["test_mse", "test_error"]])


@pytest.mark.parametrize("model", [partial(NTK, output_scale=2), Frozen])
def test_a_wide_linearised_net_meets_its_kernel(model):
    data, limited = (
        Gaussian(n=20, dim=5, signal=9, n_test=100),
        model(activation="relu", kernel_limit=True),
    )
    rows = sweep(model=limited, data=data, solver=Exact(), width=20_000, ridge=[0.5, 50])
    assert_allclose(rows.test_mse, rows.kernel_mse, rtol=0.03)


def test_relu_features_on_gaussian_inputs_follow_their_theory():
    experiment = Experiment(model=ReLU(), data=Gaussian(dim=40, n=200, n_test=500), trials=10)
    rows = sweep(experiment, solver=Exact(), width=[10, 40, 100, 400, 1000], ridge=[0, 1])
    assert_allclose(ratios(rows, "width", "ridge"), 1, rtol=0.1)
    assert set(rows.theory_kind) == {"asymptotic"}


@pytest.mark.parametrize(
    "settings",
    [
        {"model": RFF(), "width": [25, 300], "ridge": "loo"},
        {"model": ReLU(activation="tanh"), "width": [25, 300], "intercept": True},
        {"model": ReLU(), "width": [25, 300], "ensemble": 3},
        {"model": Frozen(activation="relu"), "width": [25, 300], "ridge": 30},
        {"model": Kernel(), "model__kernel": ["laplace", "ntk"], "intercept": True},
    ],
)
def test_other_features_and_kernels_follow_it_too(settings):
    data = Gaussian(dim=25, n=100, targets=3, n_test=200)
    assert_allclose(ratios(sweep(data=data, solver=Exact(), trials=8, **settings), "point"), 1, 0.1)


def test_a_pool_predicts_widths_far_past_its_own_size_from_one_decomposition(mnist, monkeypatch):
    calls, estimate = [], theory.pool_shrinkage
    monkeypatch.setattr(theory, "pool_shrinkage", lambda *a: calls.append(1) or estimate(*a))
    experiment = Experiment(model=RFF(), data=MNIST(n=300, n_test=500), pool=2000)
    rows = sweep(experiment, solver=Exact(), width=[100, 1000, 20_000])
    assert_allclose(ratios(rows, "width"), 1, rtol=0.1)
    worked = sweep(experiment, solver=Predict(), width=[100, 450, 1000, 4000], data__n=[300, 1500])
    assert_allclose(
        worked.groupby(["n", "width"]).theory_mse.mean(),
        [0.809, 1.045, 0.463, 0.335, 0.578, 0.455, 0.708, 0.310],
        rtol=0.03,  # they come from another draw of the pool
    )
    assert len(calls) == 1


class Squares(RFF):
    def features(self, inputs, drawn):
        return super().features(inputs, drawn).square()


@pytest.mark.parametrize(
    "settings",
    [
        {"data": Gaussian(covariance="nonlinear", latent=5, dim=200)},
        {"model": RFF(), "data": Gaussian(dim=5)},
        {"model": RFF(bandwidth=20), "data": Gaussian(dim=20)},
        {"model": RFF(), "data": Gaussian(dim=30, entries="rademacher")},
        {"model": RFF(), "data": Gaussian(dim=30), "fake_features": 5},
        {"model": Squares(), "data": Gaussian(dim=30)},
        {"model": ReLU(bias=True), "data": Gaussian(dim=30)},
        {"model": ReLU(), "data": Digits(n=300), "pool": 400},
        {"model": ReLU(activation="tanh", bias=True), "data": Gaussian(dim=30)},
        {"model": RFF(), "data": Gaussian(dim=30), "solver": GD(epochs=3)},
    ],
)
def test_no_formula_is_attached_where_its_conditions_fail(settings):
    assert "theory_mse" not in sweep(**{"solver": Exact(), **settings}, width=200).dropna(axis=1)


def test_the_report_says_when_nothing_could_be_predicted(cli):
    assert "1 of 2 rows have no prediction" in cli(
        "-m solver=predict model=rff data=gaussian data.dim=5 ridge=0,1"
    )


def test_a_penalty_brings_features_of_few_inputs_back_within_reach():
    data = Gaussian(covariance="nonlinear", latent=5, dim=200)
    rows = sweep(data=data, solver=Exact(), width=200, ridge=10, trials=20)
    assert_allclose(ratios(rows, "width"), 1, rtol=0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": Kernel(), "width": 50}, "no width"),
        ({"model": Kernel(), "fake_features": 5}, "no width"),
        ({"model": Kernel(kernel="ntk", bandwidth=1)}, "no bandwidth"),
        ({"model": Kernel(), "solver": CoCoA(), "partitions": 2}, "cannot use partitions"),
        ({"model": Kernel(), "pool": 400}, "between 501"),
        ({"model": Legendre(), "pool": 40}, "twice the width"),
        ({"model": NTK(kernel_limit=True)}, "tanh"),
        ({"model": Kernel(), "solver": Predict()}, "nothing to predict"),
    ],
)
def test_what_has_no_meaning_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        sweep(**settings)
