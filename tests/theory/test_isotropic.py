import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import mse, within_standard_errors

import ddtorch
from ddtorch import Experiment, sweep, theory
from ddtorch.data import Digits, Gaussian
from ddtorch.models import RFF, ReLU
from ddtorch.solvers import LMMSE, Exact, Predict
from tests.models.test_linear import matrices


def simulate(data, trials, solver=None, **axes):
    return sweep(Experiment(data=data, solver=solver or Exact(), trials=trials), **axes).groupby(
        "point"
    )


def test_worked_values():
    parts = theory.mismatch_risk(20, 10, 30, 2, 0.5, 0.25)
    assert_allclose([parts.included, parts.fake], [0.8311, 0.9584], atol=5e-5)
    assert_allclose(
        theory.optimal_ridge_risk([0.5, 1, 2], 5, 0, 1), [1.742, 2.791, 4.108], atol=5e-4
    )
    values, vectors = np.linalg.eigh(0.6 ** abs(np.subtract.outer(range(400), range(400))))
    powers = values * (vectors.T @ np.full(400, (5 / 400) ** 0.5)) ** 2
    assert_allclose(
        theory.covariance_risk(200, values, powers, 1, [0, 50]).risk, [3.216, 3.055], atol=5e-4
    )
    assert_allclose(theory.cocoa_risk(15, [6, 30], [1 / 6, 5 / 6], 0.09), 0.894375)
    assert_allclose(theory.continual_risk(15, [6, 30], np.full((1, 36), 1 / 6), 0.09), 0.894375)


positive = st.floats(0.05, 20)


@given(positive, positive, positive, st.sampled_from([0.0, 0.01, 1.0, 300.0]))
def test_the_isotropic_closed_forms_agree_with_the_general_equation(gamma, signal, noise, ridge):
    p = 2 * round(50 * gamma) + 1
    closed = theory.ridge_risk(100, p, ridge, signal, 0, noise)
    assert_allclose(
        closed,
        theory.covariance_risk(100, np.ones(p), np.full(p, signal / p), noise, ridge),
        rtol=1e-8,
        atol=1e-12,
    )
    assert closed.risk >= theory.optimal_ridge_risk(p / 100, signal, 0, noise) * (1 - 1e-12)
    t = noise * gamma / signal
    explicit = noise + signal * (
        np.sqrt((1 - gamma + t) ** 2 + 4 * gamma * t) - (1 - gamma + t)
    ) / (2 * gamma)
    assert_allclose(theory.optimal_ridge_risk(gamma, signal, 0, noise), explicit)


def test_ridgeless_limits():
    assert_allclose(
        theory.ridgeless_risk([0.5, 1, 4], 2, 0.5, 0.5).risk, [2, np.inf, 1 + 1.5 + 1 / 3]
    )
    gamma = np.linspace(1.01, 10, 9000)
    assert_allclose(
        gamma[theory.ridgeless_risk(gamma, 4, 0, 1).risk.argmin()],
        theory.second_descent_minimum(4),
        atol=2e-3,
    )
    assert theory.optimal_ridge_risk(2, 0, 1, 1) == 2


def test_the_threshold_is_infinite_unless_there_is_no_noise():
    assert np.isinf(theory.mismatch_risk(20, [19, 20, 21], 0, 1, 0, 0.1).risk).all()
    assert_allclose(theory.mismatch_risk(20, [19, 20, 21], 0, 1, 0, 0).risk, [0, 0, 1 / 21])
    rows = sweep(Experiment(solver=Exact()), width=range(97, 104))
    assert np.isinf(rows.theory_mse).tolist() == [False, False, True, True, True, False, False]
    assert not rows.filter(like="theory").isna().any(axis=None)
    with pytest.raises(ddtorch.InputError, match="noise_var"):
        theory.mismatch_risk(20, 5, 0, 1, 0, -1)


@pytest.mark.parametrize("extra", [{}, {"targets": 2, "prior": np.linspace(0, 0.4, 15)}])
def test_fake_and_missing_features_match_the_exact_risk_part_by_part(extra):
    data = Gaussian(n=20, dim=15, signal=3, noise_var=0.25, **extra)
    for _, rows in simulate(
        data, 2000, width=10, fake_features=[0, 5, 30, 100], bias_variance=True
    ):
        assert set(rows.theory_kind) == {"exact"}
        assert within_standard_errors(rows.test_mse - rows.theory_mse, 0)
        for part in ("included", "fake"):
            assert within_standard_errors(rows[f"{part}_mse"] - rows[f"theory_{part}"], 0)
        assert within_standard_errors((rows.bias - rows.theory_bias).round(12), 0)
        assert within_standard_errors(rows.variance - rows.theory_variance, 0)


@pytest.mark.parametrize(("width", "helps"), [(10, True), (30, False)])
def test_leaving_out_one_more_feature(width, helps):
    rows = sweep(
        Experiment(data=Gaussian(n=20, dim=40), solver=Exact(), trials=3000),
        width=[width - 1, width],
    )
    fewer, full = (group.reset_index() for _, group in rows.groupby("width"))
    assert within_standard_errors(fewer.test_mse - full.test_mse, full.theory_drop_one[0])
    assert (full.theory_drop_one[0] < 0) == helps


def test_least_squares_on_correlated_features_is_exact():
    ((_, rows),) = simulate(
        Gaussian(n=20, dim=15, covariance="equicorrelated"), 2000, width=8, fake_features=2
    )
    assert set(rows.theory_kind) == {"exact"} and within_standard_errors(
        rows.test_mse - rows.theory_mse, 0
    )


@pytest.mark.parametrize(
    "law",
    [
        {},
        {"entries": "rademacher"},
        {"entries": "uniform", "decay": 2},
        {"band": [100, 200]},
        {"covariance": "autoregressive", "rho": 0.6, "coefficients": 0.12},
        {"covariance": "equicorrelated"},
        {"covariance": "power_law"},
        {"covariance": "nonlinear", "activation": "relu", "latent": 200},
    ],
)
def test_asymptotic_risk_bias_and_variance(law):
    data = Gaussian(n=150, dim=350, signal=5, noise_var=1, **law)
    for _, rows in simulate(
        data, 100, width=[60, 330], fake_features=15, ridge=[0, 30], bias_variance=True
    ):
        means = rows.mean(numeric_only=True)
        assert_allclose(means.test_mse, means.theory_mse, rtol=0.05)
        assert_allclose(
            means[["bias", "variance"]],
            means[["theory_bias", "theory_variance"]],
            atol=0.05 * means.theory_mse,
        )


@pytest.mark.parametrize("law", [{}, {"covariance": "autoregressive"}])
def test_optimal_and_tuned_ridge_reach_the_least_risk(law):
    data = Gaussian(n=150, dim=150, signal=5, noise_var=1, **law)
    rows = sweep(Experiment(data=data, solver=Exact(), trials=60), ridge=["optimal", "loo", 3, 300])
    means = rows.groupby(rows.ridge.astype(str))[["test_mse", "theory_mse"]].mean()
    assert means.test_mse.idxmin() == "optimal"
    assert_allclose(means.test_mse, means.theory_mse, rtol=0.05)


def test_the_best_ridge_grows_with_the_fake_features():
    data = Gaussian(n=100, dim=50, signal=2, noise_var=1)
    rows = sweep(Experiment(data=data, solver=Exact(), ridge="optimal"), fake_features=[0, 100])
    assert_allclose(rows.ridge_value, [25, 75])


def test_sample_wise_double_descent_matches_the_exact_risk():
    for _, rows in simulate(Gaussian(dim=20), 1500, data__n=[5, 12, 30, 80]):
        assert within_standard_errors(rows.test_mse, rows.theory_mse.iloc[0])


@pytest.mark.parametrize("confidence", [0.5, 0.95])
def test_the_ridge_bound_covers_its_share(confidence):
    for _, rows in simulate(
        Gaussian(n=40, dim=30),
        400,
        width=20,
        fake_features=[0, 20, 200],
        ridge=[0.1, 30],
        confidence=confidence,
    ):
        assert (rows.test_mse <= rows.bound_mse).mean() >= confidence
        assert np.isfinite(rows.bound_mse).all()


def test_the_equivalent_covariance_is_near_the_exact_one():
    from ddtorch.data.covariance import activated_covariance

    mixing = np.random.default_rng(0).standard_normal((30, 400))
    mixing /= np.linalg.norm(mixing, axis=1, keepdims=True)
    assert_allclose(
        theory.equivalent_covariance(mixing, np.tanh),
        activated_covariance(mixing @ mixing.T, "tanh"),
        atol=1e-3,
    )


def random_covariance(size, rank):
    factor = np.random.default_rng(size).standard_normal((size, rank))
    return factor @ factor.T / rank


@pytest.mark.parametrize(
    "prior", [0.5, np.linspace(0, 2, 24), random_covariance(24, 30), random_covariance(24, 6)]
)
@pytest.mark.parametrize("noise", [0.0, 0.3, np.linspace(0, 1, 12), random_covariance(12, 4)])
def test_lmmse_is_its_formula(prior, noise):
    base = {"model": RFF(), "data": Digits(n=12, n_test=20), "width": 20, "fake_features": 4}
    A, y, A_test, y_test = matrices(Experiment(**base))
    k_x, k_v = (
        k if np.ndim(k) == 2 else np.eye(size) * k for k, size in ((prior, 24), (noise, 12))
    )
    x = k_x @ A.T @ np.linalg.pinv(A @ k_x @ A.T + k_v, rcond=1e-12) @ y
    row = sweep(Experiment(**base, solver=LMMSE(prior=prior, noise_var=noise))).iloc[0]
    assert_allclose(
        [row.test_mse, row.weight_norm], [mse(A_test @ x - y_test), np.linalg.norm(x)], rtol=1e-6
    )


def test_lmmse_with_the_true_prior_is_best_and_as_predicted():
    variances = np.arange(1, 201.0) ** -1
    data = Gaussian(n=100, dim=200, prior=variances, noise_var=0.5)
    matched, flat = (
        simulate(data, 100, LMMSE(prior=prior)).mean(numeric_only=True).iloc[0]
        for prior in (variances, 1.0)
    )
    assert matched.test_mse < flat.test_mse
    assert_allclose(
        [matched.test_mse, flat.test_mse], [matched.theory_mse, flat.theory_mse], rtol=0.05
    )


def test_no_overlay_where_no_formula_applies():
    assert "theory_mse" not in sweep(Experiment(data=Gaussian(label_noise=0.1), solver=Exact()))
    assert "theory_mse" not in sweep(
        Experiment(model=RFF(), data=Gaussian(), solver=Exact(), width=5, fake_features=2)
    )


@pytest.mark.parametrize(
    ("model", "extra"),
    [(RFF(), {}), (ReLU(), {"ridge": 0.01, "intercept": True, "fake_features": 3})],
)
def test_a_pool_predicts_the_digits_curve_without_fitting(model, extra):
    experiment = Experiment(
        model=model, data=Digits(n=100), solver=Exact(), trials=20, pool=1297, **extra
    )
    rows = sweep(experiment, width=[20, 50, 300])
    means = rows.groupby("width").mean(numeric_only=True)
    assert_allclose(means.theory_mse, means.test_mse, rtol=0.1)
    predicted = sweep(experiment, solver=Predict(), width=50, data__n=[100, 1000], trials=2)
    assert predicted.test_mse.isna().all()
    assert_allclose(predicted.theory_mse[:2], rows.query("width == 50").theory_mse[:2])
