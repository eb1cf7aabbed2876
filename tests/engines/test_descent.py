import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from reference import mse, svd_solve

from ddtorch import Experiment, sweep
from ddtorch.data import Digits, Gaussian, Wave
from ddtorch.models import RFF, Legendre
from ddtorch.solvers import GD, SGD, Exact
from tests.models.test_linear import SMALL, matrices


@pytest.mark.parametrize(
    "experiment",
    [
        Experiment(model=RFF(), data=Digits(n=300), width=300),
        Experiment(model=RFF(), width=2000),
        Experiment(model=RFF(), data=SMALL, width=30, ridge=1e-3, intercept=True),
        Experiment(model=Legendre(), width=15, trials=3),
        Experiment(model=Legendre(), data=Wave(n=60), width=60),
        Experiment(data=SMALL, width=64),
    ],
)
def test_leaping_reaches_the_minimum_norm_solution(experiment):
    rows = sweep(experiment)
    assert (rows.status == "ok").all() and (rows.min_norm_distance < 1e-6).all()


@pytest.mark.parametrize("width", [10, 30, 80])
@pytest.mark.parametrize("ridge", [0, 0.5])
def test_leaps_and_single_steps_follow_the_true_trajectory(width, ridge):
    base = {"model": RFF(), "data": SMALL, "width": width, "ridge": ridge}
    A, y, A_test, y_test = matrices(Experiment(**base))
    x = np.zeros((width, 10))
    for _ in range(1000):
        x -= 0.7 * 2 * (A.T @ (A @ x - y) + ridge * x) / len(A)
    for leap in (True, False):
        row = sweep(
            Experiment(**base, solver=GD(lr=0.7, epochs=1000, leap=leap, tolerance=1e-14))
        ).iloc[0]
        assert_allclose(
            [row.test_mse, row.weight_norm],
            [mse(A_test @ x - y_test), np.linalg.norm(x)],
            rtol=1e-9,
        )
        exact = svd_solve(A, y, ridge)
        assert_allclose(
            row.min_norm_distance, np.linalg.norm(x - exact) / np.linalg.norm(exact), atol=1e-9
        )


@pytest.mark.parametrize(
    ("name", "options", "schedule"),
    [
        ("Adam", {}, {}),
        ("SGD", {"momentum": 0.9, "nesterov": True}, {"step_size": 10, "gamma": 0.5}),
        ("LBFGS", {"max_iter": 2}, {}),
    ],
)
def test_any_torch_optimiser_takes_its_own_steps(name, options, schedule):
    base = {"model": RFF(), "data": SMALL}
    solver = GD(
        optimizer=name,
        lr=0.05,
        epochs=30,
        optimizer_options=options,
        schedule="StepLR" if schedule else None,
        schedule_options=schedule or None,
    )
    for row in sweep(Experiment(**base, solver=solver), width=[8, 50]).itertuples():
        A, y = map(torch.tensor, matrices(Experiment(**base, width=row.width))[:2])
        x = torch.zeros(row.width, 10, dtype=torch.float64, requires_grad=True)
        optimizer = getattr(torch.optim, name)([x], lr=0.05, **options)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, **schedule) if schedule else None

        def closure(x=x, A=A, y=y):
            x.grad = None
            loss = (A @ x - y).square().sum() / len(A)
            loss.backward()
            return loss

        for _ in range(30):
            optimizer.step(closure)
            if scheduler:
                scheduler.step()
        assert_allclose(row.train_mse, closure().item(), rtol=1e-7)


@pytest.mark.parametrize("lr", [0.3, None])
@pytest.mark.parametrize(
    "experiment",
    [
        Experiment(model=RFF(), data=SMALL, trials=2),
        Experiment(model=RFF(), data=Gaussian(n=23, dim=5, n_test=20), trials=3),
        Experiment(model=RFF(), data=Gaussian(n=23, dim=5, targets=4, n_test=20), tasks=2),
    ],
)
@pytest.mark.parametrize(("ridges", "batch"), [([0, 0.2], 7), ([0], 100)])
def test_steps_in_place_equal_those_of_torch(experiment, lr, ridges, batch):
    """Any option, even one at its default, hands the steps to torch's optimiser."""
    plain, by_torch = (
        sweep(
            experiment,
            solver=SGD(lr=lr, batch_size=batch, epochs=12, optimizer_options=options),
            width=[3, 40, 900],
            ridge=ridges,
        )
        for options in (None, {"dampening": 0})
    )
    scores = ["train_mse", "test_mse", "weight_norm"]
    assert np.isfinite(plain[scores]).all(axis=None)
    assert_allclose(plain[scores], by_torch[scores], rtol=1e-9)


def test_the_logged_leaps_are_runs_of_that_length(tmp_path):
    experiment = Experiment(model=RFF(), data=SMALL, width=50, trials=2)
    sweep(experiment, solver=GD(epochs=100), out=tmp_path)
    history = pd.read_csv(tmp_path / "history.csv").query("trial == 1")
    assert history.time.tolist() == [1, 3, 7, 15, 31, 63, 100]
    assert history.step.tolist() == list(range(1, 8))
    alone = sweep(experiment, solver=GD(), solver__epochs=history.time).query("trial == 1")
    assert_allclose(history.test_mse, alone.test_mse, rtol=1e-10)


def test_sgd_interpolates_at_the_minimum_norm():
    row = sweep(Experiment(data=Gaussian(n=50), solver=SGD(), width=400)).iloc[0]
    assert row.status == "ok" and row.min_norm_distance < 1e-6


def test_sgd_converges_below_the_threshold_despite_noise():
    rows = sweep(Experiment(solver=SGD(), width=10), ridge=[0, 20])
    assert (rows.status == "ok").all() and (rows.min_norm_distance < 1e-3).all()


def test_sgd_in_a_batch_equals_sgd_alone():
    experiment = Experiment(data=Gaussian(n=20, dim=100), solver=SGD(batch_size=6, epochs=150))
    together = sweep(experiment, width=[5, 100], trials=3).query("trial == 0")
    alone = [sweep(experiment, width=width).test_mse[0] for width in (5, 100)]
    assert_allclose(together.test_mse, alone, rtol=1e-10)


@pytest.mark.parametrize(
    "solver", [GD(lr=5.0), GD(lr=5.0, leap=False), SGD(lr=5.0), GD(lr=5.0, epochs=9)]
)
def test_divergence_is_reported(solver):
    row = sweep(Experiment(solver=solver)).iloc[0]
    assert row.status == "diverged" and row.test_mse == np.inf and "theory_mse" not in row


def test_early_stopping_has_a_theory_of_its_own_and_resembles_ridge():
    experiment = Experiment(data=Gaussian(dim=100), width=100)
    row = sweep(experiment, solver=GD(epochs=20)).iloc[0]
    assert row.status == "stopped" and row.theory_kind == "asymptotic"
    assert_allclose(row.theory_mse, row.test_mse, rtol=0.2)
    assert_allclose(
        row.matched_ridge_mse, sweep(experiment, solver=Exact(), ridge=row.matched_ridge).test_mse
    )
    assert_allclose(row.test_mse, row.matched_ridge_mse, rtol=0.2)


@pytest.mark.parametrize("ridge", ["optimal", "loo"])
def test_tuned_penalties_work_under_gradient_descent(ridge):
    rows = sweep(Experiment(ridge=ridge, width=120, trials=2), solver=[Exact(), GD()])
    assert_allclose(rows.test_mse[:2], rows.test_mse[2:])
