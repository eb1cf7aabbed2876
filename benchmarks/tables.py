"""From a real table to a saved model. The files are those in $DDTORCH_DATA/tables."""

import os
import shlex
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import Entry, Race, command

CALIFORNIA = "data.target=median_house_value data.missing=fill"
PENALTIES = np.logspace(-4, 4, 9)


def folder():
    return Path(os.environ["DDTORCH_DATA"]) / "tables"


def search(path):
    return command(f"experiment=table {shlex.quote(f'data.path={path}')} {CALIFORNIA}")


def fourier_ridge(seed=0):
    """What a scikit-learn user would fit: 1,000 Fourier features, and nine penalties."""
    features = RBFSampler(gamma="scale", n_components=1000, random_state=seed)
    return make_pipeline(SimpleImputer(), StandardScaler(), features, RidgeCV(PENALTIES))


def fit_peer(path):
    train = pd.get_dummies(pd.read_csv(path), dtype=float).sample(frac=0.8, random_state=0)
    target = train.pop("median_house_value")
    fourier_ridge().fit(train, target)


def enlarged(path, times):
    """The rows several times over, each time with a little noise so that none is a copy."""
    frame = pd.concat([pd.read_csv(path)] * times, ignore_index=True)
    numbers = frame.select_dtypes("number")
    noise = np.random.default_rng(0).normal(0, 0.05, numbers.shape) * numbers.std().to_numpy()
    return frame.assign(**(numbers + noise).round(4))


def races():
    path = folder() / "california.csv"
    ours = search(path)
    peer = Entry(lambda: lambda: fit_peer(path))
    name = "california.csv to a saved model, whole process"
    yield Race(name, ours, {"one RBFSampler + RidgeCV fit": peer}, 1 / 4, None)
    with tempfile.TemporaryDirectory() as scratch:
        enlarged(path, 10).to_csv(large := Path(scratch) / "large.csv", index=False)
        tenth = {"california.csv": ours}
        yield Race("10× its rows", search(large), tenth, 1 / 10, None, against_itself=True)
