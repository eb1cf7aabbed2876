"""The modules behave as any Lightning module does."""

import copy
import inspect
import pickle
import re
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import torchmetrics
from fitting import loader, trainer
from lightning import LightningDataModule
from lightning.pytorch import callbacks
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.tuner import Tuner
from numpy.testing import assert_allclose
from processes import ROOT
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, TensorDataset

import ddtorch
from ddtorch import Experiment, InputError, sweep
from ddtorch.data import Arrays
from ddtorch.nn import KernelNet, LinearNet, Net, Network, RandomFeatureNet, TwoLayerNet
from ddtorch.nn.convolutional import FiveLayerCNN
from ddtorch.solvers import GD, Exact

pytestmark = pytest.mark.filterwarnings("ignore")
RNG = np.random.default_rng(0)
X = torch.tensor(RNG.standard_normal((60, 4)))
NOISY = X.sum(1) + 3 + 0.1 * torch.tensor(RNG.standard_normal(60))
LABELS = (X[:, 0] + torch.tensor(RNG.standard_normal(60)) > 0).long()
MODULES = {
    "linear": lambda **keys: LinearNet(4, intercept=True, **keys),
    "random": lambda **keys: RandomFeatureNet(4, width=50, intercept=True, **keys),
    "kernel": lambda **keys: KernelNet(X, intercept=True, **keys),
    "two layers": lambda **keys: TwoLayerNet(4, width=9, **keys),
    "network": lambda **keys: Network(nn.Linear(4, 1), normalise=True, **keys),
}


def error(net, x=X, y=NOISY):
    return float((net(x).detach()[:, 0] - y).square().mean())


def steps_taken(net, data, **options):
    """The optimiser's step size in each training step."""
    seen = []

    def note(fitter, *_):
        seen.append(fitter.optimizers[0].param_groups[0]["lr"])

    trainer(callbacks=[callbacks.LambdaCallback(on_train_batch_start=note)], **options).fit(
        net, data
    )
    return seen


@pytest.mark.parametrize("optimizer", ["SGD", "Newton"])
def test_one_logit_is_logistic_regression(optimizer):
    net = LinearNet(4, loss="cross_entropy", ridge=0.5, intercept=True, optimizer=optimizer)
    fitter, peer = trainer(150), LogisticRegression(solver="newton-cg", tol=1e-12).fit(X, LABELS)
    fitter.fit(net, loader(X, LABELS))
    (scores,) = fitter.test(net, loader(X, LABELS), verbose=False)
    assert_allclose(net.weight.detach().T, peer.coef_, atol=1e-6)
    expected = 1 - peer.score(X, LABELS), log_loss(LABELS, peer.predict_proba(X))
    assert_allclose([scores["test_error"], scores["test_loss"]], expected, rtol=1e-6)


def test_a_network_with_one_logit_learns_and_other_labels_are_refused():
    net = Network(nn.Linear(4, 1), loss="cross_entropy", normalise=True)
    trainer(30).fit(net, loader(X, LABELS))
    assert 0 < net.evaluate(loader(X, LABELS))["test_error"] < 0.35
    with pytest.raises(InputError, match="classes 0 and 1"):
        trainer(1).fit(LinearNet(4, loss="cross_entropy"), loader(X, 2 * LABELS - 1))


@pytest.mark.parametrize("name", MODULES)
def test_a_copy_trains_as_the_original_and_its_state_loads_into_a_fresh_module(name):
    net = MODULES[name]()
    twins = [copy.deepcopy(net), pickle.loads(pickle.dumps(net)), MODULES[name]()]
    for each in (net, *twins[:2]):
        trainer(8).fit(each, loader(X, NOISY))
    twins[2].load_state_dict(net.state_dict())
    assert error(net) < NOISY.var()
    for twin in (*twins, copy.deepcopy(net)):
        assert torch.equal(twin(X), net(X))


class Scaled(LightningDataModule):
    def train_dataloader(self):
        return loader(50 * X + 120, NOISY)

    test_dataloader = train_dataloader

    def on_before_batch_transfer(self, batch, index):
        return batch[0] - 120, batch[1]

    def on_after_batch_transfer(self, batch, index):
        assert self.trainer.training in (True, False)
        return batch[0] / 50, batch[1]


def test_a_datamodules_hooks_come_before_anything_is_read():
    hooked, plain = (LinearNet(4, intercept=True) for _ in range(2))
    trainer(10).fit(hooked, Scaled())
    trainer(10).fit(plain, loader(X, NOISY))
    assert_allclose(hooked(X).detach(), plain(X).detach())
    rows = [sweep(data=data, solver=Exact()) for data in (Scaled(), Arrays(X, NOISY, X, NOISY))]
    assert_allclose(*(each.weight_norm for each in rows))


@pytest.mark.parametrize("keys", [{"optimizer": "Adam", "lr": 1e-6}, {}, {"output_scale": 3}])
def test_the_step_that_the_tuner_finds_is_taken(keys, tmp_path):
    net, data = TwoLayerNet(4, width=8, **keys), loader(X, NOISY, 10)
    fitter = trainer(20, default_root_dir=tmp_path)
    found = Tuner(fitter).lr_find(net, data, min_lr=1e-4, num_training=30).suggestion()
    fitter.fit(net, data)
    assert fitter.optimizers[0].param_groups[0]["lr"] == found
    assert_allclose(net.hparams.lr, found * (net.output_scale or 1) ** 2)


def test_the_monitor_logs_the_decaying_step(tmp_path):
    net, monitor = LinearNet(4), callbacks.LearningRateMonitor()
    trainer(5, callbacks=[monitor], logger=CSVLogger(tmp_path)).fit(net, loader(X, NOISY, 30))
    assert_allclose(monitor.lrs["lr-SGD"], net.plan.lr * (1 - np.arange(5) / 5) ** 3)


def test_an_earlier_fit_leaves_no_stale_decay(tmp_path):
    data, fresh, smoked, short = loader(X, NOISY, 30), LinearNet(4), LinearNet(4), trainer(2)
    trainer(fast_dev_run=True).fit(smoked, data)
    steps = steps_taken(fresh, data, max_steps=20)
    assert steps_taken(smoked, data, max_steps=20) == steps
    assert_allclose(steps, steps[0] * (1 - np.arange(20) / 20) ** 3)
    short.fit(LinearNet(4), data)
    short.save_checkpoint(tmp_path / "short.ckpt")
    monitor = callbacks.LearningRateMonitor()
    longer = trainer(6, callbacks=[monitor], logger=CSVLogger(tmp_path))
    longer.fit(LinearNet(4), data, ckpt_path=tmp_path / "short.ckpt")
    assert_allclose(monitor.lrs["lr-SGD"], steps[0] * (1 - np.arange(2, 6) / 6) ** 3)


@pytest.mark.parametrize("keys", [{"optimizer": "LeapingGD"}, {"partitions": 2}])
@pytest.mark.parametrize(
    "data",
    [
        loader(X, NOISY, 32, drop_last=True),
        DataLoader(TensorDataset(X, NOISY), batch_sampler=BatchSampler(range(60), 30, False)),
        DataLoader([(X[:30], NOISY[:30]), (X[30:], NOISY[30:])], batch_size=None),
    ],
)
def test_a_part_of_the_rows_is_refused_where_all_are_needed(keys, data):
    with pytest.raises(InputError, match="all the rows"):
        trainer(1).fit(LinearNet(4, **keys), data)


def test_the_default_step_is_stable_on_single_rows_and_wide_nets():
    x = torch.tensor(RNG.standard_normal((100, 8))).float()
    torch.manual_seed(0)
    wide = nn.Sequential(nn.Linear(8, 3000), nn.ReLU(), nn.Linear(3000, 1))
    for net, size in ((TwoLayerNet(8, 1, 50), 1), (Network(wide), 50)):
        trainer(200 * size // 100 // 2 or 1).fit(net, loader(x, x.sum(1), size, shuffle=True))
        assert error(net, x, x.sum(1)) < 0.2 * x.sum(1).var()


def test_float16_recovers_from_a_first_step_that_overflows():
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40, backoff_factor=2.0**-15)
    torch.manual_seed(0)
    x, y = torch.rand(20, 1, 8, 8), torch.arange(20) % 2
    net = Network(FiveLayerCNN((1, 8, 8), 2, 2), loss="cross_entropy")
    before = net.evaluate([(x, y)])["test_loss"]
    plugin = MixedPrecision("16-mixed", "cpu", scaler)
    trainer(12, plugins=[plugin], accelerator="cpu", gradient_clip_val=1).fit(net, loader(x, y))
    assert scaler.get_scale() < 2.0**40 and net.evaluate([(x, y)])["test_loss"] != before
    assert all(each.isfinite().all() for each in net.parameters())


@pytest.mark.parametrize("name", MODULES)
def test_weight_averaging_gives_the_mean_of_the_iterates(name):
    net, seen = MODULES[name](), []
    noting = callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: seen.append(nn.utils.parameters_to_vector(net.parameters()))
    )
    trainer(4, callbacks=[noting, callbacks.WeightAveraging()]).fit(net, loader(X, NOISY))
    mean = torch.stack(seen).mean(0).detach().cpu()
    assert_allclose(nn.utils.parameters_to_vector(net.parameters()).detach(), mean, atol=1e-6)
    assert error(net) < 2 * NOISY.var()


@pytest.mark.parametrize("name", ["linear", "two layers"])
def test_the_other_stock_callbacks_run(name, tmp_path):
    stock = [
        callbacks.ModelPruning("l1_unstructured", amount=0.25, parameter_names=["weight"]),
        callbacks.GradientAccumulationScheduler({1: 2}),
        callbacks.ModelCheckpoint(tmp_path, monitor="val_loss"),
        callbacks.EarlyStopping("val_mse"),
        callbacks.Timer(),
    ]
    for chosen in (stock, [callbacks.StochasticWeightAveraging(0.01, 1)]):
        net, data = MODULES[name](), loader(X, NOISY, 20)
        trainer(3, callbacks=chosen, enable_checkpointing=chosen is stock).fit(net, data, data)
        weights = nn.utils.parameters_to_vector(net.parameters())
        assert error(net) < NOISY.var() and bool((weights == 0).any()) == (chosen is stock)


class Rows(IterableDataset):
    def __init__(self, repeats=1):
        self.repeats = repeats

    def __iter__(self):
        for _ in range(self.repeats):
            yield from zip(X, NOISY, strict=True)


@pytest.mark.parametrize("keys", [{"lr": 0.05}, {"ridge": 1.0, "intercept": True}])
def test_iterable_data_trains_as_a_dataset_does(keys):
    streamed, held = (LinearNet(4, **keys) for _ in range(2))
    trainer(3).fit(streamed, DataLoader(Rows(), 10))
    trainer(3).fit(held, loader(X, NOISY, 10))
    assert held.weight.any() and torch.equal(streamed.weight, held.weight)


def test_an_endless_stream_is_not_read_to_its_end():
    net = LinearNet(4, intercept=True)
    trainer(max_steps=60).fit(net, DataLoader(Rows(10**12), 6))
    assert error(net) < 0.02


def test_persistent_workers_lose_no_epoch():
    data = loader(X, NOISY, 30, num_workers=1, persistent_workers=True)
    assert len(steps_taken(LinearNet(4), data, epochs=2)) == 4


@pytest.mark.parametrize("kind", [LinearNet, RandomFeatureNet, KernelNet, TwoLayerNet, Network])
def test_the_arguments_are_in_the_signature(kind):
    own = inspect.signature(kind).parameters
    assert inspect.signature(Net).parameters.keys() <= own.keys()
    assert all(each.kind != each.VAR_KEYWORD for each in own.values())


@pytest.mark.parametrize("kind", [LinearNet, RandomFeatureNet, TwoLayerNet])
def test_lightnings_command_line_sets_them(kind, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train"])
    words = "--model.inputs 4 --model.lr 0.1 --model.loss squared --trainer.max_epochs 1"
    cli = LightningCLI(kind, args=words.split(), run=False, seed_everything_default=False)
    cli.trainer.fit(cli.model, loader(X, NOISY))
    assert cli.trainer.optimizers[0].param_groups[0]["lr"] == 0.1
    (saved,) = tmp_path.rglob("*.ckpt")
    assert torch.equal(kind.load_from_checkpoint(saved, map_location="cpu")(X), cli.model(X))


ONE_CYCLE = {"max_lr": 0.1, "epochs": 3, "steps_per_epoch": 4}


def one_cycle(optimizer):
    return torch.optim.lr_scheduler.OneCycleLR(optimizer, **ONE_CYCLE)


@pytest.mark.parametrize(
    "keys",
    [
        {"schedule": "OneCycleLR", "schedule_options": ONE_CYCLE},
        {"schedule": one_cycle},
        {"schedule": one_cycle, "schedule_interval": "step"},
        {"schedule": lambda optimizer: {"scheduler": one_cycle(optimizer), "interval": "step"}},
    ],
)
def test_a_schedule_by_steps_is_stepped_as_torch_means(keys):
    optimizer, expected = torch.optim.SGD([torch.zeros(1)]), []
    scheduler = one_cycle(optimizer)
    for _ in range(12):
        expected += scheduler.get_last_lr()
        scheduler.step()
    assert_allclose(steps_taken(LinearNet(4, **keys), loader(X, NOISY, 15), epochs=3), expected)


def test_a_named_optimiser_is_as_torch_makes_it():
    for keys, momentum in (
        ({"optimizer": torch.optim.SGD}, 0),
        ({"optimizer": "SGD"}, 0),
        ({}, 0.95),
    ):
        fitter, net = trainer(1), Network(nn.Linear(4, 1), lr=0.01, **keys)
        fitter.fit(net, loader(X, NOISY))
        assert fitter.optimizers[0].defaults == torch.optim.SGD([X], 0.01, momentum).defaults
        assert net.hparams.optimizer_options.get("momentum", 0) == momentum


@pytest.mark.parametrize(
    "loss", [nn.HuberLoss(), lambda f, y: 100 * nn.functional.huber_loss(f, y)]
)
def test_any_loss_is_minimised_with_no_tuning(loss):
    y = NOISY + 30 * (torch.arange(60) < 4)
    net, fitter = LinearNet(4, loss=loss, intercept=True), trainer(200)
    fitter.fit(net, loader(X, y))

    def outputs(values):
        return X @ torch.tensor(values[1:]) + values[0]

    best = minimize(lambda values: float(loss(outputs(values), y)), np.zeros(5), tol=1e-10)
    assert_allclose(net(X).detach()[:, 0], outputs(best.x), atol=1e-3)
    assert_allclose(fitter.test(net, loader(X, y), verbose=False)[0]["test_loss"], best.fun, 1e-5)


def test_torchs_cross_entropy_is_ours_and_is_given_again_on_loading(tmp_path):
    y = X[:, :3].argmax(1)
    ours, theirs = (
        TwoLayerNet(4, 3, 5, loss=each) for each in ("cross_entropy", nn.CrossEntropyLoss())
    )
    for net in (ours, theirs):
        fitter = trainer(5)
        fitter.fit(net, loader(X, y, 30))
    torch.testing.assert_close(
        theirs.evaluate([(X, y)]), ours.evaluate([(X, y)]), rtol=1e-5, atol=1e-6
    )
    fitter.save_checkpoint(tmp_path / "net.ckpt")
    with pytest.raises(InputError, match="loss= again"):
        TwoLayerNet.load_from_checkpoint(tmp_path / "net.ckpt").evaluate([(X, y)])


@pytest.mark.parametrize("outputs", [1, 2])
def test_metrics_are_those_of_a_whole_split(outputs, tmp_path):
    task = {"task": "binary"} if outputs == 1 else {"task": "multiclass", "num_classes": 2}
    metrics = {"f1": torchmetrics.F1Score(**task, average="macro"), "rows": lambda f, y: len(y)}
    net, data = LinearNet(4, outputs, loss="cross_entropy", metrics=metrics), loader(X, LABELS, 7)
    fitter = trainer(3, logger=CSVLogger(tmp_path), num_sanity_val_steps=2)
    fitter.fit(net, data, data)
    logged = pd.read_csv(tmp_path / "lightning_logs/version_0/metrics.csv")
    assert logged.train_rows.dropna().tolist() == logged.val_rows.dropna().tolist() == [60] * 3
    predicted = net(X)[:, 0] > 0 if outputs == 1 else net(X).argmax(1)
    expected = f1_score(LABELS, predicted, average="binary" if outputs == 1 else "macro")
    assert_allclose(fitter.test(net, data, verbose=False)[0]["test_f1"], expected, rtol=1e-6)


def test_a_batch_that_is_a_dictionary_is_refused_in_words():
    with pytest.raises(InputError, match=r"x or \(x, y\). This one holds: dict"):
        trainer().predict(LinearNet(4), DataLoader([{"x": X}], batch_size=None))


def test_bytes_are_pixels():
    torch.manual_seed(0)
    x, y = torch.randint(256, (20, 3, 8, 8), dtype=torch.uint8), torch.arange(20) % 2
    net = Network(FiveLayerCNN((3, 8, 8), 2, 2), loss="cross_entropy")
    twin = copy.deepcopy(net)
    trainer(2).fit(net, loader(x, y, 10))
    trainer(2).fit(twin, loader(x.float(), y, 10))
    torch.testing.assert_close(net.state_dict(), twin.state_dict())


@pytest.mark.parametrize("name", ["linear", "two layers"])
def test_a_compiled_module_settles(name):
    graphs, plain, counts = [], MODULES[name](), []
    net = torch.compile(MODULES[name](), backend=lambda graph, _: graphs.append(graph) or graph)
    noting = callbacks.LambdaCallback(on_train_epoch_end=lambda *_: counts.append(len(graphs)))
    torch.compiler.reset()
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        trainer(3, callbacks=[noting]).fit(net, loader(X, NOISY, 5))
    trainer(3).fit(plain, loader(X, NOISY, 5))
    assert 0 < counts[0] == counts[-1] < 8
    assert_allclose(error(net), error(plain), rtol=1e-5)


def test_the_readmes_example_runs_where_the_trainer_would_pick_apples_gpu(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    exec(example, names := {})
    assert names["net"].weight.any()


def test_a_sweep_and_a_module_pick_the_same_step():
    row = sweep(Experiment(data=Arrays(X, NOISY, X, NOISY), solver=GD(epochs=5))).iloc[0]
    net = LinearNet(4)
    assert_allclose(steps_taken(net, loader(X, NOISY), epochs=5), row.step_size)
    assert_allclose(error(net), row.test_mse)
    assert_allclose(row.step_size, 60 / (2 * np.linalg.norm(X, 2) ** 2))


@pytest.mark.parametrize("name", ["linear", "network"])
def test_checkpoints_of_format_2_open_and_resume(name):
    path, extra = ROOT / f"tests/stored/format_2/{name}.ckpt", {"network": nn.Linear(4, 1)}
    kind, extra = (LinearNet, {}) if name == "linear" else (Network, extra)
    net = kind.load_from_checkpoint(path, map_location="cpu", **extra)
    assert_allclose(error(net), torch.load(path)["error"], rtol=1e-6)
    before = error(net)
    trainer(6).fit(net, loader(X, NOISY), ckpt_path=path)
    assert error(net) < before


def test_build_gives_the_decay_as_a_schedule():
    module, _ = ddtorch.build(Experiment(solver=ddtorch.solvers.SGD(epochs=7), width=5))
    assert module.hparams.schedule == "PolynomialLR"
    assert module.hparams.schedule_options == {"total_iters": 7, "power": 3}


def test_a_resumed_fit_takes_the_step_for_its_new_batch_size(tmp_path):
    x, y = torch.randn(40, 100, generator=torch.Generator().manual_seed(0)), NOISY[:40]
    whole, fresh, resumed = trainer(2), LinearNet(100), LinearNet(100)
    whole.fit(LinearNet(100), loader(x, y))
    whole.save_checkpoint(tmp_path / "whole.ckpt")
    trainer(1).fit(fresh, loader(x, y, 2))
    trainer(9).fit(resumed, loader(x, y, 2), ckpt_path=tmp_path / "whole.ckpt")
    assert_allclose(resumed.trainer.optimizers[0].param_groups[0]["lr"], fresh.plan.lr)
    assert resumed.trainer.callback_metrics["train_mse"] < 0.1 * y.square().mean()


def test_the_finder_callback_trains_as_its_step_would(tmp_path):
    found, finder = LinearNet(4), callbacks.LearningRateFinder(min_lr=1e-3, num_training_steps=30)
    trainer(3, callbacks=[finder], default_root_dir=tmp_path).fit(found, loader(X, NOISY, 10))
    given = LinearNet(4, lr=finder.optimal_lr.suggestion())
    trainer(3).fit(given, loader(X, NOISY, 10))
    assert found.plan.lr == given.plan.lr and not found.trainer.lr_scheduler_configs


@pytest.mark.parametrize("keys", [{"partitions": 2}, {"optimizer": "LeapingGD"}])
def test_the_monitor_takes_an_optimiser_with_no_step(keys, tmp_path):
    plain, watched = LinearNet(4, **keys), LinearNet(4, **keys)
    trainer(3).fit(plain, loader(X, NOISY))
    watching = {"callbacks": [callbacks.LearningRateMonitor()], "logger": CSVLogger(tmp_path)}
    trainer(3, **watching).fit(watched, loader(X, NOISY))
    assert torch.equal(plain.weight, watched.weight)


def relu_net(*last):
    return nn.Sequential(nn.Linear(4, 50), nn.ReLU(), nn.Linear(50, 1), *last)


@pytest.mark.parametrize(
    ("make", "targets", "batch", "far"),
    [
        (lambda: Network(relu_net()), 100 * NOISY, 10, 1),
        (lambda: Network(relu_net()), NOISY, 1, 1),
        (lambda: TwoLayerNet(4, width=200, activation="relu"), NOISY, 1, 30),
        (lambda: LinearNet(4, optimizer_options={"weight_decay": 5}), X.sum(1), None, 1),
        (lambda: LinearNet(4, intercept=True, loss=nn.PoissonNLLLoss()), 9 * NOISY.abs(), None, 1),
        (lambda: TwoLayerNet(4, loss=nn.PoissonNLLLoss()), 9 * NOISY.abs(), 10, 1),
        (lambda: Network(relu_net(nn.Sigmoid()), loss=nn.BCELoss()), (X[:, 0] > 0) * 1.0, 10, 1),
    ],
)
def test_the_default_step_lowers_the_loss_on_awkward_data(make, targets, batch, far):
    torch.manual_seed(0)
    net, data = make(), loader(torch.cat([far * X[:1], X[1:]]), targets, batch)
    trainer(1).fit(net, data)
    early = net.evaluate(data)["test_loss"]
    trainer(15).fit(net, data)
    assert net.evaluate(data)["test_loss"] < early


def test_a_weighted_loss_is_left_as_it_was():
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0]))
    trainer(1).fit(LinearNet(4, 2, loss=loss), loader(X, (X[:, 0] > 0).long()))
    assert loss.weight.dtype == torch.float32


def test_measuring_the_objective_leaves_batch_normalisation_alone():
    net = Network(nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 1)))
    net.whole_objective([(X + 5, NOISY)])
    assert not net.network[0].running_mean.any()
