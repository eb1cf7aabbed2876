"""`model=kernel`, `model.kernel_limit`, and the theory of random features and kernels."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from reference import mse
from scipy.linalg import null_space
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge
from torch.utils.data import DataLoader, TensorDataset

from ddtorch import Experiment, InputError, load_model, sweep, theory
from ddtorch.data import MNIST, Arrays, Digits, Gaussian, Table, Wave
from ddtorch.draws import Draws
from ddtorch.models import NTK, RFF, Frozen, Kernel, Legendre, ReLU
from ddtorch.solvers import GD, SGD, CoCoA, Exact, Predict

DIGITS = Digits(n=40, n_test=60)
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
ROUTES = [{"solver": Exact()}, {"solver": GD(logs=0)}, {"solver": Exact(), "engine": "lightning"}]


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
    trainer = Trainer(max_epochs=30, enable_model_summary=False, accelerator="cpu", **QUIET)
    trainer.fit(net, DataLoader(TensorDataset(x, y), batch_size=8))
    trainer.save_checkpoint(tmp_path / "net.ckpt")
    loaded = KernelNet.load_from_checkpoint(tmp_path / "net.ckpt", map_location="cpu")
    peer = KernelRidge(alpha=0.5, kernel="rbf", gamma=0.5).fit(x.numpy(), y.numpy())
    assert_allclose(loaded(x_test).detach(), peer.predict(x_test.numpy()), atol=1e-6)


def truncated_fit(x, y, x_test, bandwidth, ridge, intercept):
    """The Gaussian kernel's predictions and rank, on the modes above the documented cut-off."""
    gram, cross = (np.exp(-cdist(z, x, "sqeuclidean") / (2 * bandwidth**2)) for z in (x, x_test))
    allowed = null_space(np.ones((1, len(x)))) if intercept else np.eye(len(x))
    values, vectors = np.linalg.eigh(allowed.T @ gram @ allowed)
    kept = values > 4 * np.finfo(float).eps * len(x) ** 1.5
    modes = allowed @ vectors[:, kept]
    duals = modes @ (modes.T @ y / (values[kept, None] + ridge))
    return cross @ duals + intercept * (y - gram @ duals).mean(0), kept.sum()


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("ridge", [0, 1e-11, 1e-3])
def test_a_singular_kernel_has_one_answer(intercept, ridge, tmp_path):
    data = Wave(n=100)
    x, y, x_test, y_test = arrays(data)
    expected, rank = truncated_fit(x, y, x_test, 0.3, ridge, intercept)
    base = Experiment(model=Kernel(bandwidth=0.3), data=data, ridge=ridge, intercept=intercept)
    digits = 1e-6 if ridge > 1e-6 else 0.02  # eps · ‖K‖ is a hundredth of the weakest mode
    for number, route in enumerate(ROUTES):
        row = sweep(base, **route, out=tmp_path / str(number)).iloc[0]
        assert row.status == "ok" and (ridge or row["rank"] == rank < 30)
        fitted = load_model(tmp_path / str(number))
        saved = fitted.scores(x_test), fitted.module(torch.as_tensor(x_test)).detach().numpy()
        errors = [row.test_mse, *(mse(each - y_test) for each in saved)]
        assert_allclose(errors, mse(expected - y_test), rtol=digits)


def test_a_restored_module_keeps_the_huge_duals_of_a_nearly_singular_kernel(tmp_path):
    data = Wave(n=30)
    rows = sweep(model=Kernel(), data=data, seed=7, out=tmp_path)
    x_test, y_test = (part[0] for part in data.sample(Draws(7, (0,))).test)
    error = mse((load_model(tmp_path).module(x_test) - y_test).detach().numpy())
    assert_allclose(error, rows.test_mse[0], rtol=0.02)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("kernel", ["gaussian", "laplace", "relu", "ntk"])
def test_repeated_rows_are_fitted_as_one_row_with_their_mean_target(kernel, intercept, tmp_path):
    rng = np.random.default_rng(0)
    x, y, z = rng.standard_normal((12, 8)), rng.standard_normal((2, 12)), rng.random((9, 8))
    model = Kernel(kernel=kernel, bandwidth=2.0 if kernel in ("gaussian", "laplace") else None)
    base = Experiment(model=model, intercept=intercept)
    sweep(base, data=Arrays(x, y.mean(0), z, z[:, 0]), out=tmp_path / "once")
    expected = load_model(tmp_path / "once").predict(z)
    twice = Arrays(np.r_[x, x], y.flatten(), z, z[:, 0])
    for number, route in enumerate([*ROUTES, {"solver": SGD(epochs=1500, batch_size=24, logs=0)}]):
        row = sweep(base, data=twice, **route, out=tmp_path / str(number)).iloc[0]
        assert row["rank"] == 12 - intercept
        fitted = load_model(tmp_path / str(number))
        for got in (fitted.predict(z), fitted.module(torch.as_tensor(z)).detach()[:, 0]):
            assert_allclose(got, expected, atol=1e-3 if number == 3 else 1e-9)


@pytest.mark.parametrize("route", ROUTES)
def test_a_far_row_leaves_the_other_distances_alone(route):
    rng = np.random.default_rng(0)
    x, z = rng.random((80, 2)), rng.random((40, 2))
    y, wanted = np.sin(5 * x[:, :1]), np.sin(5 * z[:, :1])
    x[0, 0] = 999_999_999
    rows = sweep(model=Kernel(bandwidth=0.3), data=Arrays(x, y, z, wanted), ridge=1e-3, **route)
    expected, _ = truncated_fit(x, y, z, 0.3, 1e-3, intercept=False)
    assert_allclose(rows.test_mse[0], mse(expected - wanted), rtol=1e-6)


def test_a_saved_kernel_classifier_with_an_intercept_scores_as_its_row_says(tmp_path):
    data = Gaussian(n=30, dim=3, n_test=50, task="classification")
    model = Kernel(loss="cross_entropy")
    rows = sweep(model=model, data=data, ridge=0.1, intercept=True, out=tmp_path)
    *_, x_test, y_test = arrays(data)
    assert_allclose(mse(load_model(tmp_path).scores(x_test) - y_test), rows.test_mse[0], rtol=1e-9)


@pytest.mark.parametrize("intercept", [False, True])
def test_a_singular_kernel_module_trains_and_reloads_under_a_stock_trainer(intercept, tmp_path):
    from lightning import Trainer

    from ddtorch.nn import KernelNet

    x, y, x_test, y_test = map(torch.as_tensor, parts := arrays(Wave(n=100)))
    net = KernelNet(x, bandwidth=0.3, intercept=intercept, optimizer="LeapingGD")
    trainer = Trainer(max_epochs=70, enable_model_summary=False, accelerator="cpu", **QUIET)
    trainer.fit(net, DataLoader(TensorDataset(x, y), batch_size=100))
    trainer.save_checkpoint(tmp_path / "net.ckpt")
    loaded = KernelNet.load_from_checkpoint(tmp_path / "net.ckpt", map_location="cpu")
    assert torch.equal(loaded(x_test), net(x_test))
    expected, _ = truncated_fit(*parts[:3], 0.3, 0, intercept)
    error = mse((loaded(x_test) - y_test).detach().numpy())
    assert_allclose(error, mse(expected - parts[3]), rtol=0.02)


def test_a_state_dict_that_has_only_the_inverse_root_predicts_as_it_did():
    from ddtorch.nn import KernelNet

    x = torch.as_tensor(arrays(Wave(n=40))[0])
    saved = KernelNet(x, bandwidth=0.3).state_dict()
    del saved["dropped_modes"], saved["kernel_means"]
    saved["layer.weight"] += x
    net = KernelNet(x, bandwidth=0.3, intercept=True)
    net.load_state_dict(saved)
    assert_allclose(net(x).detach(), net.similarities(x) @ saved["inverse_root"] @ x)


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
