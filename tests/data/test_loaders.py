"""A Dataset or DataModule means in a sweep what it means under a Trainer."""

import numpy as np
import pytest
import torch
from fitting import interrupted
from lightning import LightningDataModule
from lightning.pytorch.callbacks import EarlyStopping
from numpy.testing import assert_allclose
from torch.utils import data as utils

from ddtorch import Experiment, InputError, build, sweep
from ddtorch.data import Arrays
from ddtorch.models import MLP, Kernel, Linear
from ddtorch.solvers import SGD, Exact

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.tensor(np.random.default_rng(0).standard_normal((300, 5)))
ROWS = utils.TensorDataset(X, torch.arange(300) % 2)  # the labels are unrelated to the inputs


def module_of(train, **held_out):
    loaders = {"train": train, **held_out}
    methods = {f"{split}_dataloader": lambda self, own=own: own for split, own in loaders.items()}
    return type("Own", (LightningDataModule,), methods)()


def inputs_of(batches, epoch=0):
    batches.set_epoch(epoch)
    return torch.cat([x for x, _ in batches])


@pytest.mark.parametrize(
    "order",
    [
        {"sampler": utils.WeightedRandomSampler(torch.ones(300), 300)},
        {"sampler": utils.WeightedRandomSampler(1 + torch.arange(300) % 7, 600)},
        {"sampler": [*range(300), *range(200)]},
        {"batch_sampler": [list(range(300)), list(range(200))]},
    ],
)
def test_a_sampler_puts_no_row_on_both_sides(order):
    data = module_of(utils.DataLoader(ROWS, **order))
    errors = sweep(model=Kernel(kernel="laplace"), data=data, trials=10).test_error
    assert abs(errors.mean() - 0.5) < 0.1


def test_a_network_draws_by_the_samplers_weights_in_each_epoch():
    sampler = utils.WeightedRandomSampler(1 + 3 * (torch.arange(300) % 2), 300)
    _, data = build(
        Experiment(model=MLP(), data=module_of(utils.DataLoader(ROWS, 9, sampler=sampler)))
    )
    shares = []
    for epoch in range(10):
        data.train.set_epoch(epoch)
        shares.append(torch.cat([y for _, y in data.train]).double().mean().item())
    assert len(set(shares)) > 3 and abs(np.mean(shares) - 0.8) < 0.04


class Noisy(utils.Dataset):
    def __init__(self, noise):
        self.noise = noise

    def __len__(self):
        return 40

    def __getitem__(self, row):
        return X[row] + self.noise(), X[row, :1]


@pytest.mark.parametrize(
    "noise", [lambda: torch.randn(5), lambda: torch.tensor(np.random.randn(5))]
)
def test_a_random_transform_is_fresh_in_each_epoch_and_repeatable(noise, tmp_path):
    clean = utils.DataLoader(utils.TensorDataset(X[40:], X[40:, :1]), 100)
    own = module_of(utils.DataLoader(Noisy(noise), 8), test=clean)
    experiment = Experiment(model=MLP(dtype="float64"), data=own, solver=SGD(epochs=6), width=3)
    _, data = build(experiment)
    mean = torch.stack([inputs_of(data.train, epoch).sum(0) for epoch in range(200)]).mean(0)
    assert (mean - X[:40].sum(0)).abs().max() < 4 * (40 / 200) ** 0.5
    row, again = sweep(experiment), sweep(experiment, data=own, engine="lightning")
    assert row["data.content"][0] == again["data.content"][0]
    assert interrupted(experiment, 2, out=tmp_path)
    for other in (again, sweep(experiment, out=tmp_path)):
        assert_allclose(other.test_mse, row.test_mse)


def test_the_validation_loader_gives_the_validation_rows():
    train, validation, test = (
        utils.DataLoader(utils.TensorDataset(x, x[:, 0] + shift), 25)
        for x, shift in zip(X.split(100), (0, 3, 0), strict=True)
    )
    own, stop = module_of(train, val=validation, test=test), EarlyStopping("val_mse", patience=50)
    row = sweep(data=own, solver=SGD(epochs=30), trainer={"callbacks": [stop]}).iloc[0]
    assert row.n == 100 and row.test_mse < 1e-6
    assert_allclose(row.val_mse, 9, rtol=1e-3)


class Huge(utils.Dataset):
    reads = 0

    def __len__(self):
        return 10**6

    def __getitem__(self, row):
        self.reads += 1
        return torch.full((3, 60, 60), float(row % 7)), float(row % 7)


def test_a_huge_dataset_is_refused_at_once_or_read_in_part():
    huge = Huge()
    with pytest.raises(InputError, match=r"1,000,000 rows .* 40 GB.* data\.n"):
        sweep(data=huge)
    assert huge.reads < 10
    rows = sweep(data=huge, data__n=[50, 100], solver=Exact(), width=1)
    assert rows.n.tolist() == [50, 100] and rows["data.content"].nunique() == 1
    assert huge.reads < 1000 and (rows.test_mse < 1e-20).all()


def test_the_advice_for_labels_that_are_floats_works():
    labels, model = np.sign(X[:, 0].numpy()), Linear(loss="cross_entropy")
    with pytest.raises(InputError, match=r"data\.task=classification"):
        sweep(model=model, data=Arrays(X, labels))
    row = sweep(model=model, data=Arrays(X, labels, task="classification"), solver=Exact())
    assert row.test_error[0] < 0.1
