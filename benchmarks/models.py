"""The sweeps of models that have targets of their own."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.harness import Entry, Race
from benchmarks.inputs import SHAPES, Synthetic
from benchmarks.loops import (
    each_width,
    gram_loop,
    linear_under_lightning,
    nesterov,
    nets,
    ours,
    peer,
    stepped,
    trees,
    under_lightning,
)
from benchmarks.matrix import sized, stable_step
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


def _stepped():
    """Each is a name, the model, its data and widths, and the solver without its step size."""
    large, tall = (partial(sized, shape=SHAPES[name]) for name in ("large", "tall"))
    rff, frozen, ntk, sgd = models.RFF(), models.Frozen(), models.NTK(), solvers.SGD(epochs=100)
    digits = Digits(n=1000), range(200, 3001, 200)
    yield "`rff`, 1,100 × 2,400, 500 `gd` steps", rff, large(rff), solvers.GD(epochs=500)
    yield "the same, `sgd`", rff, large(rff), sgd
    yield "the same, `sgd` with momentum", rff, large(rff), replace(sgd, momentum=0.9)
    yield "`frozen`, 1,100 × 2,400, `sgd`", frozen, large(frozen), sgd
    yield "`frozen`, 8,000 × 120, `sgd`", frozen, tall(frozen), replace(sgd, epochs=30)
    yield "`frozen` on 1,000 digits, to width 3,000, `sgd`", frozen, digits, sgd
    yield "`ntk`, 1,100 × 2,400, `sgd`", ntk, large(ntk), sgd
    yield "`ntk` on 100 digits, to width 150, `sgd`", ntk, (Digits(n=100), range(10, 151, 10)), sgd


def linear_sweeps():
    for name, model, (data, widths), solver in _stepped():
        experiment = Experiment(model=model, data=data)
        lr = stable_step(model, replace(experiment, width=widths[-1]).resolve().params)
        experiment = replace(experiment, solver=replace(solver, lr=lr))
        loop = peer(each_width(stepped), experiment, widths, 5, seconds=0.7)
        yield Race(name, ours(experiment, widths), {"NumPy loop": loop})
    data, widths = sized(models.RFF(), SHAPES["large"])
    solver = solvers.CoCoA(rounds=500, tolerance=0)
    split = Experiment(model=models.RFF(), data=data, solver=solver, partitions=4)
    cached = each_width(lambda point, A, y: peers.cocoa(A, y, 4, solver.rounds))
    yield Race(
        "`rff`, 1,100 × 2,400, 500 `cocoa` rounds on 4 nodes",
        ours(split, widths),
        {"cached loop": peer(cached, split, widths, 5, seconds=0.7)},
    )
    frozen = Experiment(model=models.Frozen(), data=data, solver=solvers.Exact())
    by_gram = {"Gram loop": peer(gram_loop, frozen, widths)}
    yield Race("`frozen`, 1,100 × 2,400, `exact`", ours(frozen, widths), by_gram)
    rff = Experiment(model=models.RFF(), data=Digits(n=400), width=800)
    name = "one `gd` fit to 1e-6, 800 `rff` on 400 digits"
    yield Race(name, ours(rff, [800]), {"Nesterov loop": nesterov(rff)}, 10, 1e-5)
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


_NETS = Experiment(model=models.MLP(), solver=solvers.SGD(lr=0.002, batch_size=128, epochs=25))


def network_sweeps():
    widths = np.linspace(2, 200, 20).round().astype(int).tolist()
    for name, data, target in (
        ("MNIST", MNIST(n=1024, n_test=1000), 2),
        ("digits", Digits(n=1024), 4),
    ):
        experiment = replace(_NETS, data=data)
        loop = {"torch loop": peer(nets, experiment, widths, 3, seconds=0.7)}
        name = f"20 `mlp` widths to 200 on {name}, 25 epochs"
        yield Race(name, ours(experiment, widths), loop, target, 1e-3)
    forest = Experiment(model=models.Forest(), data=MNIST(n=2000, n_test=2000))
    sizes = [10, 30, 100, 300, 1000, *range(2000, 40_001, 2000)]
    refitting = {"scikit-learn, refitting": peer(trees, forest, sizes, seconds=1)}
    yield Race("25 `forest` sizes on MNIST", ours(forest, sizes), refitting, 5, 0.3)


def under_a_trainer():
    solver = solvers.SGD(lr=0.001, epochs=60)
    linear = Experiment(data=Synthetic(n=1024, dim=200), solver=solver)
    net = replace(_NETS, data=Digits(n=1024), solver=replace(_NETS.solver, epochs=100))
    for name, experiment, method in (
        ("linear", linear, each_width(linear_under_lightning)),
        ("mlp", net, partial(nets, train=under_lightning)),
    ):
        yield Race(
            f"one `{name}` fit with `engine=lightning`",
            ours(replace(experiment, engine="lightning"), [200]),
            {"a LightningModule and a DataLoader": peer(method, experiment, [200], seconds=1)},
            1,
            1e-3,
        )
