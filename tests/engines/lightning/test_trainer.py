"""The `trainer.*` keys, and the modules under Lightning's DDP."""

import subprocess
import sys

import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from numpy.testing import assert_allclose
from processes import ROOT
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ddtorch import Experiment, InputError, load_model, sweep
from ddtorch.data import Digits, Gaussian
from ddtorch.models import MLP
from ddtorch.nn import TwoLayerNet
from ddtorch.solvers import GD, SGD

NET = Experiment(
    model=MLP(), data=Digits(n=20, n_test=20), solver=SGD(epochs=8, batch_size=8), width=4
)


@pytest.mark.parametrize("monitor", ["train_loss", "test_mse", "val_loss"])
def test_early_stopping_starts_afresh_for_each_fit(monitor, tmp_path):
    stop = EarlyStopping(monitor, min_delta=100, patience=2)
    rows = sweep(NET, width=[3, 4], trainer={"callbacks": [stop], "logger": CSVLogger(tmp_path)})
    assert rows.status.tolist() == ["stopped"] * 2 and set(rows.engine) == {"lightning"}
    assert_allclose(rows.test_mse, sweep(NET, width=[3, 4], solver__epochs=3).test_mse, rtol=1e-5)
    assert monitor in pd.read_csv(tmp_path / "lightning_logs/version_0/metrics.csv")


def test_a_callback_sees_real_batches_and_its_logs_reach_tensorboard(tmp_path):
    seen = []

    def watch(trainer, module, outputs, batch, batch_idx):
        seen.append((len(batch[0]), next(module.parameters()).dtype))
        module.log("mine", float(len(seen)), on_epoch=True, on_step=False, batch_size=1)

    watcher = LambdaCallback(on_train_batch_end=watch)
    sweep(NET, trainer={"callbacks": watcher, "precision": "64-true"}, out=tmp_path)
    assert seen == [(size, torch.float64) for size in (8, 8, 4)] * 8
    (run,) = (tmp_path / "tensorboard/training").iterdir()
    events = EventAccumulator(str(run)).Reload()
    assert {"training/mine", "training/test_mse"} <= set(events.Tags()["scalars"])


def test_a_key_that_acts_on_steps_turns_leaps_into_steps():
    experiment = Experiment(data=Gaussian(n=20, dim=30))
    watched, cut = (
        sweep(experiment, trainer=keys).iloc[0]
        for keys in ({"enable_progress_bar": False}, {"max_epochs": 5})
    )
    assert watched.status == "ok" and cut.status == "stopped"
    assert_allclose(cut.test_mse, sweep(experiment, solver=GD(epochs=5)).test_mse[0])
    single = sweep(experiment, trainer={"max_epochs": 5, "precision": "32-true"}).test_mse[0]
    assert 1e-12 < abs(single - cut.test_mse) < 1e-4


def test_a_model_checkpoint_opens_as_the_module(tmp_path):
    sweep(NET, trainer={"callbacks": [ModelCheckpoint(tmp_path / "best")]}, out=tmp_path / "out")
    (path,) = (tmp_path / "best").iterdir()
    x = torch.rand(3, 64, dtype=torch.float64)
    loaded = TwoLayerNet.load_from_checkpoint(path, map_location="cpu")
    assert_allclose(loaded(x).detach(), load_model(tmp_path / "out").module(x).detach(), atol=1e-5)


def test_a_monitor_that_is_not_logged_is_refused_before_any_work():
    with pytest.raises(InputError, match="monitors accuracy"):
        sweep(NET, trainer={"callbacks": [EarlyStopping("accuracy")]})


def test_the_modules_and_cocoa_work_across_two_processes(tmp_path):
    script = [sys.executable, str(ROOT / "tests/under_ddp.py"), str(tmp_path / "meeting")]
    done = subprocess.run(script, capture_output=True, text=True, timeout=280, cwd=tmp_path)
    assert done.returncode == 0 and "all agree" in done.stdout, done.stdout + done.stderr
