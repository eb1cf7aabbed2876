import numpy as np
import pytest
import torch
from custom import Cosines
from numpy.testing import assert_allclose
from reference import brute_force_loo, fit_predict, mse, svd_solve
from scipy.special import eval_legendre
from sklearn.kernel_ridge import KernelRidge

import ddtorch
from ddtorch import Experiment, sweep
from ddtorch.data import MNIST, Digits, Gaussian, Wave
from ddtorch.draws import Draws
from ddtorch.linalg import columns
from ddtorch.models import RFF, Frozen, Legendre, Linear, ReLU
from ddtorch.solvers import Exact

ONE = Draws(0, (0,))
SMALL = Digits(n=30, n_test=40)


def matrices(experiment):
    """The scaled features and targets of a point's first trial, with no intercept applied."""
    point = experiment.resolve()
    problem = point.source.sample(ONE)
    design = point.model.design(problem, point.width, point.fake_features)
    train, test = (part.whole()[0].numpy() * point.scale for part in (design.train, design.test))
    return train, problem.targets[0].numpy(), test, problem.test[1][0].numpy()


def test_rff_inner_products_tend_to_the_gaussian_kernel():
    model, problem = RFF(bandwidth=2**-0.5), Wave().sample(ONE)
    features = model.features(
        torch.tensor([[[0.0], [1.0]]]).double(), model.draw(problem, 0, 40_000)
    )
    products = features[0, 0] * features[0, 1]
    assert abs(products.mean() - 0.3679) < 4 * products.std() / 200


@pytest.mark.parametrize("model", [RFF(), ReLU(), ReLU(activation="abs")])
def test_the_kernel_is_the_limit_of_the_features(model):
    problem = Digits(n=3).sample(ONE)
    inputs = problem.inputs.whole()
    features = model.features(inputs, model.draw(problem, 0, 40_000))[0]
    products = features[:, None] * features
    assert (
        (products.mean(2) - model.limit(problem).between(inputs, inputs)[0]).abs()
        < 4 * products.std(2) / 200
    ).all()


def test_the_kernel_limit_is_kernel_ridge():
    problem = SMALL.sample(ONE)
    peer = KernelRidge(alpha=0.1, kernel="rbf", gamma=1 / 8).fit(
        problem.inputs.whole()[0], problem.targets[0]
    )
    rows = sweep(
        Experiment(model=RFF(bandwidth=2, kernel_limit=True), data=SMALL, solver=Exact(), ridge=0.1)
    )
    assert_allclose(
        rows.kernel_mse, mse(peer.predict(problem.test[0][0]) - problem.test[1][0].numpy())
    )


def test_the_kernel_limit_with_an_intercept_is_where_wide_models_go():
    wide = Experiment(
        model=RFF(kernel_limit=True), data=SMALL, solver=Exact(), intercept=True, width=100_000
    )
    rows = sweep(wide, ridge=[0, 0.5])
    assert_allclose(rows.kernel_mse, rows.test_mse, rtol=0.02)


def test_legendre_features_are_the_plain_polynomials():
    train, *_ = matrices(Experiment(model=Legendre(), width=20))
    inputs = Wave().sample(ONE).inputs.whole()[0].numpy()
    assert_allclose(train, eval_legendre(np.arange(20), inputs), atol=1e-12)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (RFF(), SMALL),
        (ReLU(activation="tanh"), SMALL),
        (Frozen(), SMALL),
        (Linear(), SMALL),
        (Legendre(), Wave(n=12)),
        (Cosines(stretch=3), Wave(n=8)),
    ],
)
@pytest.mark.parametrize("intercept", [False, True])
def test_sweeps_match_the_svd_on_scaled_features(model, data, intercept):
    base = {
        "model": model,
        "data": data,
        "solver": Exact(),
        "intercept": intercept,
        "fake_features": 2,
        "loo": True,
    }
    for row in sweep(Experiment(**base), width=[3, 27, 28, 29, 60], ridge=[0, 0.05]).itertuples():
        A, y, A_test, y_test = matrices(Experiment(**base, width=row.width))
        assert_allclose(
            row.test_mse, mse(fit_predict(A, y, A_test, row.ridge, intercept) - y_test), rtol=1e-6
        )
        assert_allclose(
            row.train_mse, mse(fit_predict(A, y, A, row.ridge, intercept) - y), atol=1e-9
        )
        assert_allclose(row.loo_mse, brute_force_loo(A, y, row.ridge, intercept), rtol=1e-6)
        if not intercept:
            assert_allclose(row.weight_norm, np.linalg.norm(svd_solve(A, y, row.ridge)), rtol=1e-6)


def test_the_risk_from_the_weights_is_the_risk_on_fresh_samples():
    data = Gaussian(n=30, dim=20, n_test=200_000, covariance="autoregressive", targets=2, decay=1)
    experiment = Experiment(data=data, solver=Exact(), width=12, fake_features=5)
    A, y, A_test, y_test = matrices(experiment)
    losses = ((A_test @ svd_solve(A, y) - y_test) ** 2).sum(1)
    assert abs(sweep(experiment).test_mse[0] - losses.mean()) < 4 * losses.std() / 200_000**0.5


@pytest.mark.parametrize(
    "axes",
    [
        {"width": [5, 29, 30, 31, 64], "ridge": [0, 0.1]},
        {"fake_features": [0, 1, 10, 70], "ridge": [0, 0.1]},
        {"data__n": [5, 19, 20, 21, 90], "ridge": [0, 0.1]},
        {"width": [5, 40], "data__n": [10, 20, 50], "fake_features": [0, 3]},
    ],
)
@pytest.mark.parametrize("model", [Linear(), RFF()])
def test_a_point_does_not_depend_on_the_sweep_around_it(model, axes):
    data = Gaussian(n=30, dim=64, n_test=50) if model == Linear() else SMALL
    experiment = Experiment(model=model, data=data, solver=Exact(), width=20)
    together = sweep(experiment, trials=3, **axes)
    for row in together[together.trial == 1].to_dict("records"):
        alone = sweep(
            experiment, trials=2, **{key: row[key.replace("__", ".")] for key in axes}
        ).iloc[1]
        assert alone["point"] == row["point"]
        for score in ("test_mse", "train_mse", "weight_norm"):
            assert_allclose(alone[score], row[score], rtol=1e-6, atol=1e-12)


def test_columns_generated_in_blocks_give_the_held_result(monkeypatch):
    experiment = Experiment(
        model=RFF(), data=SMALL, solver=Exact(), fake_features=3, intercept=True
    )
    held = sweep(experiment, width=[10, 27, 100, 2500], ridge=[0, 1])
    monkeypatch.setattr(columns.Columns, "hold", lambda self, limit=0: self)
    assert_allclose(
        sweep(experiment, width=[10, 27, 100, 2500], ridge=[0, 1]).test_mse, held.test_mse
    )


def test_a_null_dimension_follows_the_width():
    rows = sweep(Experiment(data=Gaussian(dim=None), solver=Exact()), width=[10, 300])
    fixed = [
        sweep(Experiment(data=Gaussian(dim=dim), solver=Exact())).test_mse[0] for dim in (10, 300)
    ]
    assert_allclose(rows.test_mse, fixed)
    assert not rows.missing_mse.any()


def test_the_mnist_curve_has_its_known_shape(mnist):
    rows = sweep(Experiment(model=RFF(), data=MNIST(), solver=Exact()), width=[400, 1000, 4000])
    first, peak, widest = rows.test_error
    assert 0.19 < first < 0.25 and peak > 0.8 and 0.08 < widest < 0.12


def test_raw_mnist_pixels_match_the_svd(mnist):
    data = MNIST(n=300, n_test=200)
    A, y, A_test, y_test = matrices(Experiment(data=data))
    curve = ddtorch.risk_curve(A, y, A_test, y_test).set_index("width")
    for width in (10, 150, 300, 340, 420, 500, 784):
        expected = mse(A_test[:, :width] @ svd_solve(A[:, :width], y) - y_test)
        assert_allclose(curve.test_mse[width], expected, rtol=1e-6)
