"""Early stopping's theory, ensembles and diagnostics, in sweeps."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from reference import fit_predict, mse

from ddtorch import Experiment, InputError, build, load_model, sweep
from ddtorch.data import Digits, Gaussian
from ddtorch.draws import Draws
from ddtorch.models import MLP, RFF, Forest, Kernel, Linear
from ddtorch.solvers import GD, SGD, Exact, Predict
from tests.models.test_kernel import arrays

DIGITS = Digits(n=20, n_test=30)
COUNTS = ["effective_params", "effective_params_test"]


@pytest.mark.parametrize(
    "solver", [GD(epochs=100, lr=0.02), GD(epochs=20), GD(epochs=20, leap=False)]
)
def test_a_stopped_run_and_its_training_curve_follow_the_theory(solver, tmp_path):
    data = Gaussian(n=200, dim=250, noise_var=0.5)
    rows = sweep(data=data, solver=solver, width=[100, 250], ridge=[0, 20], trials=8, out=tmp_path)
    assert set(rows.status) == {"stopped"} and set(rows.theory_kind) == {"asymptotic"}
    for table, keys in (
        (rows, ["point"]),
        (pd.read_csv(tmp_path / "history.csv"), ["point", "step"]),
    ):
        means = table.groupby(keys)[["test_mse", "theory_mse"]].mean()
        assert_allclose(means.theory_mse, means.test_mse, rtol=0.05)
    if solver.lr:
        assert_allclose(rows.query("width == 250 and ridge == 0").theory_mse, 1.2422, atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": GD(epochs=5, momentum=0.5)},
        {"solver": SGD(epochs=5)},
        {"solver": GD(epochs=50, lr=10)},
        {"solver": GD(epochs=5), "data": Gaussian(covariance="autoregressive")},
    ],
)
def test_other_descents_get_no_early_stopping_theory(settings):
    assert "theory_mse" not in sweep(width=50, **settings).dropna(axis=1)


def test_an_ensemble_is_the_mean_of_fits_on_independent_features(tmp_path):
    model, (x, y, x_test, y_test) = RFF(), arrays(DIGITS)
    row = sweep(model=model, data=DIGITS, solver=Exact(), width=12, ensemble=3, out=tmp_path).iloc[
        0
    ]
    problem, inputs, fits = DIGITS.sample(Draws(0, (0,))), torch.tensor(np.r_[x, x_test]), []
    for member in range(3):
        own = replace(problem, draws=replace(problem.draws, member=member))
        A = model.features(inputs, model.draw(own, 0, 12))[0].numpy()
        fits.append(fit_predict(A[:20], y, A))
    mean, fitted = np.mean(fits, 0), load_model(tmp_path)
    assert mse(fits[0] - fits[1]) > 0.1
    assert_allclose([row.train_mse, row.test_mse], [mse(mean[:20] - y), mse(mean[20:] - y_test)])
    assert_allclose(fitted.scores(16 * x_test), mean[20:], atol=1e-10)
    assert_allclose(fitted.module(inputs).detach(), mean, atol=1e-10)
    descended = sweep(model=model, data=DIGITS, width=12, ensemble=3).iloc[0]
    assert_allclose(descended.test_mse, row.test_mse, rtol=1e-6)


def test_an_ensemble_of_nets_averages_their_probabilities(tmp_path):
    base = Experiment(model=MLP(loss="cross_entropy"), data=DIGITS, solver=SGD(epochs=30), width=4)
    single, row = sweep(base).iloc[0], sweep(base, ensemble=3, out=tmp_path).iloc[0]
    fitted, (*_, x_test, y_test) = load_model(tmp_path), arrays(DIGITS)
    chances = [
        net(torch.tensor(x_test)).softmax(1).detach().numpy() for net in fitted.module.members
    ]
    assert_allclose(mse(chances[0] - y_test), single.test_mse, rtol=1e-5)
    assert_allclose(mse(np.mean(chances, 0) - y_test), row.test_mse, rtol=1e-5)
    assert mse(chances[0] - chances[1]) > 1e-3 and row.status == "ok"


@pytest.mark.parametrize(
    "axes",
    [
        {"width": [5, 30], "ridge": [0, 2], "intercept": True},
        {"width": 12, "data__n": [8, 20]},
    ],
)
def test_effective_parameters_match_brute_force(axes):
    data = Gaussian(n=20, dim=30, n_test=15)
    x, _, x_test, _ = arrays(data)
    for row in sweep(data=data, solver=Exact(), diagnostics=True, **axes).itertuples():
        A, own = x[: row.n, : row.width], (row.ridge, row.intercept)
        rows = [fit_predict(A, np.eye(row.n), z, *own) for z in (A, x_test[:, : row.width])]
        assert_allclose([getattr(row, name) for name in COUNTS], [row.n * mse(s) for s in rows])
        values = np.linalg.svd(A - row.intercept * A.mean(0), compute_uv=False)
        assert_allclose(row.smallest_singular_value, values[: row.n - row.intercept][-1])


@pytest.mark.parametrize("model", [RFF(bandwidth=2), Kernel(bandwidth=2)])
def test_a_stopped_descent_counts_what_its_steps_have_learnt(model):
    width = {"width": 30} if model.has_width else {}
    base = Experiment(model=model, data=DIGITS, solver=GD(epochs=7, lr=0.5), ridge=0.1, **width)
    row, (x, _, x_test, _) = sweep(base, diagnostics=True).iloc[0], arrays(DIGITS)
    A, T = (build(base)[0].features(torch.tensor(z)).numpy() for z in (x, x_test))
    weights = np.zeros((A.shape[1], 20))
    for _ in range(7):
        weights += 0.5 * 2 * (A.T @ (np.eye(20) - A @ weights) - 0.1 * weights) / 20
    assert_allclose(row[COUNTS].astype(float), [20 * mse(z @ weights) for z in (A, T)])
    assert_allclose(row.smallest_singular_value, np.linalg.svd(A, compute_uv=False)[-1])


@pytest.mark.parametrize(
    "settings",
    [
        {"model": RFF(), "solver": Exact(), "ensemble": 2, "pool": 60},
        {"model": RFF(loss="cross_entropy"), "solver": Exact()},
        {"model": RFF(loss="cross_entropy"), "solver": SGD(epochs=3, batch_size=7)},
    ],
)
def test_a_point_has_the_same_numbers_alone_and_in_a_sweep(settings):
    base = Experiment(data=DIGITS, ridge=0.1, **settings)
    among = sweep(base, width=[4, 9, 30], ridge=[0.1, 3], trials=2).query("width == 9")
    alone = sweep(base, width=9).filter(regex="_mse|_norm$")
    assert_allclose(among.query("ridge == 0.1 and trial == 0")[alone.columns], alone, rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": Linear(), "ensemble": 2}, "has none"),
        ({"model": Kernel(), "ensemble": 2}, "has none"),
        ({"model": Forest(), "ensemble": 2}, "has none"),
        ({"model": RFF(), "ensemble": 2, "loo": True}, "no fake_features, loo"),
        ({"model": MLP(), "diagnostics": True}, "linear in y"),
        ({"solver": Predict(), "diagnostics": True}, "linear in y"),
    ],
)
def test_what_has_no_meaning_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        sweep(**settings)
