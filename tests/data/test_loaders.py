"""A Dataset or DataModule means in a sweep what it means under a Trainer."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from fitting import interrupted, trainer
from lightning import LightningDataModule
from lightning.pytorch.callbacks import EarlyStopping
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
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

    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, row):
        self.reads += 1
        return torch.full((3, 40, 40), np.sin(row)), row % 100


@pytest.mark.parametrize("length", [10**6, 10**10])
def test_a_huge_dataset_is_refused_at_once_or_read_in_part(length):
    huge = Huge(length)
    experiment = Experiment(data=huge, solver=Exact(), width=1)
    with pytest.raises(InputError, match=r"rows of the data take .* GB.* data\.n"):
        sweep(experiment)
    alone = sweep(experiment, data__n=10, trials=2)
    among = sweep(experiment, data__n=[10, 300], data__n_val=40, trials=2)
    assert alone.test_mse.tolist() == among.test_mse[:2].tolist() and alone.test_mse.is_unique
    assert huge.reads < 5000 and experiment.data.outputs == 100


def test_a_random_split_in_setup_is_one_split():
    class Split(LightningDataModule):
        def setup(self, stage):
            self.parts = utils.random_split(ROWS, [200, 100])

        def train_dataloader(self):
            return utils.DataLoader(self.parts[0], 50)

        def test_dataloader(self):
            return utils.DataLoader(self.parts[1], 50)

    _, data = build(Experiment(data=Split()))
    assert len(torch.cat([inputs_of(data.train), inputs_of(data.test)]).unique(dim=0)) == 300


def test_the_test_loader_is_not_taken_for_validation_rows():
    train, test = (utils.DataLoader(utils.TensorDataset(x, x[:, 0]), 50) for x in X.split(150))
    _, data = build(Experiment(data=module_of(train, val=test, test=test), solver=SGD(keep="best")))
    rows = [inputs_of(each) for each in (data.train, data.validation, data.test)]
    assert [*map(len, rows)] == [120, 30, 150] and len(torch.cat(rows).unique(dim=0)) == 300


def test_leave_one_out_is_refused_where_a_sampler_makes_copies():
    sampler = utils.WeightedRandomSampler(1 + torch.arange(300) % 2, 300)
    with pytest.raises(InputError, match="copies"):
        sweep(data=module_of(utils.DataLoader(ROWS, sampler=sampler)), solver=Exact(), ridge="loo")


def test_the_advice_for_labels_that_are_floats_works():
    labels, model = np.sign(X[:, 0].numpy()), Linear(loss="cross_entropy")
    with pytest.raises(InputError, match=r"data\.task=classification"):
        sweep(model=model, data=Arrays(X, labels))
    row = sweep(model=model, data=Arrays(X, labels, task="classification"), solver=Exact())
    assert row.test_error[0] < 0.1


def test_fresh_noise_teaches_a_network_what_it_does_under_a_trainer():
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    pixels = pixels.float() / 16

    class Speckled(utils.TensorDataset):
        def __getitem__(self, row):
            return pixels[row] + 0.7 * torch.randn(64), labels[row]

    clean = utils.TensorDataset(pixels[300:900], labels[300:900])
    own = module_of(
        utils.DataLoader(Speckled(labels[:300]), 100), test=utils.DataLoader(clean, 600)
    )
    experiment = Experiment(model=MLP(), data=own, solver=SGD(epochs=150, logs=0), width=60)
    once = replace(experiment.data, reading=None)
    fresh, fixed = (sweep(experiment, data=each).test_error[0] for each in (own, once))
    module, _ = build(experiment)
    torch.manual_seed(0)
    trainer(150).fit(module, utils.DataLoader(Speckled(labels[:300]), 125, shuffle=True))
    expected = module.evaluate(utils.DataLoader(clean, 600))["test_error"].item()
    standard_error = (2 * expected * (1 - expected) / 600) ** 0.5
    assert abs(fresh - expected) < 2 * standard_error < fixed - fresh
