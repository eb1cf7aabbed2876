"""A stock Hydra application around RBFSampler and Ridge, or around nothing with fit=false."""

import gzip
import os
from pathlib import Path

import hydra
import numpy as np


def read(name, offset):
    path = Path(os.environ["DDTORCH_DATA"]) / "mnist" / f"{name}.gz"
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=offset)


_loaded = []


@hydra.main(version_base="1.3")
def main(config):
    if not config.fit:
        return
    from sklearn.kernel_approximation import RBFSampler
    from sklearn.linear_model import Ridge

    if not _loaded:  # once for the whole multirun, which favours this peer
        for split, rows in (("train", 1000), ("t10k", 10_000)):
            _loaded.append(read(f"{split}-images-idx3-ubyte", 16).reshape(-1, 784)[:rows] / 255)
            _loaded.append(read(f"{split}-labels-idx1-ubyte", 8)[:rows])
    x, y, x_test, y_test = _loaded
    features = RBFSampler(gamma=1 / 50, n_components=config.width, random_state=0).fit(x)
    model = Ridge(0, fit_intercept=False).fit(features.transform(x), np.eye(10)[y])
    print((model.predict(features.transform(x_test)).argmax(1) != y_test).mean())


if __name__ == "__main__":
    main()
