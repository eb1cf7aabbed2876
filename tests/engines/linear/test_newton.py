"""Linear models under cross-entropy, and the predicted error of linear classifiers."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from reference import within_standard_errors
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from torch.utils.data import DataLoader, TensorDataset

from ddtorch import Experiment, InputError, load_model, sweep
from ddtorch.data import Digits, Gaussian
from ddtorch.engines.linear.stepping import HeavyBall
from ddtorch.models import NTK, RFF, Kernel, Linear
from ddtorch.solvers import GD, LMMSE, SGD, CoCoA, Exact, Predict
from tests.models.test_kernel import arrays

LOGISTIC = Linear(loss="cross_entropy")
SIGNS = Gaussian(n=40, dim=60, n_test=50, task="classification", label_noise=0.2)


def test_the_class_is_the_sign_of_the_regression_target():
    _, y, _, y_test = arrays(Gaussian(n=30, dim=4))
    _, classes, _, test_classes = arrays(Gaussian(n=30, dim=4, task="classification"))
    assert (classes.argmax(1) == (y[:, 0] > 0)).all()
    assert (test_classes.argmax(1) == (y_test[:, 0] > 0)).all()


@pytest.mark.filterwarnings("ignore:.*[lL]ine [sS]earch")  # the peer has reached rounding
@pytest.mark.parametrize("data", [SIGNS, Digits(n=60, n_test=80)])
@pytest.mark.parametrize("intercept", [False, True])
def test_a_row_and_its_saved_model_match_scikit_learn(data, intercept, tmp_path):
    settings = {"data": data, "solver": Exact(), "ridge": 0.25, "intercept": intercept}
    row = sweep(model=LOGISTIC, out=tmp_path, **settings).iloc[0]
    x, y, x_test, y_test = arrays(data)
    peer = LogisticRegression(C=2, fit_intercept=intercept, solver="newton-cg", tol=1e-12)
    chances, fitted = peer.fit(x, y.argmax(1)).predict_proba(x_test), load_model(tmp_path)
    expected = [log_loss(y_test, chances), np.linalg.norm(peer.coef_)]
    assert_allclose([row.test_loss, row.weight_norm], expected, rtol=1e-6)
    assert_allclose(fitted.scores(x_test * fitted.encoding.get("divisor", 1)), chances, atol=1e-6)
    assert_allclose(fitted.module(torch.tensor(x_test)).softmax(1).detach(), chances, atol=1e-6)


@pytest.mark.parametrize("model", [RFF(loss="cross_entropy"), Kernel(loss="cross_entropy")])
def test_descent_ends_at_the_exact_fit(model):
    base = Experiment(model=model, data=SIGNS, ridge=1, intercept=True)
    rows = sweep(base, solver=[Exact(), GD(), SGD(epochs=150, batch_size=20, tolerance=0.01)])
    assert set(rows.status) == {"ok"}
    losses = rows.set_index("solver").test_loss
    assert_allclose(losses["gd"], losses["exact"], rtol=1e-6)
    assert_allclose(losses["sgd"], losses["exact"], rtol=1e-2)


def test_a_stock_trainer_finds_the_logistic_fit_with_no_tuning():
    from lightning import Trainer

    from ddtorch.nn import LinearNet

    x, y, *_ = arrays(Gaussian(n=30, dim=2, task="classification", label_noise=0.8))
    net = LinearNet(2, 2, loss="cross_entropy", ridge=1, intercept=True)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(max_epochs=40, enable_model_summary=False, **quiet)
    rows = TensorDataset(torch.tensor(x + 5), torch.tensor(y.argmax(1)))
    trainer.fit(net, DataLoader(rows, batch_size=30))
    peer = LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-12).fit(x + 5, y.argmax(1))
    assert_allclose(net(torch.tensor(x + 5)).softmax(1).detach(), peer.predict_proba(x + 5), 1e-6)


def test_descent_turns_towards_the_maximum_margin_separator(tmp_path):
    best = sweep(model=LOGISTIC, data=SIGNS, solver=Exact()).iloc[0]
    row = sweep(model=LOGISTIC, data=SIGNS, solver=GD(epochs=1000), out=tmp_path).iloc[0]
    curve = pd.read_csv(tmp_path / "history.csv")
    assert_allclose(best.margin * best.weight_norm, 1)
    assert (best.status, row.status) == ("ok", "stopped") and "theory_error" not in row.dropna()
    assert curve.min_norm_distance.is_monotonic_decreasing
    assert row.min_norm_distance < curve.min_norm_distance[0] / 3  # the pace is 1/log(steps)
    assert 0.8 * best.margin < row.margin < best.margin


@pytest.mark.parametrize("loss", ["squared", "cross_entropy"])
def test_the_error_follows_its_theory(loss):
    data = Gaussian(n=120, dim=60, n_test=500, task="classification", label_noise=0.1)
    axes = {"width": [20, 60], "fake_features": [0, 180], "ridge": [0, 20]}
    rows = sweep(model=Linear(loss=loss), data=data, solver=Exact(), trials=6, **axes)
    for _, own in rows.groupby("point"):
        assert abs(own.test_error.mean() - own.theory_error.mean()) < 0.04
    assert within_standard_errors(
        (rows.test_error - rows.theory_error).groupby(rows.trial).mean(), 0
    )


def test_the_keys_mean_what_the_worked_values_do():
    data = Gaussian(n=400, dim=None, noise_var=0, task="classification", label_noise=0.2)
    rows = sweep(model=LOGISTIC, data=data, solver=Predict(), ridge=0.05, width=[50, 150, 200, 600])
    assert_allclose(rows.theory_error, [0.1369, 0.2853, 0.2971, 0.3532], atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loo": True}, "no leave-one-out"),
        ({"ridge": "loo"}, "no leave-one-out"),
        ({"tasks": 2}, "tasks=1"),
        ({"pool": 500, "data": Digits(), "ridge": 1}, "squared loss"),
        ({"diagnostics": True}, "linear in y"),
        ({"solver": CoCoA()}, "cannot train"),
        ({"solver": LMMSE()}, "cannot train"),
        ({"data": Gaussian()}, "needs data with classes"),
        ({"data": Digits(), "solver": Exact()}, "ridge above 0"),
        ({"model": NTK(loss="cross_entropy"), "solver": Exact()}, "cannot train"),
        ({"data__targets": 2}, "one teacher"),
    ],
)
def test_what_has_no_meaning_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        sweep(**{"model": LOGISTIC, "data": SIGNS, **settings})


@pytest.mark.parametrize(
    "settings",
    [
        {"model": LOGISTIC, "ridge": 0.1, "intercept": True},
        {"model": RFF(loss="cross_entropy"), "width": 9, "ensemble": 2},
    ],
)
def test_an_interrupted_run_resumes_to_the_same_numbers(settings, tmp_path, monkeypatch):
    solver = SGD(epochs=12, batch_size=9, momentum=0.5)
    base = Experiment(data=SIGNS, solver=solver, checkpoint_seconds=0, **settings)
    whole, take, epochs = sweep(base), HeavyBall.advance, []

    def counted(self, until):
        epochs.append(self.position)
        if len(epochs) == 12 * base.ensemble - 4:
            raise KeyboardInterrupt
        return take(self, until)

    monkeypatch.setattr(HeavyBall, "advance", counted)
    with pytest.raises(KeyboardInterrupt):
        sweep(base, out=tmp_path)
    assert_allclose(sweep(base, out=tmp_path).test_loss, whole.test_loss, rtol=1e-12)
    assert epochs.count(0) == base.ensemble and not list(tmp_path.glob("checkpoints/*"))
