"""The sweeps of models that have targets of their own."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.harness import Entry, Race
from benchmarks.loops import each_width, nesterov, nets, ours, peer, trees, under_lightning
from ddtorch import Experiment, models, solvers, sweep
from ddtorch.data import MNIST, Digits, Gaussian
from ddtorch.engines.workspace import Workspace


def fake_feature_trials(method, trials):
    experiment = Experiment(data=Gaussian(dim=50), solver=solvers.Exact(), trials=trials)

    def loop():
        errors = {}
        for trial in range(trials):
            design = Workspace(
                [replace(experiment, fake_features=f).resolve() for f in (0, 299)], (trial,)
            ).design()
            A, y = design.train.whole()[0].numpy(), design.y[0].numpy()
            truth = np.pad(design.truth.coefficients[0].numpy(), ((0, 299), (0, 0)))
            for p in range(50, 350):
                errors[p - 50, trial] = (
                    (np.linalg.lstsq(A[:, :p], y)[0] - truth[:p]) ** 2
                ).sum() + 0.1
        return errors

    def batched():
        return (
            sweep(experiment, fake_features=range(300))
            .set_index(["fake_features", "trial"])
            .test_mse
        )

    return Entry(lambda: loop if method == "loop" else batched, 200 / trials)


def cocoa_trials(method, trials):
    experiment = Experiment(
        data=Gaussian(n=20, dim=64), solver=solvers.CoCoA(rounds=100, tolerance=0), trials=trials
    )

    def loop():
        problem, errors = Workspace([experiment.resolve()], tuple(range(trials))).problem(), {}
        for trial, (A, y, x) in enumerate(
            zip(problem.inputs.whole(), problem.targets, problem.truth.coefficients, strict=True)
        ):
            for nodes in (2, 4, 8):
                errors[nodes, trial] = (
                    (peers.cocoa(A.numpy(), y.numpy(), nodes, 100) - x.numpy()) ** 2
                ).sum() + 0.1
        return errors

    def batched():
        return sweep(experiment, partitions=[2, 4, 8]).set_index(["partitions", "trial"]).test_mse

    return Entry(lambda: loop if method == "loop" else batched, 500 / trials)


def targets():
    rff = Experiment(model=models.RFF(), data=Digits(n=300))
    yield Race(
        "gd to 1e-6, rff on 300 digits",
        ours(rff, [600]),
        {"Nesterov loop": peer(each_width(nesterov), rff, [600])},
        10,
        1e-5,
    )
    yield Race(
        "200 trials × 300 fake-feature counts",
        fake_feature_trials("batched", 200),
        {"lstsq loop": fake_feature_trials("loop", 2)},
        30,
    )
    yield Race(
        "CoCoA, 500 small trials × 3 partitions",
        cocoa_trials("batched", 500),
        {"cached loop": cocoa_trials("loop", 50)},
    )
    widths = np.linspace(2, 200, 20).round().astype(int).tolist()
    spread = [*range(2, 7), *np.geomspace(8, 200, 15).round().astype(int).tolist()]
    solver = solvers.SGD(lr=0.002, batch_size=128, epochs=25, logs=0)
    mnist = Experiment(model=models.MLP(), data=MNIST(n=1024, n_test=1000), solver=solver)
    digits = Experiment(model=models.MLP(), data=Digits(n=1024), solver=solver)
    for label, some in (("evenly spaced", widths), ("log-spaced", spread)):
        stacked = ours(mnist, some, seconds=5)
        yield Race(
            f"20 nets on MNIST, {label}",
            stacked,
            {"torch loop": peer(nets, mnist, some)},
            2,
            1e-3,
        )
        stock = peer(partial(nets, train=under_lightning), mnist, some, 3)
        yield Race(f"20 nets on MNIST, {label}", stacked, {"a Trainer for each": stock}, 4, 1e-3)
        yield Race(
            f"20 nets on digits, {label}",
            ours(digits, some),
            {"torch loop": peer(nets, digits, some)},
            4,
            1e-3,
        )
    forest = Experiment(model=models.Forest(), data=MNIST(n=2000, n_test=2000))
    sizes = [10, 30, 100, 300, 1000, *range(2000, 40_001, 2000)]
    yield Race(
        "forest sweep, 25 sizes",
        ours(forest, sizes),
        {"refitting": peer(trees, forest, sizes)},
        5,
        0.3,
    )
