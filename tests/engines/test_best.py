"""Validation rows, and `solver.keep=best`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from fitting import trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from numpy.testing import assert_allclose
from reference import mse, svd_solve

import ddtorch
from ddtorch import Experiment, InputError, build, sweep
from ddtorch.data import Arrays, Digits, Gaussian, Table, Wave
from ddtorch.models import CNN, MLP, RFF, Forest, Kernel, Linear
from ddtorch.solvers import GD, SGD, Exact

pytestmark = pytest.mark.filterwarnings("ignore")
NOISY = Digits(n=40, n_test=60, label_noise=0.5)
NUMBERED = np.arange(50.0)


def rows_of(loader):
    return [torch.cat(part) for part in zip(*loader, strict=True)]


@pytest.mark.parametrize(
    ("keys", "counts"),
    [({"n": 20}, (20, 20)), ({}, (32, 8)), ({"n": 38, "n_val": 5}, (35, 5))],
)
def test_validation_rows_are_spare_ones_or_leave_the_training_rows(keys, counts):
    experiment = Experiment(data=Arrays(NUMBERED, NUMBERED, **keys), solver=GD(keep="best"))
    _, data = build(experiment)
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    train, validation, test = (rows_of(each)[0].flatten().tolist() for each in loaders)
    assert (len(train), len(validation)) == counts and sweep(experiment).n[0] == counts[0]
    assert len({*train, *validation, *test}) == sum(counts) + 10


@pytest.mark.parametrize("data", [Gaussian(n=20, dim=9, decay=1), Wave(), NOISY])
def test_an_exact_fit_is_scored_on_them_and_keeps_its_numbers(data):
    experiment = Experiment(data=replace(data, n_val=30), solver=Exact(), width=1, fake_features=2)
    row, (_, batches) = sweep(experiment).iloc[0], build(experiment)
    (A, y), (B, z) = (rows_of(each) for each in (batches.train, batches.val_dataloader()))
    y, z = (np.eye(10)[each] if data.has_classes else each.numpy() for each in (y, z))
    assert_allclose(row.val_mse, np.sum((B.numpy() @ svd_solve(A.numpy(), y) - z) ** 2) / 30)
    assert row.test_mse == sweep(experiment, data=data).test_mse[0]


@pytest.mark.parametrize("model", [Forest(), Kernel()])
def test_models_that_take_no_steps_are_scored_on_them(model, tmp_path):
    x = np.random.default_rng(0).standard_normal((90, 3))
    parts = [(x[low : low + 30], np.sin(x[low : low + 30, 0])) for low in (0, 30, 60)]
    data = Arrays(*parts[0], *parts[1], *parts[2], n_val=30)
    row = sweep(model=model, data=data, out=tmp_path).iloc[0]
    assert_allclose(row.val_mse, mse(ddtorch.load_model(tmp_path).predict(x[60:]) - parts[2][1]))


def test_they_carry_the_label_noise():
    x = np.random.default_rng(0).standard_normal((3000, 1))
    _, data = build(Experiment(data=Arrays(x, (x[:, 0] > 0) * 1, n=100, label_noise=0.5)))
    inputs, labels = rows_of(data.val_dataloader())
    wrong = ((inputs[:, 0] > 0) != labels).double().mean()
    assert abs(wrong - 0.25) < 4 * (0.25 * 0.75 / len(labels)) ** 0.5


@pytest.mark.parametrize(
    ("model", "solver"),
    [
        (RFF(), GD(epochs=10**5)),
        (RFF(loss="cross_entropy"), SGD(epochs=60, batch_size=8)),
        (MLP(dtype="float64"), SGD(epochs=150)),
        (CNN(dtype="float64"), SGD(epochs=70, optimizer="Adam", lr=0.03)),
    ],
)
def test_best_is_the_run_that_stops_at_the_least_validation_error(model, solver, tmp_path):
    width = 2 if isinstance(model, CNN) else 45
    experiment = Experiment(model=model, data=replace(NOISY, n_val=50), solver=solver, width=width)
    row = sweep(experiment, solver__keep="best", out=tmp_path).iloc[0]
    history = pd.read_csv(tmp_path / "history.csv").round({"val_error": 9})
    assert row.best_epoch == history.sort_values(["val_error", "val_loss"]).time.iloc[0]
    assert row.best_epoch < solver.epochs
    stopped = sweep(experiment, solver__epochs=int(row.best_epoch)).iloc[0]
    for name in ("train_mse", "test_mse", "val_loss", "weight_norm"):
        assert_allclose(row[name], stopped[name], rtol=1e-7)
    saved = trainer(1).test(
        ddtorch.load_model(tmp_path).module, build(experiment)[1], verbose=False
    )
    assert_allclose(saved[0]["test_mse"], row.test_mse, rtol=1e-6)


def test_every_trial_keeps_its_best_and_the_test_rows_choose_nothing():
    x = np.random.default_rng(0).standard_normal((80, 20))
    y, solver = x[:, 0] + x[:, 1] ** 2, GD(keep="best")
    first, second = (
        sweep(data=Arrays(x[:60], y[:60], x[60:], sign * y[60:], n=20), solver=solver, trials=10)
        for sign in (1, -1)
    )
    assert first.best_epoch.tolist() == second.best_epoch.tolist()
    assert first.best_epoch.nunique() > 1 and first.best_epoch.notna().all()


def test_a_callback_gets_them_with_no_further_key(tmp_path):
    experiment = Experiment(model=Linear(), data=NOISY, solver=SGD(epochs=4), width=30)
    plain = sweep(experiment).iloc[0]
    watched = sweep(
        experiment, trainer={"callbacks": [ModelCheckpoint(tmp_path, monitor="val_mse")]}
    )
    assert watched.point[0] == plain.point and "val_mse" not in plain
    assert_allclose(watched.test_mse[0], plain.test_mse)
    stopped = sweep(experiment, trainer={"callbacks": [EarlyStopping("val_mse")]}).iloc[0]
    assert stopped.val_mse == watched.val_mse[0] != stopped.test_mse


def test_the_best_stopped_curve_is_chosen_on_them(tmp_path):
    experiment = Experiment(model=RFF(), data=NOISY, solver=GD(epochs=10**4))
    widths = [10, 40, 90]
    sweep(experiment, data__n_val=50, width=widths, out=tmp_path)
    axes = ddtorch.plot(tmp_path, kind="model_wise").axes[0]
    (line,) = (each for each in axes.lines if each.get_label() == "best by validation")
    best = sweep(experiment, data__n_val=50, width=widths, solver__keep="best")
    assert_allclose(line.get_ydata(), best.test_error)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"solver": GD(keep="best", logs=0)}, "Raise solver.logs"),
        ({"data": Arrays(NUMBERED, NUMBERED, n_val=39)}, "leaves too few"),
        ({"data": Arrays(NUMBERED, [0] * 50), "model": Linear(loss="cross_entropy")}, "one class"),
    ],
)
def test_what_cannot_be_fitted_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        sweep(**keys)


def test_a_tables_validation_rows_are_no_copies_of_its_training_rows(tmp_path):
    rows = np.random.default_rng(0).standard_normal((150, 7)).repeat(2, 0)  # pure noise, twice
    pd.DataFrame(rows, columns=[*"abcdefy"]).to_csv(tmp_path / "twice.csv", index=False)
    data = Table(path=tmp_path / "twice.csv", target="y")
    found = sweep(model=RFF(), data=data, width=600, solver__keep="best", trials=3)
    assert (found.n == 192).all() and found.val_mse.mean() > 0.7


def test_a_net_that_diverges_later_keeps_its_best():
    solver = SGD(lr=1, epochs=200, keep="best")
    experiment = Experiment(model=MLP(activation="relu"), solver=solver, width=20)
    fast, plain = (
        sweep(experiment, data=Gaussian(dim=5), engine=each) for each in ("auto", "lightning")
    )
    assert sweep(experiment, data=Gaussian(dim=5), solver__keep="last").status[0] == "diverged"
    assert fast.status[0] == plain.status[0] and np.isfinite(fast.test_mse[0])
    assert_allclose(fast.test_mse, plain.test_mse, rtol=1e-5)


def test_the_report_names_the_key_that_was_swept(cli):
    assert "best" in cli("-m data.n=20 width=5,10,30 solver.keep=last,best").partition("Wrote")[0]
