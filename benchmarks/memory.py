"""python -m benchmarks.memory [REGEX]: each engine's and overlay's estimate against its real peak.

The peak is the growth of a fresh process's resident memory while it runs the job.
"""

import multiprocessing
import re
import resource
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch

from ddtorch import data, models, overlay, solvers
from ddtorch.sweeps.grid import expand
from ddtorch.sweeps.plan import plan
from ddtorch.sweeps.work import Worker

HEADER = ("job", "estimate, MB", "real peak, MB", "estimate / real")
# Its features are too large to be held, so its peak shows how memory grows with the samples.
THRESHOLD = "exact, through the threshold at n = 7,000"


def jobs(**keys):
    """The jobs of a sweep over the keys that are lists or ranges; `__` stands for a dot."""
    keys = {name.replace("__", "."): value for name, value in keys.items()} | {"device": "cpu"}
    swept = {key: value for key, value in keys.items() if isinstance(value, list | range)}
    return plan(expand([{key: keys[key] for key in keys.keys() - swept}], swept)[0])


def gaussian(solver, n, dim, **keys):
    return partial(jobs, **{"width": dim} | keys, solver=solver, data__n=n, data__dim=dim)


def digits(model, solver, n, **keys):
    return partial(jobs, model=model, data=data.Digits, solver=solver, data__n=n, **keys)


def random(model, solver, n, dim, **keys):
    sizes = {"data__n": n, "data__dim": dim}
    return partial(jobs, model=model, data=data.Gaussian, solver=solver, **sizes, **keys)


Exact, GD, SGD, CoCoA, RFF = solvers.Exact, solvers.GD, solvers.SGD, solvers.CoCoA, models.RFF
CORRELATED = {"data__covariance": "autoregressive"}
CLASSIFIER = {"model__loss": "cross_entropy"}
SAVED = {"out": "saved", "ensemble": 30}  # `run` puts a temporary folder in its place
CASES = {
    THRESHOLD: gaussian(Exact, 7000, 10_000, width=[3500, 7000, 7700, *range(8000, 10_001, 500)]),
    "exact, features held": gaussian(Exact, 2000, 5000, width=range(250, 5001, 250)),
    "exact, with leave-one-out": random(
        RFF, Exact, 2000, 50, width=range(200, 3001, 200), loo=True
    ),
    "exact, tall": random(RFF, Exact, 60_000, 30, width=range(20, 401, 20), intercept=True),
    "exact, wide": digits(RFF, Exact, 200, width=range(4000, 400_001, 4000)),
    "exact, 20 penalties": gaussian(Exact, 1800, 2500, ridge=[*np.logspace(0, 3, 20)]),
    "exact, `ridge=loo`": gaussian(Exact, 20_000, 600, ridge="loo"),
    "exact, over `data.n`": digits(RFF, Exact, [20, 50, 100], width=400_000),
    "exact, 2 tasks and 6,000 widths": gaussian(Exact, 10, 6000, width=range(1, 6001), tasks=2),
    "exact, 40 tasks": gaussian(Exact, 200, 3000, tasks=40, theory=False),
    "exact, 20,000 outputs": gaussian(Exact, 50, 400, data__targets=20_000),
    "exact, 200 trials": gaussian(Exact, 50, 400, width=range(1, 401), trials=200),
    "exact, `ntk`": digits(models.NTK, Exact, 300, width=100),
    "lmmse, assumed variances": gaussian(solvers.LMMSE, 500, 2000, solver__prior=np.ones(2000)),
    "leap, wide": digits(RFF, GD, 1000, width=[10_000, 20_000]),
    "leap, square": gaussian(GD, 1500, 1500),
    "leap, tall": gaussian(GD, 30_000, 500),
    "steps": gaussian(SGD, 500, 30_000, width=[10_000, 30_000], solver__epochs=2),
    "steps, Adam": digits(
        RFF,
        SGD,
        100,
        width=range(10_000, 80_001, 10_000),
        solver__epochs=2,
        solver__optimizer="Adam",
    ),
    "steps, `ntk`": digits(models.NTK, SGD, 200, width=200, solver__epochs=1),
    "rounds": gaussian(CoCoA, 1500, 8000, partitions=4, solver__rounds=20),
    "rounds, with a penalty": gaussian(
        CoCoA, 1000, 8000, partitions=4, ridge=1.0, solver__rounds=20
    ),
    "rounds, coordinate steps": gaussian(
        CoCoA, 500, 40_000, partitions=4, solver__rounds=2, solver__local="coordinate"
    ),
    "lightning, `rff`": digits(RFF, GD, 500, width=20_000, engine="lightning", solver__epochs=3),
    "kernel": random(models.Kernel, Exact, 3000, 20, ridge=0.1),
    "kernel, `ridge=loo`": random(models.Kernel, Exact, 1800, 20, ridge="loo"),
    "newton": digits(RFF, Exact, 1200, width=6000, ridge=1.0, **CLASSIFIER),
    "cross-entropy by `gd`": digits(RFF, GD, 500, width=20_000, solver__epochs=3, **CLASSIFIER),
    "ensemble": digits(RFF, Exact, 500, width=20_000, ensemble=3),
    "ensemble, saved": digits(RFF, Exact, 20, width=10_000, **SAVED),
    "ensemble by `sgd`, saved": digits(RFF, SGD, 20, width=10_000, solver__epochs=1, **SAVED),
    "ensemble of `mlp`, saved": digits(models.MLP, SGD, 20, width=5000, solver__epochs=1, **SAVED),
    "stack": digits(models.MLP, SGD, 500, width=range(5000, 30_001, 5000), solver__epochs=1),
    "stack, full batch": digits(models.MLP, GD, 1200, width=30_000, solver__epochs=1),
    "loop": digits(models.MLP, GD, 300, width=30_000, solver__epochs=1, solver__optimizer="LBFGS"),
    "lightning, `mlp`": digits(
        models.MLP, SGD, 300, width=40_000, engine="lightning", solver__epochs=1
    ),
    "loop, `cnn`": digits(models.CNN, SGD, 1200, width=96, solver__epochs=1),
    "loop, `resnet`": digits(models.ResNet, GD, 1000, width=24, solver__epochs=1),
    "trees": random(models.Forest, solvers.Grow, 20_000, 600, width=[2, 4]),
    "theory, correlated inputs": gaussian(Exact, 20, 2200, **CORRELATED),
    "theory, CoCoA's bound": gaussian(
        CoCoA, 20, 50, **CORRELATED, fake_features=3000, partitions=2, solver__rounds=1
    ),
    "theory, from a pool": gaussian(solvers.Predict, 100, 1200, pool=8000),
    "theory, stopped descent": gaussian(GD, 100, 2000, solver__epochs=9, **CORRELATED),
    "theory, a kernel's pool": random(RFF, solvers.Predict, 1000, 20, width=900, pool=2200),
    "diagnostics": random(RFF, Exact, 1200, 50, width=[600, 2400], diagnostics=True),
    "bias and variance": gaussian(Exact, 300, 30_000, fake_features=10_000, bias_variance=True),
    "kernel limit": random(RFF, Exact, 3000, 20, width=10, model__kernel_limit=True, ridge=1.0),
}


def run(job):
    with tempfile.TemporaryDirectory() as out:
        worker = Worker(Path(out), keeps_model=True) if job.saves_model else Worker(None)
        overlay.attach(*worker.fit(job)[:2])


def _report(job, connection):
    torch.set_num_threads(psutil.cpu_count())
    before = psutil.Process().memory_info().rss
    run(job)
    connection.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before)


def peak(job):
    """The bytes that a fork of this process gains while it runs the job."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_report, args=(job, sender))
    process.start()
    sender.close()
    gained = receiver.recv()
    process.join()
    return gained


def load_libraries():
    """Before the forks, so that no import counts as a job's memory."""
    torch.set_num_threads(1)
    for keys in ({}, {"engine": "lightning"}, {"model": models.Forest}, {"model": models.MLP}):
        epochs = {} if keys.get("model") is models.Forest else {"solver__epochs": 1}
        run(*jobs(width=3, **keys, **epochs))


def rows(only=""):
    """The cells of the table, for each case's largest job."""
    load_libraries()
    for name in filter(re.compile(only).search, CASES):
        job = max(CASES[name](), key=lambda job: job.memory())
        estimate, real = job.memory() / 2**20, peak(job) / 2**20
        if name == THRESHOLD:
            name += f": {real * 2**20 / 8 / job.lead.n**2:.2f} n² numbers, against a target of 2.5"
        yield name, f"{estimate:,.0f}", f"{real:,.0f}", f"{estimate / real:.2f}"


if __name__ == "__main__":
    for cells in rows(*sys.argv[1:]):
        print(*cells, sep=" | ", flush=True)
