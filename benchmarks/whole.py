"""Whole processes, and how cost grows with the job."""

import tempfile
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

MNIST = "-m model=rff data=mnist data.n=1000"


def stock(fit, widths, parts, **options):
    """A stock Hydra multirun of `parts` times these widths, which starts once."""

    def multirun(widths, **options):
        overrides = f"+fit={fit}", f"+width={widths}", "hydra.sweep.dir={out}"
        return process("benchmarks/stock_hydra.py", "-m", *overrides, **options)

    return multirun(widths, parts=parts, start_up=multirun(1, seconds=1), **options)


def commands():
    for name, widths, keys, most in (
        ("the default solver", "range(200,4001,200)", "", 1.7),
        ("`solver=cocoa partitions=4`", "range(400,4001,400)", "solver=cocoa partitions=4", 2.5),
    ):
        line = f"{MNIST} width={widths}"
        ours = command(f"{line} {keys}", seconds=6)
        exact = {"`solver=exact`": command(f"{line} solver=exact", seconds=5)}
        yield Race(f"MNIST, `{widths}`, {name}", ours, exact, 1 / most, None, against_itself=True)
    mnist = command(f"{MNIST} solver=exact width=range(20,4001,20)")
    fits = {"stock Hydra": stock("true", "range(260,4001,500)", parts=25)}
    yield Race("MNIST, `range(20,4001,20)`, `solver=exact`", mnist, fits, 30, None)
    empty = {"stock Hydra, empty jobs": stock("false", "range(41)", parts=999 / 40, threaded=False)}
    tiny = "-m solver=exact data.n=5 data.dim=1000"
    for name, keys in (("work", "width=range(1,1001)"), ("none", "data.dim=5 seed=range(1000)")):
        ours = imported(f"{tiny} {keys}")
        yield Race(f"1,000 tiny points that share {name}, after imports", ours, empty, 30, None)
    bare = {"`import torch`": process("-c", "import torch", seconds=3, threaded=False)}
    yield Race("`--help`", process("train.py", "--help"), bare, 2, None)
    yield Race("a refused setting", command("width=-1", status=2), bare, 2, None)
    smallest = command("solver=exact", seconds=5)
    yield Race("a tiny exact run, with its figure", smallest, bare, 1 / 2.5, None)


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
        return arrays.on(partial(arrays.gaussian, n, p, m=200), arrays.curve, range(1, p + 1))

    def trials(count):
        return Entry(
            lambda: lambda: sweep(solver=Exact(), width=range(4, 401, 4), trials=count).empty
        )

    for name, large, small in (
        ("10× the samples: 100,000 × 800", curve(100_000, 800), curve(10_000, 800)),
        ("10× the widths past n = 300: 29,700", curve(300, 30_000), curve(300, 3270)),
        ("10× the trials: 1,000", trials(1000), trials(100)),
        ("10× the table: 100,000 × 100, from CSV", table(100_000), table(10_000)),
    ):
        yield Race(name, large, {"a tenth of it": small}, 1 / 10, None, against_itself=True)
    line = "model=rff data=gaussian data.dim=10 data.n=2000 data.n_test=10 width=16000"
    line += " solver=cocoa solver.rounds=1 partitions=4"
    one, two = command(line), command(f"{line} solver.processes=2")
    name = "a CoCoA round on 2,000 × 16,000 in two processes; MB is the larger one's"
    yield Race(name, two, {"one process": one}, 0, None, against_itself=True)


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
