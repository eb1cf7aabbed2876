"""python -m benchmarks.table_errors [FILE …]: held-out errors of `experiment=table` and its peers.

Each file in $DDTORCH_DATA/tables is split ten times. It prints the table of docs/your-data.md.
"""

import sys
from itertools import chain

import numpy as np
import torch
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.tables import PENALTIES, folder, fourier_ridge
from ddtorch.data import Table
from ddtorch.draws import Draws
from ddtorch.models import RFF
from ddtorch.search.models import ModelSearch, with_rivals

SPLITS = 10
FILES = {
    "Auto.data": {"target": "mpg", "drop": "name"},
    "Carseats.csv": {"target": "Sales"},
    "College.csv": {"target": "Apps"},
    "Concrete_Data.xls": {"target": -1},
    "abalone.csv": {"target": -1},
    "california.csv": {"target": "median_house_value"},
    "octane.xlsx": {"target": "Octane number", "drop": "Sample name"},
    "peach.csv": {"target": "Brix"},
    "prostate.data": {"target": "lpsa"},
    "diabetes.arff": {},
    "heart_scale": {},
    "penguins.csv": {"target": "species"},
}
HEADER = ("file", "rows", "chosen", "error", "peer", "peer's error", "against it", "target")


def errors(data, seed, peers):
    """The chosen model's name, and its held-out error before each peer's."""
    problem = data.sample(Draws(seed, (0,)))
    found = ModelSearch.run(problem, with_rivals([RFF()]))
    best, (x_test, y_test) = found.choice.best, (part[0] for part in problem.test)
    ours = found.model(best).predict(found.state(best), x_test)
    x, y = problem.inputs.whole()[0].numpy(), problem.targets[0]
    if data.has_classes:
        y, y_test, ours = y.argmax(1), y_test.argmax(1), ours.argmax(1)
    theirs = [peer(seed).fit(x, y.numpy()).predict(x_test.numpy()) for peer in peers.values()]
    misses = [torch.as_tensor(each).reshape(y_test.shape) - y_test for each in (ours, *theirs)]
    losses = [miss != 0 if data.has_classes else miss.square() for miss in misses]
    return best.family.name, [float(loss.double().mean()) for loss in losses]


def rows(name):
    data = Table(path=folder() / name, missing="fill", **FILES[name])
    ridge = RidgeClassifierCV if data.has_classes else RidgeCV
    peers = {ridge.__name__: lambda _: make_pipeline(StandardScaler(), ridge(PENALTIES))}
    count = len(data.content.rows)
    targets = [0.5 if name.startswith("Concrete") else 1.3 if count < 100 else 1.1]
    if name == "california.csv":
        peers["RBFSampler + RidgeCV"] = fourier_ridge
        targets.append(1)
    names, scores = zip(*(errors(data, seed, peers) for seed in range(SPLITS)), strict=True)
    chosen = ", ".join(f"{model} {names.count(model)}" for model in sorted(set(names)))
    ours, *theirs = np.mean(scores, 0)
    for peer, error, target in zip(peers, theirs, targets, strict=True):
        if data.has_classes:
            cells = f"{ours:.1%}", f"{error:.1%}", f"{100 * (ours - error):+.1f} points", "+2"
        else:
            cells = f"{ours:.4g}", f"{error:.4g}", f"{ours / error:.2f}×", f"{target}"
        met = ours <= error + 0.02 if data.has_classes else ours <= target * error
        gap = cells[2] if met else f"**{cells[2]}**"
        yield [f"`{name}`", f"{count:,}", chosen, cells[0], peer, cells[1], gap, cells[3]]


def main():
    for cells in chain([HEADER, ["---"] * len(HEADER)], *map(rows, sys.argv[1:] or FILES)):
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
