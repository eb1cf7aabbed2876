"""Kernels, logistic regression, and what the theory costs."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression

from benchmarks.harness import Entry, Race
from benchmarks.peers import mse
from ddtorch import Experiment, models, solvers, sweep
from ddtorch.data import MNIST, Digits, Gaussian
from ddtorch.draws import Draws
from ddtorch.overlay import tails

FIRST_TRIAL = Draws(0, (0,))


def ours(experiment, key, score, seconds=2.5, **axes):
    def job():
        tails.POOLS.clear()
        rows = sweep(experiment, **axes)
        return dict(zip(rows[key], rows[score], strict=True))

    return Entry(lambda: job, seconds=seconds)


def later(loop, *arguments, parts):
    return Entry(lambda: partial(loop, *arguments), parts, seconds=0.1)


def kernel_ridge_loop(data, sizes, ridge):
    problem = data.sample(FIRST_TRIAL)
    x, y, x_test, y_test = (
        part[0].numpy() for part in (problem.inputs.whole(), problem.targets, *problem.test)
    )
    model = KernelRidge(alpha=ridge, kernel="rbf", gamma=1 / (2 * 5**2))
    return {n: mse(model.fit(x[:n], y[:n]).predict(x_test) - y_test) for n in sizes}


def logistic_loop(experiment, widths, solver, tolerance):
    """The length of each fit's weights, which an unfinished fit gets wrong in the first order."""
    model, problem = experiment.model, experiment.data.sample(FIRST_TRIAL)
    design = model.design(problem, widths[-1], 0)
    A, T = design.train.whole()[0].numpy(), design.test.whole()[0].numpy()
    labels, lengths = problem.targets[0].argmax(1).numpy(), {}
    for width in widths:
        scale = model.scale(width)
        options = {"solver": solver, "tol": tolerance, "max_iter": 10**4, "fit_intercept": False}
        fit = LogisticRegression(C=scale**2 / (2 * experiment.ridge), **options)
        fit.fit(np.ascontiguousarray(A[:, :width]), labels).predict_proba(T[:, :width])
        lengths[width] = np.linalg.norm(fit.coef_) / scale
    return lengths


def one_decomposition(experiment):
    """The pool's kernel is made beforehand, and is not timed."""
    problem = experiment.data.with_samples(experiment.pool).sample(FIRST_TRIAL)
    inputs = problem.inputs.whole()[0]
    gram = experiment.model.limit(problem).between(inputs, inputs).numpy()
    return lambda: (np.linalg.eigh(gram), None)[1]


def races():
    data, sizes = MNIST(n=4000, n_test=1000), np.linspace(4000 / 30, 4000, 30).round().astype(int)
    part = sizes[2::6].tolist()  # a little cheaper than the average, which favours the peer
    yield Race(
        "kernel learning curve, 30 sizes to 4,000 MNIST images",
        ours(
            Experiment(model=models.Kernel(), data=data, ridge=1e-3),
            "n",
            "test_mse",
            1,
            data__n=sizes,
        ),
        {"KernelRidge loop": later(kernel_ridge_loop, data, part, 1e-3, parts=6)},
        5,
    )

    signs = Gaussian(n=1000, dim=2000, band=(0, 400), task="classification", n_test=1000)
    for name, model, data, step in (
        ("two classes", models.Linear, signs, 40),
        ("rff on digits", models.RFF, Digits(n=1000), 20),
    ):
        experiment = Experiment(
            model=model(loss="cross_entropy"), data=data, solver=solvers.Exact(), ridge=0.05
        )
        widths = list(range(step, 51 * step, step))
        peers = {
            "lbfgs": later(logistic_loop, experiment, widths[2::5], "lbfgs", 1e-10, parts=5),
            "newton-cg": later(logistic_loop, experiment, widths[2::5], "newton-cg", 1e-9, parts=5),
        }
        fits = ours(experiment, "width", "weight_norm", 1, width=widths)
        yield Race(f"logistic regression at 50 widths, n = 1,000, {name}", fits, peers, 3)

    pooled = Experiment(model=models.RFF(), data=MNIST(n=1000), solver=solvers.Predict(), pool=3000)
    widths = np.geomspace(50, 100_000, 200).round().astype(int)
    yield Race(
        "predicting 200 widths on MNIST from a pool of 3,000",
        ours(pooled, "width", "theory_mse", 0.1, width=widths),
        {"one eigh of the pool": Entry(partial(one_decomposition, pooled), seconds=0.1)},
        1 / 2,
        None,
    )

    plain = Experiment(
        model=models.ReLU(), data=Gaussian(dim=40, n=200), solver=solvers.Exact(), trials=10
    )
    axes = {"width": np.geomspace(10, 2000, 30).round().astype(int), "ridge": [0, 1]}
    yield Race(
        "a relu sweep with its automatic theory",
        ours(plain, "point", "test_mse", 1, **axes),
        {"without it": ours(replace(plain, theory=False), "point", "test_mse", 1, **axes)},
        1 / 1.25,
        None,
        against_itself=True,
    )
