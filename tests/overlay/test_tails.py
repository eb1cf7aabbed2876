"""Theory is withheld where the features are far from Gaussian, and kept where they are not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ddtorch import sweep, theory
from ddtorch.data import MNIST, Arrays, Digits, Gaussian, Table, Wave
from ddtorch.models import RFF, Frozen, Kernel, ReLU
from ddtorch.overlay import moments
from ddtorch.overlay.rows import CENTRED, UNEVEN
from ddtorch.solvers import GD, Exact, Predict


def table(folder, inputs, targets, n):
    pd.DataFrame(inputs).add_prefix("x").assign(y=targets).to_csv(folder / "t.csv", index=False)
    return Table(path=folder / "t.csv", target="y", n=n)


def assert_rightly_withheld(monkeypatch, times, reason=UNEVEN, **settings):
    """No row has theory, and the formula would have been this many times too low."""
    rows = sweep(solver=Exact(), **settings)
    assert "theory_mse" not in rows.dropna(axis=1, how="all") and set(rows.theory_gap) == {reason}
    monkeypatch.setattr(moments, "_MOST_MISCOUNTED", np.inf)
    for rule in ("is_even", "near_gaussian"):
        monkeypatch.setattr(theory, rule, lambda *given: np.ones(np.broadcast(*given).shape, bool))
    assert rows.test_mse.mean() > times * sweep(solver=Predict(), **settings).theory_mse.mean()


def test_the_spread_is_that_of_fits_that_leave_each_sample_out():
    features, ridge = np.random.default_rng(0).standard_t(3, (30, 8)), 2.0
    variances = []
    for place, row in enumerate(features):
        rest = np.delete(features, place, 0)
        variances.append(
            np.sum((rest @ np.linalg.solve(rest.T @ rest + ridge * np.eye(8), row)) ** 2)
        )
    left, values, _ = np.linalg.svd(features, full_matrices=False)
    spread = theory.leverage_spread(left**2, (values**2 / (values**2 + ridge))[:, None])
    assert_allclose(spread, np.std(variances) / np.mean(variances))


def test_fourier_features_of_one_input_get_no_theory(monkeypatch):
    settings = {"model": RFF(), "data": Wave(n=40), "width": 400, "pool": 600, "trials": 10}
    assert_rightly_withheld(monkeypatch, 1000, **settings)


def test_rarely_lit_pixels_get_no_theory(mnist, monkeypatch):
    data = MNIST(n=600, n_test=500)
    assert_rightly_withheld(monkeypatch, 3, data=data, width=200, pool=2000, trials=2)


def test_nearly_linear_features_of_centred_inputs_need_an_intercept(mnist, monkeypatch):
    data = MNIST(n=100, n_test=500)
    settings = {"model": Frozen(), "data": data, "width": 200, "pool": 1000, "trials": 3}
    rows = sweep(solver=Exact(), intercept=True, **settings)
    assert_allclose(rows.theory_mse.mean(), rows.test_mse.mean(), rtol=0.15)
    assert_rightly_withheld(monkeypatch, 2, CENTRED, **settings)


def test_a_networks_features_with_rarely_active_units_get_no_theory(monkeypatch):
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((2000, 10))
    hidden = np.maximum(latent @ rng.standard_normal((10, 60)) / 3 - rng.uniform(1, 3, 60), 0)
    data = Arrays(hidden, latent[:, 0] + rng.standard_normal(2000), n=120)
    assert_rightly_withheld(monkeypatch, 3, data=data, width=60, pool=1000, trials=5)


def test_fourier_features_of_a_table_of_sizes_get_no_theory(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    size = rng.gamma(6, size=(800, 1))  # as with shells, every measurement follows one size
    measured = size ** np.array([1, 1, 2, 3, 3]) * rng.lognormal(0, 0.08, (800, 5))
    data = table(tmp_path, measured, size[:, 0] + rng.standard_normal(800), n=80)
    assert_rightly_withheld(monkeypatch, 3, model=RFF(), data=data, width=400, pool=400, trials=3)


def test_units_that_are_rarely_on_are_found_though_their_kernel_is_even(monkeypatch):
    settings = {"data": Digits(n=300), "pool": 700, "trials": 3}
    limit = sweep(model=Kernel(kernel="relu"), **settings)
    assert_allclose(limit.theory_mse.mean(), limit.test_mse.mean(), rtol=0.15)
    assert_rightly_withheld(monkeypatch, 2, model=ReLU(), width=200, **settings)


@pytest.mark.parametrize(
    ("model", "data", "ridge"),
    [
        (ReLU(bias=True), Gaussian(dim=3, n=80, noise_var=0), 0.01),
        (RFF(bandwidth=16), Gaussian(dim=20, n=320), 0),
    ],
)
def test_a_pool_from_the_known_law_finds_heavy_tails(model, data, ridge, monkeypatch):
    assert_rightly_withheld(
        monkeypatch, 1.5, model=model, data=data, width=400, ridge=ridge, trials=10
    )


def test_fourier_features_of_mnist_keep_their_line_through_the_peak(mnist):
    settings = {"model": RFF(), "data": MNIST(n=200, n_test=500), "pool": 800, "trials": 4}
    rows = sweep(solver=Exact(), width=[10, 100, 180, 200, 220, 400, 2000], **settings)
    assert rows.theory_mse.notna().all()
    means = rows[~rows.width.between(180, 220)].groupby("width").mean(numeric_only=True)
    assert_allclose(means.theory_mse, means.test_mse, rtol=0.15)


def test_a_tables_centred_inputs_need_an_intercept_too(tmp_path):
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((600, 16))
    data = table(tmp_path, inputs, 8 + inputs[:, 0] + rng.standard_normal(600), n=40)
    rows = sweep(data=data, solver=Exact(), width=16, intercept=[False, True], pool=400, trials=20)
    bare, fitted = (each for _, each in rows.groupby("intercept"))
    assert set(bare.theory_gap) == {CENTRED} and bare.theory_mse.isna().all()
    assert_allclose(fitted.theory_mse.mean(), fitted.test_mse.mean(), rtol=0.15)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"model": RFF(), "solver": GD(epochs=2)}, "did not reach"),
        ({"model": ReLU(activation="tanh"), "solver": Exact(), "ensemble": 2}, "no formula covers"),
    ],
)
def test_with_a_pool_every_row_without_theory_says_why(settings, reason):
    assert reason in sweep(data=Digits(n=40), width=10, pool=100, **settings).theory_gap[0]
