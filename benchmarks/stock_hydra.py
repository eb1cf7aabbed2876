"""A stock Hydra application around RBFSampler and Ridge, or around nothing with fit=false."""

import csv
import gzip
import os
import sys
import tempfile
from contextlib import redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path

import hydra
import numpy as np


def _read(name, offset):
    path = Path(os.environ["DDTORCH_DATA"]) / "mnist" / f"{name}.gz"
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=offset)


@cache  # once for the whole multirun, which favours this peer
def _mnist(split, rows):
    images = _read(f"{split}-images-idx3-ubyte", 16).reshape(-1, 784)[:rows] / 255
    return images, _read(f"{split}-labels-idx1-ubyte", 8)[:rows]


@hydra.main(version_base="1.3")
def main(config):
    if not config.fit:
        return
    from sklearn.kernel_approximation import RBFSampler
    from sklearn.linear_model import Ridge

    (x, y), (x_test, y_test) = _mnist("train", 1000), _mnist("t10k", 10_000)
    features = RBFSampler(gamma=1 / 50, n_components=config.width, random_state=0).fit(x)
    model = Ridge(0, fit_intercept=False).fit(features.transform(x), np.eye(10)[y])
    print((model.predict(features.transform(x_test)).argmax(1) != y_test).mean())


def with_files(jobs):
    """Empty jobs, and then the least that a user would save: a CSV, events and two panels."""
    from matplotlib.figure import Figure
    from torch.utils.tensorboard import SummaryWriter

    widths = range(1, jobs + 1)
    with tempfile.TemporaryDirectory() as out, redirect_stdout(StringIO()):
        sys.argv[1:] = ["+fit=false", f"+width={','.join(map(str, widths))}"]
        sys.argv += [f"hydra.sweep.dir={out}", "-m"] if jobs > 1 else [f"hydra.run.dir={out}"]
        main()
        with Path(out, "results.csv").open("w") as file, SummaryWriter(out) as events:
            csv.writer(file).writerows(enumerate(widths))
            for width in widths:
                events.add_scalar("test_mse", width, width)
        figure = Figure(figsize=(9.75, 4.2))
        for axes in figure.subplots(1, 2):
            axes.semilogy(widths, widths, "o-", label="test")
            axes.set(xlabel="width", ylabel="mean squared error")
            axes.legend()
        figure.savefig(Path(out, "curve.png"), dpi=150)


if __name__ == "__main__":
    main()
