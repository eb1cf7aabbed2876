"""The Lightning modules, under a stock Trainer and DataLoader."""

import numpy as np
import pandas as pd
import pytest
import torch
from custom import Cosines, deep_net
from fitting import loader, trainer
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback
from lightning.pytorch.loggers import CSVLogger
from numpy.testing import assert_allclose
from reference import fit_predict, printed_cocoa, svd_solve
from torch import nn
from torch.utils.data import DataLoader

import ddtorch
from ddtorch import Experiment, InputError, sweep
from ddtorch.data import Digits, Gaussian, Wave
from ddtorch.models import MLP, NTK, RFF, Forest
from ddtorch.nn import LinearNet, Network, RandomFeatureNet, TwoLayerNet
from ddtorch.solvers import GD, SGD, CoCoA, Exact

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
SMALL = Digits(n=20, n_test=25)


def samples(rows, inputs, outputs=1):
    rng = np.random.default_rng(0)
    return rng.standard_normal((rows, inputs)), rng.standard_normal((rows, outputs))


def test_sgd_ends_at_the_minimum_norm_with_no_tuning():
    (x, y), net = samples(12, 50), LinearNet(inputs=50)
    trainer(500).fit(net, loader(x, y[:, 0], 4, shuffle=True))
    assert np.abs(net.weight.detach().numpy() - np.linalg.pinv(x) @ y).max() < 1e-6


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_gd_picks_its_step_at_any_scale_and_fits_ridge_with_an_intercept(scale):
    (x, y), net = samples(30, 3, 2), LinearNet(3, 2, ridge=4 * scale**2, intercept=True)
    x = scale * (x + 5)
    trainer(50).fit(net, loader(x, y + 9))
    expected = fit_predict(x, y + 9, x, 4 * scale**2, intercept=True)
    assert_allclose(net(torch.tensor(x)).detach(), expected, atol=1e-7)


def test_sgd_settles_although_the_solution_leaves_a_residual():
    """The reference is the documented rule, stepped by hand on the same batches."""
    (x, y), net, order = samples(24, 2), LinearNet(2), []
    noting = LambdaCallback(on_train_batch_start=lambda _, __, batch, ___: order.append(batch))
    torch.manual_seed(0)
    trainer(120, callbacks=[noting]).fit(net, loader(x, y, 8, shuffle=True))
    share = (24 - 8) / (8 * 23)
    step = 0.5 / ((1 - share) * np.linalg.norm(x, 2) ** 2 / 24 + share * (x**2).sum(1).max())
    decayed, constant = np.zeros((2, 2, 1))
    for count, (a, b) in enumerate((a.cpu().numpy(), b.cpu().numpy()) for a, b in order):
        decayed -= step * (1 - count // 3 / 120) ** 3 * 2 * a.T @ (a @ decayed - b) / 8
        constant -= step * 2 * a.T @ (a @ constant - b) / 8
    assert_allclose(net.weight.detach(), decayed, rtol=1e-9)
    assert (
        np.linalg.norm(decayed - svd_solve(x, y)) < np.linalg.norm(constant - svd_solve(x, y)) / 10
    )


@pytest.mark.parametrize("ridge", [0, 0.5])
def test_each_full_batch_is_one_round_of_cocoa(ridge):
    (x, y), net = samples(20, 50), LinearNet(inputs=50, partitions=[7, 13, 30], ridge=ridge)
    fitter = trainer(9)
    fitter.fit(net, loader(x, y, shuffle=True))
    assert_allclose(net.weight.detach(), printed_cocoa(x, y, [7, 13, 30], 9, ridge), atol=1e-10)
    (optimizer,) = fitter.optimizers
    assert isinstance(optimizer, ddtorch.optim.CoCoA)
    assert [len(group["params"][0]) for group in optimizer.param_groups] == [7, 13, 30]


def test_random_features_learn_digits_under_the_users_callbacks_and_logger(tmp_path):
    problem = Digits(n=200).sample(ddtorch.draws.Draws(0, (0,)))
    x, y = problem.inputs.whole()[0].float().view(-1, 8, 8), problem.targets[0].argmax(1)
    net = RandomFeatureNet(inputs=64, outputs=10, width=500)
    stop = EarlyStopping("train_error", patience=99, stopping_threshold=0.05)
    fitter = trainer(300, callbacks=[stop], logger=CSVLogger(tmp_path))
    fitter.fit(net, loader(x, y, 50), loader(x, y))
    logged = pd.read_csv(tmp_path / "lightning_logs/version_0/metrics.csv")
    assert {"train_mse", "train_loss", "train_error", "val_mse", "val_error"} <= set(logged)
    assert fitter.current_epoch < 300
    assert (net(problem.test[0][0]).argmax(1) != problem.test[1][0].argmax(1)).double().mean() < 0.2


@pytest.mark.parametrize(
    ("make", "extra"),
    [
        (lambda: LinearNet(6, 2, partitions=np.array([2, 4]), intercept=True), {}),
        (lambda: LinearNet(6, 2, optimizer="LeapingGD"), {}),
        (lambda: RandomFeatureNet(6, 2, 30, seed=3, optimizer=torch.optim.Adam), {}),
        (lambda: RandomFeatureNet(6, 2, 30, "tanh"), {}),
        (lambda: TwoLayerNet(6, 2, 5, "relu", output_scale=2.0).double(), {}),
        (lambda: Network(deep_net(4, 6, 2), normalise=True), {"network": deep_net(4, 6, 2)}),
    ],
)
def test_a_checkpoint_loads_the_same_function(make, extra, tmp_path):
    (x, y), net, fitter = samples(10, 6, 2), make(), trainer(2)
    fitter.fit(net, loader(x + 3, 7 * y))
    fitter.save_checkpoint(tmp_path / "net.ckpt")
    torch.load(tmp_path / "net.ckpt", weights_only=True)
    loaded = type(net).load_from_checkpoint(tmp_path / "net.ckpt", map_location="cpu", **extra)
    assert net(torch.tensor(x)).abs().max() > 0
    assert torch.equal(loaded(torch.tensor(x)), net(torch.tensor(x)))


@pytest.mark.parametrize("options", [{"partitions": 3, "ridge": 0.1}, {"optimizer": "LeapingGD"}])
def test_a_trainer_resumes_the_least_squares_optimisers(options, tmp_path):
    data, first = loader(*samples(10, 12)), trainer(2)
    first.fit(LinearNet(12, **options), data)
    first.save_checkpoint(tmp_path / "net.ckpt")
    resumed, whole = LinearNet(12, **options), LinearNet(12, **options)
    trainer(4).fit(resumed, data, ckpt_path=tmp_path / "net.ckpt")
    trainer(4).fit(whole, data)
    assert_allclose(resumed.weight.detach(), whole.weight.detach(), rtol=1e-10)


def test_two_layer_nets_train_on_raw_scales_with_no_tuning():
    x = samples(40, 3)[0]
    y, net = 1e4 * np.sin(x[:, 0]) + 1e5, TwoLayerNet(3, width=20)
    trainer(80).fit(net, loader(x + 50, y))
    assert net.evaluate(loader(x + 50, y))["test_mse"] < 0.1 * y.var()


def test_any_network_trains_on_inputs_of_any_shape():
    torch.manual_seed(0)
    x = torch.randn(32, 1, 4, 4)
    y = (x.mean((1, 2, 3)) > 0).long()
    layers = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 2))
    net, fitter = Network(layers, loss="cross_entropy", optimizer="Adam", lr=0.1), trainer(25)
    fitter.fit(net, loader(x, y))
    (scores,) = fitter.test(net, loader(x, y, 10), verbose=False)
    assert scores["test_error"] < 0.1
    assert_allclose(
        scores["test_loss"], nn.functional.cross_entropy(layers(x), y).item(), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("net", "batches", "message"),
    [
        (LinearNet(3), [(torch.ones(4, 5), torch.ones(4))], "takes 3 inputs"),
        (LinearNet(3), [(torch.ones(4, 3), torch.ones(4, 2))], "outputs=1"),
        (LinearNet(3, 2), [(torch.ones(4, 3), torch.arange(4))], "classes from 0 to 3"),
        (LinearNet(3), [(torch.ones(4, 3), torch.ones(5))], "4 rows in x but 5"),
        (LinearNet(3), [{"x": torch.ones(4, 3)}], r"must be \(x, y\)"),
        (TwoLayerNet(3, lr=0.1), [torch.ones(2, 3)], r"must be \(x, y\)"),
        (LinearNet(3, partitions=2), loader(*samples(8, 3), 4), "all the rows"),
        (LinearNet(3), iter([(torch.ones(4, 3), torch.ones(4))]), "generator"),
    ],
)
def test_a_wrong_batch_is_refused_in_words(net, batches, message):
    data = batches if isinstance(batches, DataLoader) else DataLoader(batches, batch_size=None)
    with pytest.raises(InputError, match=message):
        trainer(1).fit(net, data if message != "generator" else batches)


@pytest.mark.parametrize(
    ("experiment", "epochs"),
    [
        (Experiment(width=30), 30),
        (
            Experiment(
                data=Gaussian(n=20, dim=40, targets=2, covariance="autoregressive", decay=1),
                solver=Exact(),
                width=25,
                fake_features=4,
                ridge="optimal",
            ),
            30,
        ),
        (Experiment(model=RFF(), data=SMALL, width=20, fake_features=2, intercept=True), 50),
        (Experiment(model=Cosines(), data=Wave(), solver=GD(epochs=6), width=5), 6),
        (Experiment(model=RFF(), data=SMALL, solver=CoCoA(rounds=3), partitions=2, width=30), 3),
        (Experiment(model=NTK(network=deep_net), data=SMALL, solver=GD(epochs=3), width=2), 3),
        (Experiment(model=MLP(dtype="float64"), data=SMALL, solver=SGD(epochs=3, batch_size=7)), 3),
    ],
)
def test_built_and_loaded_modules_report_the_sweeps_test_mse(experiment, epochs, tmp_path):
    rows = sweep(experiment, trials=2, out=tmp_path)
    module, data = ddtorch.build(experiment, trial=1)
    fitter = trainer(epochs, limit_val_batches=0)
    fitter.fit(module, data)
    assert_allclose(fitter.test(module, data, verbose=False)[0]["test_mse"], rows.test_mse[1], 1e-7)
    loaded = ddtorch.load_model(tmp_path, experiment.model).module
    assert type(loaded) is type(module)
    scores = fitter.test(loaded, ddtorch.build(experiment)[1], verbose=False)
    assert_allclose(scores[0]["test_mse"], rows.test_mse[0], rtol=1e-7)


def test_a_modules_seed_gives_the_features_and_weights_of_the_sweep():
    built, _ = ddtorch.build(Experiment(model=RFF(bandwidth=1.5), width=40, seed=4))
    assert_allclose(built.drawn, RandomFeatureNet(64, 10, 40, bandwidth=1.5, seed=4).drawn, 1e-14)
    built, _ = ddtorch.build(Experiment(model=MLP(), width=8, seed=4))
    assert torch.equal(built.network[0].weight, TwoLayerNet(64, 10, 8, seed=4).network[0].weight)


def test_trees_have_no_module():
    with pytest.raises(InputError, match="no module"):
        ddtorch.build(Experiment(model=Forest()))
