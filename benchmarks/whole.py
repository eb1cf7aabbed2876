"""Whole processes, and how cost grows with the job."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import arrays
from benchmarks.harness import Entry, Race, command, imported, process
from ddtorch import Experiment, sweep
from ddtorch.data import Table
from ddtorch.models import RFF
from ddtorch.solvers import Exact


def stock(*overrides, parts):
    folder = "hydra.sweep.dir={out}"
    return process("benchmarks/stock_hydra.py", "-m", *overrides, folder, parts=parts)


def targets():
    mnist = command("-m model=rff data=mnist data.n=1000 solver=exact width=range(20,4001,20)")
    yield Race(
        "200-width MNIST multirun, whole process",
        mnist,
        {"stock Hydra": stock("+fit=true", "+width=range(100,4001,200)", parts=10)},
        30,
        None,
    )
    empty = {"stock Hydra, empty jobs": stock("+fit=false", "+width=range(100)", parts=10)}
    tiny = "-m solver=exact data.n=5 data.dim=1000"
    yield Race(
        "1,000 tiny points that share work",
        imported(f"{tiny} width=range(1,1001)"),
        empty,
        30,
        None,
    )
    yield Race(
        "1,000 tiny points that share none",
        imported(f"{tiny} data.dim=5 seed=range(1000)"),
        empty,
        30,
        None,
    )
    bare = {"import torch": process("-c", "import torch")}
    yield Race("--help", process("train.py", "--help"), bare, 2, None)
    yield Race("a refused setting", command("width=-1", status=2), bare, 2, None)
    yield Race("a tiny exact run, with its figure", command("solver=exact"), bare, 1 / 2.5, None)


def table(rows):
    def prepare():
        folder = tempfile.TemporaryDirectory()
        values = np.random.default_rng(0).standard_normal((rows, 101)).round(4)
        path = Path(folder.name) / "table.csv"
        pd.DataFrame(values).add_prefix("x").to_csv(path, index=False)

        def job(folder=folder):
            path.touch()  # so that it is read again
            data = Table(path=path, target="x100")
            sweep(
                Experiment(model=RFF(), data=data, solver=Exact()),
                width=[50, 100, 200],
                ridge=[0, 1],
            )

        return job

    return Entry(prepare)


def growth():
    """Each job against a tenth of it. The target allows the growth in operations."""

    def curve(n, p):
        entry = arrays.on(partial(arrays.gaussian, n, p, m=200), arrays.curve, range(1, p + 1))
        return replace(entry, seconds=n * p / 2e6)  # as many runs of each size

    def trials(count):
        return Entry(
            lambda: lambda: sweep(solver=Exact(), width=range(4, 401, 4), trials=count).empty
        )

    for name, large, small in (
        ("10× the samples: 50,000 × 300", curve(50_000, 300), curve(5000, 300)),
        ("10× the widths past n = 300: 29,700", curve(300, 30_000), curve(300, 3270)),
        ("10× the trials: 1,000", trials(1000), trials(100)),
        ("10× the table: 100,000 × 100, from CSV", table(100_000), table(10_000)),
    ):
        yield Race(name, large, {"a tenth of it": small}, 1 / 10, None, against_itself=True)


def ranks():
    """Memory is that of the largest process. One of width 4 shows what the libraries take."""
    line = (
        "model=rff data=gaussian data.dim=10 data.n=2000 data.n_test=10 solver=cocoa "
        "solver.rounds=1 partitions=4"
    )
    one = {"one rank": command(f"{line} width=32000")}
    for ranks, width in ((2, 32_000), (4, 32_000), (2, 4)):
        entry = command(f"{line} width={width} solver.processes={ranks}")
        yield Race(f"{ranks} ranks, width {width:,}", entry, one, 0, None, against_itself=True)


def published():
    """Minutes each, so only on request."""
    widest = command("model=rff data=mnist data.n=10000 solver=exact width=60000")
    whole = command("experiment=published/belkin_rff")
    yield Race(
        "belkin_rff at full size",
        whole,
        {"its widest fit": widest},
        1 / 3,
        None,
        against_itself=True,
    )
