"""Image classification. With several tasks, task t tells class 2t from class 2t + 1."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar

import numpy as np

from ddtorch.data import idx
from ddtorch.data.base import Data, Problem
from ddtorch.draws import Draws
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.settings import require, setting

Sample = tuple[np.ndarray, np.ndarray]  # pixels (T or 1, rows, d) and labels (T or 1, rows)


@dataclass(frozen=True, kw_only=True)
class Images(Data):
    brightest: ClassVar[int]

    pairs: bool = setting(False, "two classes to a task; implied by tasks > 1")

    @property
    def outputs(self) -> int:
        return 2 if self.pairs else 10

    @property
    def has_classes(self) -> bool:
        return True

    def specialised(self, width: int, tasks: int) -> Data:
        return replace(self, pairs=True) if tasks > 1 else self

    def check(self, tasks: int) -> None:
        super().check(tasks)
        require(tasks <= 5, f"tasks={tasks} is too many: ten classes make five pairs.")
        n = max(self.samples(task) for task in range(tasks))
        require(
            n <= self.pool_rows,
            f"data.n={n} is more than the {self.pool_rows:,} training samples that "
            f"{self.label()} has{' for each pair of classes' if self.pairs else ''}, "
            f"beside {self.test_rows:,} for testing.",
        )

    def candidates(self, labels: np.ndarray, task: int) -> np.ndarray:
        return np.flatnonzero(labels // 2 == task) if self.pairs else np.arange(len(labels))

    def split(self, draws: Draws) -> tuple[Sample, Sample]:
        raise NotImplementedError

    def sample(self, draws: Draws) -> Problem:
        def converted(pixels: np.ndarray, labels: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
            one_hot = np.eye(self.outputs)[labels % self.outputs]
            return draws.tensor(pixels / self.brightest), draws.tensor(one_hot)

        train, test = self.split(draws)
        inputs, targets = converted(*train)
        encoding = {"divisor": self.brightest, "classes": list(range(self.outputs))}
        labels = self.relabel(draws, targets)
        return Problem(
            self, draws, Columns.of(inputs), labels, lambda: converted(*test), None, encoding
        )


@cache
def _digits() -> Sample:
    # Read directly: importing scikit-learn takes longer than most runs.
    package = find_spec("sklearn")
    assert package and package.origin
    table = np.loadtxt(Path(package.origin).parent / "datasets/data/digits.csv.gz", delimiter=",")
    return table[:, :-1], table[:, -1].astype(int)


@dataclass(frozen=True, kw_only=True)
class Digits(Images):
    """The 1,797 8 × 8 digits of Alpaydin and Kaynak that ship with scikit-learn."""

    brightest: ClassVar[int] = 16

    n: int | tuple[int, ...] = setting(500, "training samples", least=1)
    n_test: int = setting(500, "test samples, a fifth of them per pair", least=5, most=1770)

    @property
    def inputs(self) -> int:
        return 64

    @property
    def test_rows(self) -> int:
        return self.n_test // 5 if self.pairs else self.n_test

    @property
    def pool_rows(self) -> int:
        return (354 if self.pairs else 1797) - self.test_rows

    def split(self, draws: Draws) -> tuple[Sample, Sample]:
        pixels, labels = _digits()
        rows = self.candidates(labels, draws.task)
        order = np.stack([rng.permutation(rows) for rng in draws.generators("train")])
        train, test = order[:, : self.samples(draws.task)], order[:, -self.test_rows :]
        return (pixels[train], labels[train]), (pixels[test], labels[test])


@dataclass(frozen=True, kw_only=True)
class MNIST(Images):
    """The handwritten digits of LeCun, Cortes and Burges."""

    brightest: ClassVar[int] = 255
    source: ClassVar[idx.Source] = idx.Source(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
    )
    folder_name: ClassVar[str] = "mnist"

    n: int | tuple[int, ...] = setting(1000, "training samples", least=1)
    n_test: int = setting(10_000, "test samples", least=1, most=10_000)
    root: str | None = setting(
        None,
        "holds mnist/ and fashion_mnist/: $DDTORCH_DATA, else the user's cache",
        identity=False,
    )

    @property
    def inputs(self) -> int:
        return 784

    @property
    def test_rows(self) -> int:
        return self.n_test

    @property
    def pool_rows(self) -> int:
        return 11_263 if self.pairs else 60_000  # the fours and fives are the fewest

    def _arrays(self) -> tuple[np.ndarray, ...]:
        root = self.root or os.environ.get("DDTORCH_DATA")
        if not root:
            import pooch

            root = str(pooch.os_cache("ddtorch"))
        return idx.load(self.source, Path(root).expanduser() / self.folder_name)

    def prepare(self) -> None:
        self._arrays()

    def split(self, draws: Draws) -> tuple[Sample, Sample]:
        pixels, labels, test_pixels, test_labels = self._arrays()
        rows, n = self.candidates(labels, draws.task), self.samples(draws.task)
        train = np.stack([rng.permutation(rows)[:n] for rng in draws.generators("train")])
        test = self.candidates(test_labels, draws.task)[None, : self.n_test]
        return (pixels[train], labels[train]), (test_pixels[test], test_labels[test])


@dataclass(frozen=True, kw_only=True)
class FashionMNIST(MNIST):
    """The clothing images of Xiao, Rasul and Vollgraf."""

    name: ClassVar[str] = "fashion_mnist"
    folder_name: ClassVar[str] = "fashion_mnist"
    source: ClassVar[idx.Source] = idx.Source(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        (
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
    )
