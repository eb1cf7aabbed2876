"""A row is the same under each engine, and whatever only watches a fit leaves it alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from fitting import interrupted
from lightning import Callback
from lightning.pytorch.callbacks import ModelCheckpoint, ModelPruning
from lightning.pytorch.loggers import CSVLogger
from numpy.testing import assert_allclose

from ddtorch import Experiment, InputError, build, load_results, sweep
from ddtorch.data import Digits, Gaussian
from ddtorch.models import CNN, MLP, NTK, RFF, Linear
from ddtorch.nn import LinearNet, RandomFeatureNet
from ddtorch.solvers import GD, SGD, CoCoA, Exact

pytestmark = pytest.mark.filterwarnings("ignore")
SMALL = Digits(n=20, n_test=25)
NET = Experiment(model=MLP(dtype="float64"), data=SMALL, solver=SGD(epochs=12, batch_size=8))


@pytest.mark.parametrize(
    "keys",
    [
        {"optimizer_options": {"weight_decay": 0.1}},
        {"schedule": "OneCycleLR", "schedule_options": {"max_lr": 0.02, "total_steps": 60}},
        {"schedule": "CosineAnnealingLR", "schedule_options": {"T_max": 10, "eta_min": 0.01}},
        {"schedule": "CosineAnnealingLR", "schedule_options": {"T_max": 3}, "momentum": 0.5},
    ],
)
def test_the_default_step_is_the_optimisers_own(keys):
    """The reference is torch's optimiser and scheduler in a loop written here."""
    solver = SGD(epochs=10, batch_size=5, **keys)
    experiment = Experiment(data=Gaussian(n=30, dim=20), solver=solver)
    module, data = build(experiment)
    x = torch.zeros(20, 1, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.SGD([x], module.hparams.lr, **module.hparams.optimizer_options)
    kind = getattr(torch.optim.lr_scheduler, module.hparams.schedule)
    scheduler, by_step = kind(optimizer, **module.hparams.schedule_options), "max_lr" in str(keys)
    for epoch in range(10):
        data.train.set_epoch(epoch)
        for count, (A, y) in enumerate(data.train, 1):
            optimizer.zero_grad()
            (A.cpu() @ x - y.cpu()).square().mean().backward()
            optimizer.step()
            if by_step or count == 6:
                scheduler.step()
    rows = sweep(experiment, engine=["auto", "lightning"])
    assert set(rows.engine) == {"steps", "lightning"}
    assert_allclose(rows.weight_norm, x.norm().item(), rtol=1e-9)


@pytest.mark.parametrize(
    "experiment",
    [
        Experiment(
            model=Linear(loss="cross_entropy"), data=Gaussian(task="classification"), solver=Exact()
        ),
        Experiment(model=NTK(), data=SMALL, solver=SGD(epochs=3, batch_size=6), width=3),
        Experiment(solver=CoCoA(local="sgd", rounds=5), partitions=2, intercept=True, width=9),
        Experiment(solver=Exact(), ridge="loo", width=9),
        Experiment(model=RFF(), data=SMALL, solver=Exact(), ensemble=2, width=9),
    ],
)
def test_both_engines_give_the_same_columns(experiment):
    fast, plain = (sweep(experiment, engine=each) for each in ("auto", "lightning"))
    plain = plain.drop(columns=["engine", "point", "trainer"])
    pd.testing.assert_frame_equal(fast.drop(columns=["engine", "point"]), plain, atol=1e-9)


def test_the_reference_scores_the_modules_own_forward(monkeypatch):
    experiment = Experiment(solver=Exact(), width=5, engine="lightning")
    right, forward = sweep(experiment).test_mse[0], LinearNet.forward
    monkeypatch.setattr(LinearNet, "forward", lambda self, x: -forward(self, x))
    assert sweep(experiment).test_mse[0] != pytest.approx(right)


def test_a_trainers_limit_is_the_length_of_the_decay():
    experiment = Experiment(data=Gaussian(n=30), width=10, solver=SGD(epochs=5, batch_size=5))
    longer, expected = (
        sweep(experiment, trainer={"max_epochs": 50}),
        sweep(experiment, solver__epochs=50),
    )
    assert_allclose(longer.test_mse, expected.test_mse, rtol=1e-9)
    assert longer.status[0] == expected.status[0]


@pytest.mark.parametrize("solver", ["gd", "exact"])
def test_saving_a_checkpoint_changes_no_number_and_names_the_file(cli, solver):
    line = f"-m model=rff data.n=40 width=20,40 trials=2 solver={solver}"
    cli(f"{line} callbacks=model_checkpoint")
    rows, expected = load_results(cli.out), sweep(model=RFF(), data__n=40, width=[20, 40], trials=2)
    assert set(rows.status) == {"ok"} and "4 of 4 rows are already" in cli(line)
    assert_allclose(rows.test_mse, expected.test_mse, rtol=1e-6)
    for row in rows.itertuples():
        (path,) = cli.out.glob(f"checkpoints/{row.point}-trial={row.trial}-*.ckpt")
        weights = RandomFeatureNet.load_from_checkpoint(path).weight.detach().cpu()
        assert_allclose(weights.norm(), row.weight_norm)


def test_a_logger_added_to_a_finished_run_gives_the_same_row_and_its_log(cli):
    line = "model=mlp width=4 data.n=20 solver.epochs=5"
    cli(line)
    before = {name: pd.read_csv(cli.out / f"{name}.csv") for name in ("results", "history")}
    cli(f"{line} logger=csv")
    assert "1 of 1 rows are already" in cli(f"{line} logger=csv")
    for name, table in before.items():
        pd.testing.assert_frame_equal(pd.read_csv(cli.out / f"{name}.csv")[list(table)], table)
    (log,) = cli.out.glob("logs/*/metrics.csv")
    assert_allclose(pd.read_csv(log).test_mse.dropna().iloc[-1], before["results"].test_mse, 1e-5)


class BrokenLogger(CSVLogger):
    def log_metrics(self, metrics, step=None):
        raise RuntimeError("no connection")


def test_a_logger_that_fails_on_a_finished_run_is_reported(tmp_path):
    experiment = Experiment(model=MLP(), solver=SGD(epochs=2), width=2, out=tmp_path)
    before = sweep(experiment)
    with pytest.warns(UserWarning, match="failed under your logger.*no connection"):
        after = sweep(experiment, trainer={"logger": BrokenLogger(tmp_path)})
    assert after.test_mse[0] == before.test_mse[0]


class StopsAtThree(Callback):
    epochs = 0

    def on_train_epoch_end(self, trainer, module):
        self.epochs += 1
        trainer.should_stop = self.epochs >= 3


@pytest.mark.parametrize(
    "make", [StopsAtThree, lambda: ModelPruning("l1_unstructured", amount=0.1, verbose=0)]
)
def test_no_fit_inherits_a_callbacks_state(make):
    experiment = replace(NET, trainer={"callbacks": [make(), ModelCheckpoint(save_top_k=0)]})
    both, again = (sweep(experiment, width=[4, 16]) for _ in range(2))
    alone = sweep(NET, width=16, trainer={"callbacks": [make()]})
    assert both.point.tolist() == again.point.tolist() and both.point[1] == alone.point[0]
    assert np.isfinite(alone.test_mse[0]) and both.test_mse[1] == alone.test_mse[0]


def test_a_callback_that_cannot_be_copied_is_refused():
    callback = StopsAtThree()
    callback.rows = (row for row in ())
    with pytest.raises(InputError, match="cannot be copied"):
        sweep(NET, trainer={"callbacks": callback})


@pytest.mark.parametrize(
    ("experiment", "keys"),
    [
        (Experiment(model=NTK(), data=SMALL, solver=GD(epochs=5), width=3), {"precision": 32}),
        (replace(NET, model=MLP()), {"precision": "bf16-mixed", "gradient_clip_val": 1e6}),
    ],
)
def test_another_precision_changes_only_the_rounding(experiment, keys):
    rows = sweep(experiment, trainer=keys)
    assert_allclose(rows.test_mse, sweep(experiment).test_mse, rtol=0.02)


def test_batch_normalisation_on_a_share_of_the_batch_is_refused():
    with pytest.raises(InputError, match="batch normalisation"):
        sweep(model=CNN(), device="cpu", trainer={"devices": 2})


@pytest.mark.parametrize("after", [2, 5, 6, 11])
def test_a_plateau_schedule_resumes_on_its_trajectory(after, tmp_path):
    plateau = {
        "schedule": "ReduceLROnPlateau",
        "schedule_options": {"patience": 1, "threshold": 0.2},
    }
    experiment = replace(NET, solver=replace(NET.solver, **plateau), engine="lightning", width=4)
    assert interrupted(experiment, after, out=tmp_path)
    assert sweep(experiment, out=tmp_path).test_mse[0] == sweep(experiment).test_mse[0]
