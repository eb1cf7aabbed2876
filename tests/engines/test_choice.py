"""The conformance test: every fast engine gives the numbers of a plain Trainer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import taped
from custom import Cosines, deep_net
from numpy.testing import assert_allclose

from ddtorch import Experiment, InputError, sweep
from ddtorch.data import Digits, Gaussian, Wave
from ddtorch.engines import graphs
from ddtorch.engines.choice import FAST
from ddtorch.models import (
    CNN,
    MLP,
    NTK,
    RFF,
    Forest,
    Frozen,
    Kernel,
    Legendre,
    Linear,
    ReLU,
    ResNet,
)
from ddtorch.solvers import GD, LMMSE, SGD, CoCoA, Exact

DIGITS = Digits(n=20, n_test=25)
MOVED = replace(DIGITS, augment=True)
LINE = Gaussian(n=14, dim=30, targets=2, n_test=20, covariance="autoregressive")
FEW = Gaussian(n=11, dim=3, n_test=20)
SIGNS = Gaussian(n=30, dim=4, n_test=20, task="classification")
LOGISTIC = RFF(loss="cross_entropy")
NET = MLP(dtype="float64")
STEP = {"schedule": "StepLR", "schedule_options": {"step_size": 2}}


def case(engine, widths=(6, 25), **settings):
    return pytest.param(engine, Experiment(**settings), widths, id=engine)


CASES = [
    case("steps", (3, 6), data=LINE, solver=SGD(momentum=0.5, batch_size=4, epochs=6)),
    case("exact", data=LINE, solver=Exact(), fake_features=3, trials=2),
    case("exact", model=RFF(), data=DIGITS, solver=Exact(), ridge="loo", intercept=True),
    case("exact", data=LINE, solver=LMMSE(prior=0.1)),
    case("exact", [25], data=LINE, solver=Exact(), tasks=2),
    case("exact", [3], model=NTK(network=deep_net), data=FEW, solver=Exact(), ridge=0.1),
    case("kernel", [1], model=Kernel(), data=DIGITS, ridge="loo", intercept=True),
    case("kernel", [1], model=Kernel(kernel="ntk"), data=LINE, trials=2),
    case("steps", [1], model=Kernel(kernel="laplace"), data=FEW, solver=SGD(epochs=4)),
    case("newton", [2], model=Linear(loss="cross_entropy"), data=SIGNS, solver=Exact()),
    case("steps", model=LOGISTIC, data=SIGNS, solver=SGD(epochs=5, batch_size=7), ridge=0.3),
    case("steps", model=LOGISTIC, data=DIGITS, solver=GD(epochs=5), intercept=True, trials=2),
    case("steps", [9], model=LOGISTIC, data=SIGNS, solver=GD(epochs=3, optimizer="LBFGS", lr=0.1)),
    case("exact", model=RFF(), data=DIGITS, solver=Exact(), ensemble=3, intercept=True, trials=2),
    case("stack", [4], model=NET, data=DIGITS, solver=SGD(epochs=3, batch_size=7), ensemble=2),
    case("leap", model=Legendre(), data=Wave(n=12, n_test=30)),
    case("leap", model=ReLU(), data=DIGITS, solver=GD(epochs=9), ridge=0.1, fake_features=2),
    case("leap", [5], model=Cosines(), data=Wave(n=12, n_test=30), solver=GD(epochs=10**5)),
    case("leap", [2], model=NTK(output_scale=2), data=DIGITS, solver=GD(epochs=7)),
    case("steps", data=LINE, solver=SGD(epochs=6, batch_size=4), trials=2),
    case("steps", model=RFF(), data=DIGITS, solver=SGD(epochs=5, batch_size=7), intercept=True),
    case("steps", [25], data=LINE, solver=SGD(epochs=3, batch_size=4), ridge=0.5, tasks=2),
    case("steps", model=Frozen(), data=DIGITS, solver=SGD(epochs=5, lr=0.1, momentum=0.8, **STEP)),
    case("steps", [3], model=NTK(), data=FEW, solver=SGD(epochs=5, batch_size=4)),
    case("steps", [2], model=NTK(), data=DIGITS, solver=GD(epochs=5, leap=False)),
    case("steps", [9], data=LINE, solver=GD(epochs=4, optimizer="LBFGS", lr=0.01)),
    case("rounds", data=LINE, solver=CoCoA(rounds=9), partitions=3, trials=2),
    case("rounds", model=RFF(), data=DIGITS, solver=CoCoA(rounds=9), partitions=2, ridge=0.2),
    case(
        "rounds",
        [25],
        data=LINE,
        solver=CoCoA(rounds=4, dropout=0.3, message_noise=0.01, local="coordinate"),
        partitions=3,
        tasks=2,
    ),
    case("stack", model=NET, data=DIGITS, solver=SGD(epochs=5, batch_size=7), trials=2, ridge=0.1),
    case(
        "stack",
        model=replace(NET, loss="cross_entropy", activation="relu", output_scale=3),
        data=DIGITS,
        solver=GD(epochs=5, optimizer="Adam", **STEP),
        fake_features=2,
    ),
    case("stack", [1, 2], model=replace(NET, reuse=True), data=DIGITS, solver=GD(epochs=4)),
    case(
        "loop",
        [5],
        model=replace(NET, network={"_target_": deep_net, "dropout": 0.2}),
        data=LINE,
        solver=SGD(epochs=5, batch_size=4),
        ridge=0.1,
    ),
    case(
        "loop",
        [5],
        model=NET,
        data=LINE,
        solver=SGD(
            epochs=6,
            batch_size=4,
            schedule="ReduceLROnPlateau",
            schedule_options={"patience": 0, "threshold": 0.2},
        ),
    ),
    case("loop", [3], model=NET, data=MOVED, solver=SGD(epochs=3, batch_size=7)),
    case(
        "loop", [2], model=ResNet(dtype="float64"), data=MOVED, solver=SGD(epochs=2, batch_size=7)
    ),
    case(
        "lanes",
        [1, 2],
        model=CNN(dtype="float64"),
        data=MOVED,
        solver=SGD(epochs=4, batch_size=7, optimizer="Adam"),
        ridge=0.1,
    ),
]


@pytest.mark.parametrize(("engine", "experiment", "widths"), CASES)
def test_an_engine_gives_the_numbers_of_a_plain_trainer(engine, experiment, widths, monkeypatch):
    if engine == "lanes":  # it is chosen where the device has graphs
        monkeypatch.setitem(graphs.RECORDERS, "cpu", taped.record)
    elif engine == "loop":
        monkeypatch.delitem(graphs.RECORDERS, "cuda")
    fast, plain = (sweep(experiment, width=widths, engine=each) for each in ("auto", "lightning"))
    assert set(fast.engine) == {engine} and set(plain.engine) == {"lightning"}
    assert "reason" not in plain, plain.reason[0]
    assert fast.status.tolist() == plain.status.tolist()
    scores = [c for c in ("train_mse", "test_mse", "test_loss", "weight_norm") if c in fast]
    assert np.isfinite(fast[scores]).all(axis=None)
    assert_allclose(plain[scores], fast[scores], rtol=1e-7, atol=1e-12)


def test_every_engine_with_a_module_is_in_the_conformance_test():
    without_module = {"trees", "predict", "custom"}
    assert {each.values[0] for each in CASES} == {each.name for each in FAST} - without_module


@pytest.mark.parametrize(
    "experiment",
    [
        Experiment(model=NET, data=DIGITS, solver=SGD(epochs=5, batch_size=7), width=4),
        Experiment(data=LINE, width=9),
    ],
)
def test_the_training_curves_agree_too(experiment, tmp_path):
    curves = []
    for engine in ("auto", "lightning"):
        sweep(experiment, engine=engine, out=tmp_path / engine)
        curves.append(pd.read_csv(tmp_path / engine / "history.csv"))
    columns = ["step", "time", "train_mse", "test_mse", "weight_norm"]
    assert_allclose(curves[1][columns], curves[0][columns], rtol=1e-7)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": Forest(), "engine": "lightning"}, "no module"),
        ({"solver": Exact(), "trainer": {"gradient_clip_val": 1}}, "takes no steps"),
        ({"trainer": {"max_epoch": 3}}, "max_epoch"),
        ({"trainer": {"strategy": "fsdp"}}, "ddtorch.build"),
        ({"model": MLP(), "solver": SGD(epochs=10**12)}, "limit"),
        ({"solver": CoCoA(rounds=10**12, message_noise=0.1)}, "limit"),
    ],
)
def test_what_no_engine_can_do_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        sweep(**settings)
