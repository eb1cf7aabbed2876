"""Arrays, Datasets and DataModules of the user's own."""

import numpy as np
import pytest
import torch
from lightning import LightningDataModule
from numpy.testing import assert_allclose
from reference import mse, svd_solve
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ddtorch
from ddtorch import Experiment, InputError, sweep
from ddtorch.data import Arrays
from ddtorch.models import MLP, NTK, RFF
from ddtorch.solvers import SGD, Exact

RNG = np.random.default_rng(0)
X, X_TEST = RNG.standard_normal((30, 1, 4, 4)), RNG.standard_normal((2100, 1, 4, 4))
Y, Y_TEST = X.sum((1, 2, 3)) ** 2, X_TEST.sum((1, 2, 3)) ** 2


def dataset(*arrays):
    return TensorDataset(*map(torch.as_tensor, arrays))


class Module(LightningDataModule):
    def setup(self, stage):
        self.train = dataset(X, Y)

    def train_dataloader(self):
        return DataLoader(self.train, 7, shuffle=True, drop_last=True)

    def val_dataloader(self):
        return DataLoader(dataset(X_TEST, Y_TEST), 500)


def conv(width, outputs):
    return nn.Sequential(nn.Conv2d(1, width, 4), nn.Tanh(), nn.Flatten(), nn.Linear(width, outputs))


@pytest.mark.parametrize("data", [Arrays(X, Y, torch.tensor(X_TEST), list(Y_TEST)), Module()])
def test_a_sweep_on_own_data_is_least_squares_on_every_row(data):
    A, A_test = X.reshape(30, -1), X_TEST.reshape(2100, -1)
    rows = sweep(Experiment(data=data, solver=Exact()), width=[3, 16])
    expected = [mse(A_test[:, :p] @ svd_solve(A[:, :p], Y) - Y_TEST) for p in (3, 16)]
    assert_allclose(rows.test_mse, expected)


def test_a_dataset_holds_out_rows_that_it_does_not_train_on():
    experiment = Experiment(data=dataset(np.arange(30.0), Y), solver=Exact())
    _, data = ddtorch.build(experiment)
    loaders = data.train_dataloader(), data.test_dataloader()
    train, test = (torch.cat([x for x, _ in each]).flatten().tolist() for each in loaders)
    assert (len(train), len(test)) == (24, 6) and sorted(train + test) == list(range(30))


def test_other_values_are_another_point_and_the_arrays_are_copied():
    x = X.copy()
    data = Arrays(x, Y)
    x[0] += 1
    ids = [Experiment(data=each).resolve().id for each in (data, Arrays(X, Y), Arrays(x, Y))]
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize("model", [MLP(network=conv), NTK(network=conv), RFF()])
def test_images_with_named_classes_are_learnt_saved_and_predicted(model, tmp_path):
    labels, test_labels = (np.where(x[:, 0, 0, 0] > 0, "up", "down") for x in (X, X_TEST))
    data = Arrays(X, labels, X_TEST, test_labels)
    solver = SGD(epochs=20) if isinstance(model, MLP) else Exact()
    row = sweep(Experiment(model=model, data=data, solver=solver, width=8, out=tmp_path)).iloc[0]
    predicted = ddtorch.load_model(tmp_path, model).predict(X_TEST)
    assert_allclose((predicted != test_labels).mean(), row.test_error, atol=1e-3)
    assert row.test_error < 0.5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Arrays(X, Y[:5]), "30 rows but y has 5"),
        (lambda: Arrays(X, Y, X_TEST[:, :, :2], Y_TEST), r"x_test \(1, 2, 4\)"),
        (lambda: Arrays(X, Y, X_TEST), "both"),
        (lambda: Arrays(X, X), r"y has shape \(30, 1, 4, 4\)"),
        (lambda: Arrays([[1.0, np.nan]], [1.0]), r"nan at \[0, 1\]"),
        (lambda: Arrays([[1.0], [2.0, 3.0]], [1.0, 2.0]), "dense array"),
        (lambda: Arrays(X, np.arange(30)), "classes or amounts"),
        (lambda: Arrays(X[:2], [0, 1], X[:1], [2]), r"classes \[2\]"),
        (lambda: dataset(X), r"must be \(x, y\)"),
        (lambda: dataset(X, Y, Y), r"must be \(x, y\)"),
        (lambda: X, "torch Dataset"),
    ],
)
def test_wrong_data_is_refused_in_words(make, message):
    with pytest.raises(InputError, match=message):
        sweep(Experiment(data=make()))
