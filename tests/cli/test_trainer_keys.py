"""Lightning's Trainer, and data of the user's own, from the command line and from `sweep`."""

import pandas as pd
import pytest
import torch
from lightning import LightningDataModule
from lightning.pytorch.strategies.launchers import _SubprocessScriptLauncher
from numpy.testing import assert_allclose
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from ddtorch import Experiment, load_results, sweep
from ddtorch.data import Arrays, Gaussian
from ddtorch.solvers import GD, Exact
from tests.cli.test_multirun import planned  # noqa: F401

SMALL = "data.n=12 data.dim=20 width=20 solver=sgd solver.batch_size=4"


def test_early_stopping_and_a_csv_logger_work_from_the_command_line(cli):
    stop = "trainer.callbacks.early_stopping"
    cli(
        f"{SMALL} solver.epochs=500 callbacks=[early_stopping,model_checkpoint]",
        *("logger=[csv,tensorboard]", f"{stop}.min_delta=0.01", f"{stop}.patience=2"),
    )
    log = pd.read_csv(cli.out / "logs/version_0/metrics.csv").dropna(subset="train_loss")
    best, waited, losses = float("inf"), [0], log.groupby("epoch").train_loss.last()
    for loss in losses:
        waited.append(0 if loss < best - 0.01 else waited[-1] + 1)
        best = best if waited[-1] else loss
    assert waited.index(2) == len(losses) < 100
    assert load_results(cli.out).engine.tolist() == ["lightning"]
    assert list(cli.out.rglob("*.ckpt")) and list(cli.out.glob("tensorboard/lightning/*/events*"))


def test_trainer_keys_arrive_as_plain_data_and_can_be_swept(planned):  # noqa: F811
    assert planned(SMALL)[0].trainer is None
    recipe = "defaults:\n  - override /logger: csv\ntrainer:\n  max_epochs: ${width}"
    points = planned(f"-m {SMALL} width=5,9 trainer.precision=32,64 out=here", recipe)
    logger = {"_target_": "lightning.pytorch.loggers.CSVLogger", "save_dir": "here", "name": "logs"}
    assert [p.trainer for p in points] == [
        {"max_epochs": width, "precision": bits, "logger": {"csv": logger}}
        for width in (5, 9)
        for bits in (32, 64)
    ]
    assert planned(f"{SMALL} width=5 logger=null", recipe)[0].trainer == {"max_epochs": 5}
    points = planned(f"-m {SMALL} trainer=null,mixed 'trainer={{max_epochs:2}}'")
    assert [sorted(p.trainer) for p in points] == [["max_epochs"], ["max_epochs", "precision"]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trainer.max_epoch=3", "max_epoch"),
        ("callbacks=early_stoping", "Choose from early_stopping"),
        ("callbacks.early_stopping.patience=3", "Did you mean trainer.callbacks.early_stopping"),
        (f"data._target_={__name__}.noisy data.nois=1", "Did you mean data.noise"),
        (
            f"data._target_={__name__}.noisy data.rows=-1",
            "noisy raised RuntimeError",
        ),
        ("data._target_=builtins.object", "a torch Dataset or a LightningDataModule"),
    ],
)
def test_a_mistake_is_refused_before_any_work(cli, line, message):
    assert message in cli(line, status=2) and not cli.out.exists()


def test_a_sweep_over_max_epochs_takes_that_many_steps():
    experiment = Experiment(data=Gaussian(n=12, dim=20), solver=GD(leap=False, lr=0.05))
    rows = sweep(experiment, trainer__max_epochs=[2, 5])
    assert rows["trainer.max_epochs"].tolist() == [2, 5]
    assert_allclose(rows.test_mse, sweep(experiment, solver__epochs=[2, 5]).test_mse, rtol=1e-9)


def test_ddp_gives_the_same_numbers_and_does_not_launch_the_sweep_again(cli, monkeypatch):
    monkeypatch.delattr(_SubprocessScriptLauncher, "launch")  # it would repeat the command line
    line = (
        "-m model=mlp model.dtype=float64 data.n=22 solver.epochs=3 solver.batch_size=7 ridge=0.1 "
        "device=cpu"
    )
    cli(f"{line} trainer.devices=2 trainer.strategy=ddp")
    cli(line)
    errors = load_results(cli.out).set_index("engine").test_mse
    assert_allclose(errors["lightning"], errors["stack"], rtol=1e-9)


def noisy(rows=40, noise=0.0):
    x = torch.randn(rows, 6, dtype=torch.float64)
    return TensorDataset(x, x.sum(1) + noise * torch.randn(rows))


class Stream(IterableDataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        return iter(self.dataset)


class Noisy(LightningDataModule):
    def __init__(self, noise=0.0):
        super().__init__()
        self.rows = noisy(noise=noise)

    def train_dataloader(self):
        return DataLoader(self.rows, 8, shuffle=True)


def test_sweep_takes_a_dataset_or_a_datamodule():
    module = Noisy(noise=1.0)
    options = {"solver": Exact(), "data__n": [10, 20]}
    expected = sweep(data=Arrays(*module.rows.tensors), **options).test_mse
    for data in (module.rows, Stream(module.rows), module, [module.rows]):
        assert sweep(data=data, **options).test_mse.equals(expected)


@pytest.mark.parametrize("target", ["noisy", "Noisy"])
def test_target_may_name_a_dataset_or_a_datamodule(cli, target):
    line = f"-m data._target_={__name__}.{target} data.noise=0,1 data.n=20 solver=exact"
    cli(line)
    rows = load_results(cli.out).set_index("data.noise")
    assert set(rows.data) == {f"{__name__}.{target}"} and set(rows.n) == {20}
    assert rows.test_mse[0] < 1e-20 < 0.1 < rows.test_mse[1]
    assert "2 of 2 rows are already" in cli(line)
