"""From a real table to a saved model. The files are those in $DDTORCH_DATA/tables."""

import os
import shlex
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Entry, Race, command, process

CALIFORNIA = "data.target=median_house_value data.missing=fill"


def folder():
    return Path(os.environ["DDTORCH_DATA"]) / "tables"


def search(path):
    return command(f"experiment=table {shlex.quote(f'data.path={path}')} {CALIFORNIA}")


def enlarged(path, times):
    """The rows several times over, each time with a little noise so that none is a copy."""
    frame = pd.concat([pd.read_csv(path)] * times, ignore_index=True)
    numbers = frame.select_dtypes("number")
    noise = np.random.default_rng(0).normal(0, 0.05, numbers.shape) * numbers.std().to_numpy()
    return frame.assign(**(numbers + noise).round(4))


def races():
    path = folder() / "california.csv"
    ours, name = search(path), "california.csv to a saved model, whole process"
    peer = process("benchmarks/table_peer.py", str(path))
    yield Race(name, ours, {"one RBFSampler + RidgeCV, whole process": peer}, 1 / 4, None)

    def one_fit():
        from benchmarks import table_peer

        return lambda: table_peer.fit(path) and None

    yield Race("the same", ours, {"that fit without its imports": Entry(one_fit)}, 1 / 4, None)
    with tempfile.TemporaryDirectory() as scratch:
        enlarged(path, 10).to_csv(large := Path(scratch) / "large.csv", index=False)
        tenth = {"california.csv": ours}
        yield Race("10× its rows", search(large), tenth, 1 / 10, None, against_itself=True)
