"""`cnn` and `resnet` against textbook layers and a textbook loop, and in every kind of sweep."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import taped
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional

import ddtorch
from ddtorch import Experiment, InputError, sweep
from ddtorch.data import Arrays, Digits, Gaussian
from ddtorch.draws import Draws
from ddtorch.engines import graphs, precision
from ddtorch.engines.workspace import Workspace
from ddtorch.models import CNN, MLP, RFF, ResNet
from ddtorch.nn.convolutional import FiveLayerCNN, ResNet18
from ddtorch.solvers import GD, SGD
from tests.sweeps.test_resuming import interrupt_after_saving, noted_starts

FEW = Digits(n=20, n_test=25)
EXACT = CNN(dtype="float64")
SCORES = ["train_loss", "test_loss", "test_error", "weight_norm"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def replayed(request, monkeypatch):
    """A sweep with graphs, taped ones on a CPU. It fails unless they took some of the steps."""
    made, initialise = [], graphs.Replayer.__init__
    monkeypatch.setattr(
        graphs.Replayer, "__init__", lambda *each: made.append(each[0]) or initialise(*each)
    )

    def run(experiment, **axes):
        with monkeypatch.context() as patch, warnings.catch_warnings():
            warnings.filterwarnings("error", ".*without CUDA graphs")
            patch.setitem(graphs.RECORDERS, "cpu", taped.record)
            rows = sweep(experiment, device=request.param, **axes)
        assert made and all(step.replays for step in made)
        return rows

    return run


def textbook_cnn(channels, k, outputs):
    layers = []
    for depth, (low, high) in enumerate(
        [(channels, k), (k, 2 * k), (2 * k, 4 * k), (4 * k, 8 * k)]
    ):
        layers += [nn.Conv2d(low, high, 3, padding=1, bias=False), nn.BatchNorm2d(high), nn.ReLU()]
        layers += [nn.MaxPool2d(2)] if depth else []
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(8 * k, outputs))


def copy_of(net, *sizes):
    plain = textbook_cnn(*sizes).double()
    plain.load_state_dict(dict(zip(plain.state_dict(), net.state_dict().values(), strict=True)))
    return plain


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (2, 8, 13)])
def test_the_cnn_is_the_textbook_one(shape):
    torch.manual_seed(0)
    net, x = FiveLayerCNN(shape, 5, 2).double(), torch.rand(3, *shape).double()
    torch.testing.assert_close(net(x.flatten(1)), copy_of(net, shape[0], 2, 5)(x))


def test_the_resnet_is_sixteen_pre_activated_convolutions_with_shortcuts():
    torch.manual_seed(0)
    net, x = ResNet18((3, 16, 16), 5, 2).double(), torch.rand(3, 3, 16, 16).double()
    kernels = (each.weight for each in net.modules() if isinstance(each, nn.Conv2d))

    def activated(values):
        return functional.batch_norm(values, None, None, training=True).relu()

    values = functional.conv2d(x, next(kernels), padding=1)
    for stride in (1, 1, 2, 1, 2, 1, 2, 1):
        ready = activated(values)
        inner = functional.conv2d(ready, next(kernels), None, stride, 1)
        inner = functional.conv2d(activated(inner), next(kernels), padding=1)
        values = inner + (
            functional.conv2d(ready, next(kernels), None, 2) if stride > 1 else values
        )
    assert values.shape == (3, 16, 2, 2) and next(kernels, None) is None
    torch.testing.assert_close(net(x), net.head(values.mean((2, 3))))


def test_a_row_is_a_textbook_loop_and_its_saved_model_predicts_it(tmp_path):
    solver = SGD(epochs=3, batch_size=10, optimizer="Adam", lr=0.01)
    experiment = Experiment(model=EXACT, data=FEW, solver=solver, width=2, device="cpu")
    module, data = ddtorch.build(experiment)
    net = copy_of(module.network, 1, 2, 10)
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for epoch in range(3):
        data.train.set_epoch(epoch)
        for x, y in data.train:
            optimizer.zero_grad()
            functional.cross_entropy(net(x.view(-1, 1, 8, 8)), y).backward()
            optimizer.step()
    ((x, y),) = data.test
    logits = net.eval()(x.view(-1, 1, 8, 8)).detach()
    row = sweep(experiment, out=tmp_path).iloc[0]
    assert_allclose(row.test_loss, functional.cross_entropy(logits, y), rtol=1e-9)
    model = ddtorch.load_model(tmp_path)
    assert np.array_equal(model.predict(16 * x.numpy()), logits.argmax(1))
    torch.testing.assert_close(model.module(x), logits)


@pytest.mark.parametrize("model", [CNN(loss="squared"), ResNet(loss="squared")])
def test_signals_of_ones_own_are_regressed_in_their_own_units(model):
    x = np.random.default_rng(0).random((32, 2, 12))
    y = 1000 + 50 * x[:, 0].mean(1)
    solver = SGD(epochs=40, optimizer="Adam", lr=0.003, logs=0)
    row = sweep(model=model, data=Arrays(x, y, x, y), width=4, solver=solver).iloc[0]
    assert row.status == "ok" and row.test_mse < y.var() / 2


def test_images_stay_bytes(mnist):
    point = Experiment(model=CNN(), data=ddtorch.data.MNIST(n=9, n_test=5), width=1).resolve()
    work = Workspace([replace(point, solver=SGD(epochs=1))], (0,))
    (outcome,) = ddtorch.engines.choice.engine_for(point).fit(work)
    problem = work.problem()
    assert outcome.scores["test_loss"].isfinite().all()
    assert problem.pixels.dtype == torch.uint8
    assert problem.inputs.held is None and "test" not in vars(problem)


@pytest.mark.parametrize(
    "experiment",
    [
        Experiment(model=EXACT, data=replace(FEW, augment=True), solver=SGD(batch_size=8)),
        Experiment(model=MLP(dtype="float64"), data=FEW, solver=SGD(batch_size=8), trials=2),
        Experiment(model=MLP(dtype="float64", loss="cross_entropy"), data=FEW, solver=GD()),
        Experiment(data=Gaussian(n=20, dim=3), solver=SGD(batch_size=8), ridge=0.1),
        Experiment(model=RFF(loss="cross_entropy"), data=FEW, solver=SGD(batch_size=8), ridge=0.1),
    ],
)
def test_a_replayed_sweep_gives_each_width_its_plain_numbers(replayed, experiment):
    experiment = replace(experiment, solver=replace(experiment.solver, epochs=6, logs=2))
    together = replayed(experiment, width=[1, 2])
    alone = sweep(experiment, width=2, device="cpu")
    columns = ["train_mse", "test_mse", "weight_norm"]
    assert_allclose(together.query("width == 2")[columns], alone[columns], rtol=1e-7)


def test_a_diverging_net_leaves_its_neighbour_alone(replayed, monkeypatch):
    solver = SGD(epochs=3, batch_size=10, logs=0)
    experiment = Experiment(model=EXACT, data=FEW, solver=solver)
    alone, layers = sweep(experiment, width=2, device="cpu"), CNN.layers

    def overflowing(self, shape, outputs, width, **options):
        net = layers(self, shape, outputs, width, **options)
        net.head.weight.data *= torch.inf if width == 1 else 1
        return net

    monkeypatch.setattr(CNN, "layers", overflowing)
    rows = replayed(experiment, width=[1, 2])
    assert rows.status[0] == "diverged" and set(rows.engine) == {"lanes"}
    assert_allclose(rows[SCORES][1:], alone[SCORES], rtol=1e-7)


@pytest.mark.parametrize("engine", ["loop", "lanes"])
def test_an_interrupted_sweep_resumes_on_its_trajectory(engine, monkeypatch, tmp_path):
    if engine == "lanes":
        monkeypatch.setitem(graphs.RECORDERS, "cpu", taped.record)
    solver = SGD(epochs=5, batch_size=10, optimizer="Adam", schedule="ExponentialLR", logs=0)
    experiment = Experiment(
        model=CNN(),
        data=replace(FEW, augment=True),
        solver=replace(solver, schedule_options={"gamma": 0.8}),
        checkpoint_seconds=0,
        device="cpu",
    )
    interrupt_after_saving(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        sweep(experiment, width=[1, 2], out=tmp_path)
    interrupt_after_saving(monkeypatch, None)
    starts = noted_starts(monkeypatch)
    resumed = sweep(experiment, width=[1, 2], out=tmp_path)
    assert starts[0] == 2 and set(resumed.engine) == {engine}
    assert resumed[SCORES].equals(sweep(experiment, width=[1, 2])[SCORES])


def test_augmentation_changes_the_training_batches_only():
    experiment = Experiment(model=CNN(), width=1, data=FEW, device="cpu")
    plain, moved = (
        ddtorch.build(replace(experiment, data=replace(FEW, augment=each)))[1]
        for each in (False, "flip")
    )
    (x, _), (flipped, _) = next(iter(plain.train)), next(iter(moved.train))
    flips = moved.train.augmentation.moves(Draws(0, (0,)), 20, 0)[0, :, 2:] > 0
    assert 0 < flips.sum() < 20
    assert torch.equal(flipped, torch.where(flips, x.view(-1, 8, 8).flip(2).flatten(1), x))
    assert torch.equal(next(iter(moved.test))[0], next(iter(plain.test))[0])


def test_bfloat16_is_near_float32_and_no_tensor_is_left_to_the_default_device():
    if not precision._has_bfloat16(torch.cuda.is_available()):
        pytest.skip("needs bfloat16 arithmetic")
    settings = {"data": replace(FEW, augment=True), "width": 4, "solver": SGD(epochs=3, logs=0)}
    with torch.device("meta"):
        full, mixed = sweep(model=[CNN(), CNN(dtype="bfloat16")], **settings).train_loss
    assert 0 < abs(mixed / full - 1) < 0.01


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": Gaussian()}, r"model=cnn needs images.*shape \(400,\)"),
        ({"fake_features": 3}, "cannot use fake_features"),
        ({"model": RFF(), "data": Digits(augment=True)}, "data.augment is for trained networks"),
        ({"model": MLP(), "data": Digits(augment=True), "fake_features": 1}, "fake_features"),
        ({"model": ResNet(), "data": Digits(n=129)}, "batch of one"),
        ({"model": CNN(dtype="bfloat16")}, "model.dtype=bfloat16 needs.*CPU lacks"),
        ({"trainer": {"precision": "16-mixed"}}, "trainer.precision=16-mixed needs float16"),
    ],
)
def test_bad_settings_are_refused_before_any_work(settings, message, monkeypatch, tmp_path):
    monkeypatch.setattr(precision, "_has_bfloat16", lambda on_gpu: False)
    with pytest.raises(InputError, match=message):
        sweep(**{"model": CNN(), "width": 1, **settings}, device="cpu", out=tmp_path)
    assert not list(tmp_path.glob("parts/*"))
