"""python -m benchmarks.theory_errors [FIRST_SEED]: how often attached theory is far from the truth.

It draws random small sweeps, with `pool` on real data and with none on Gaussian inputs, until each
half has enough points with theory away from the peak. It prints the figures of docs/theory.md.
MNIST and the tables are read from $DDTORCH_DATA.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.table_errors import FILES
from benchmarks.tables import folder
from ddtorch import sweep
from ddtorch.data import MNIST, Digits, Gaussian, Table
from ddtorch.models import RFF, Frozen, Kernel, Linear, ReLU
from ddtorch.solvers import Exact

FIRST_SEED = 1000  # the rule's constants were chosen on seeds below this
POINTS = 300  # with theory, in each half
TRIALS = 24
FAR = 1.3
NEAR_PEAK = 0.6  # a point is near it if width/n lies between this and its inverse
TABLES = (
    "Carseats.csv",
    "College.csv",
    "Concrete_Data.xls",
    "abalone.csv",
    "california.csv",
    "diabetes.arff",
)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def any_model(rng):
    return pick(
        rng,
        RFF(),
        RFF(),
        ReLU(),
        ReLU(bias=True),
        ReLU(activation="tanh"),
        Frozen(activation=pick(rng, "relu", "tanh")),
        Kernel(kernel=pick(rng, "gaussian", "laplace", "relu", "ntk")),
        Linear(),
    )


def on_real_data(rng, n):
    name = pick(rng, *TABLES)
    table = Table(path=folder() / name, missing="fill", n=n, **FILES[name])
    data = pick(rng, MNIST(n=n, n_test=300), Digits(n=n), table, table)
    pool = min(pick(rng, 400, 600), data.pool_rows)
    return {
        "model": any_model(rng),
        "data": data,
        "pool": pool,
        "intercept": pick(rng, False, True),
    }


def on_a_known_law(rng, n):
    model, dim = any_model(rng), pick(rng, 3, 5, 8, 12, 20, 40, 80)
    law = {"n": n, "noise_var": pick(rng, 0, 0.1, 1), "n_test": 400}
    if type(model) is Linear:
        activation = pick(rng, "relu", "tanh", "abs")
        law |= {"covariance": "nonlinear", "latent": dim, "activation": activation}
        dim = 6 * n
    elif type(model) is RFF:
        model = RFF(bandwidth=pick(rng, 0.5, 1, 3) * dim**0.5)
    return {"model": model, "data": Gaussian(dim=dim, **law)}


def points(settings_of, seed):
    """One sweep's points away from the peak, with the means that its figure would draw."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(30, 121))
    settings = settings_of(rng, n)
    model, data = settings["model"], settings["data"]
    shares = np.r_[rng.uniform(0.05, NEAR_PEAK, 2), 1 / rng.uniform(0.17, NEAR_PEAK, 2)]
    most = model.widest(data) or 6 * n
    if "pool" in settings and not getattr(model, "has_kernel", False):
        most = min(most, settings["pool"] // 2 - 1)
    widths = np.unique(np.ceil(n * shares).clip(1, most).astype(int))
    widths = widths[np.abs(np.log(widths / n)) >= -np.log(NEAR_PEAK)].tolist()
    ridges = [0, pick(rng, 1e-4, 1e-3, 1e-2), pick(rng, 0.1, 1, 10)]
    rows = sweep(**settings, solver=Exact(), width=widths, ridge=ridges, trials=TRIALS, seed=seed)
    scores = rows.reindex(columns=["width", "ridge", "theory_mse", "test_mse"])
    name = Path(data.path).name if isinstance(data, Table) else data.label()
    return scores.groupby(rows.point).mean().assign(seed=seed, model=model.label(), data=name, n=n)


def half(settings_of, first_seed):
    tables = []
    while sum(table.theory_mse.count() for table in tables) < POINTS:
        tables.append(points(settings_of, first_seed + len(tables)))
    return pd.concat(tables)


def main():
    warnings.filterwarnings("ignore", "Read ")  # each sweep's account of its table
    first_seed = int(sys.argv[1]) if sys.argv[1:] else FIRST_SEED
    for settings_of in (on_real_data, on_a_known_law):
        table = half(settings_of, first_seed)
        drawn = table.dropna(subset="theory_mse")
        far = drawn[np.abs(np.log(drawn.theory_mse / drawn.test_mse)) > np.log(FAR)]
        print(
            f"{settings_of.__name__}: {len(table)} points in {table.seed.nunique()} sweeps, "
            f"{len(drawn)} with theory, {len(far)} of them off by a factor above {FAR}",
            flush=True,
        )
        if len(far):
            print(far.to_string(index=False))


if __name__ == "__main__":
    main()
