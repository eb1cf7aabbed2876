"""Image classification. With several tasks, task t tells class 2t from class 2t + 1."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from ddtorch.data import cifar, idx
from ddtorch.data.augment import Augmentation
from ddtorch.data.base import Data, Problem
from ddtorch.data.batches import Held, HeldPixels
from ddtorch.data.downloads import data_folder
from ddtorch.draws import Draws
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.settings import require, setting

# Pixels (trials, rows, inputs) and labels (trials, rows). What all trials share is held once.
Sample = tuple[np.ndarray, np.ndarray]


@dataclass(kw_only=True)
class _ImageProblem(Problem):
    """Its float64 inputs are made only if a model asks for them."""

    pixels: torch.Tensor  # (trials, rows, inputs), as stored
    brightest: int
    draw_test_pixels: Callable[[], tuple[torch.Tensor, torch.Tensor]]

    def as_stored(self, dtype: torch.dtype, *, test: bool) -> Held:
        if test and self.held_out == "validation":
            return super().as_stored(dtype, test=True)
        pixels, targets = self.draw_test_pixels() if test else (self.pixels, self.targets)
        return HeldPixels(pixels[0], self.labels(targets), self.brightest, dtype)


@dataclass(frozen=True, kw_only=True)
class Images(Data):
    """Images in ten classes. A subclass gives their shape, their scale and `split`."""

    brightest: ClassVar[int]  # pixels are divided by this
    shape: ClassVar[tuple[int, ...]]  # (channels, height, width), or (channels, length)

    pairs: bool = setting(False, "two classes to a task; implied by tasks > 1")
    augment: bool | Literal["crop", "flip"] = setting(
        False, "for networks: new random crops and flips in each epoch, or one of the two"
    )

    @property
    def augmentation(self) -> Augmentation | None:
        crop, flip = self.augment != "flip", self.augment != "crop"
        return Augmentation(self.shape, crop, flip) if self.augment else None

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.shape

    @property
    def inputs(self) -> int:
        return math.prod(self.shape)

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
        """The positions of the rows that belong to a task."""
        return np.flatnonzero(labels // 2 == task) if self.pairs else np.arange(len(labels))

    def split(self, draws: Draws) -> tuple[Sample, Sample]:
        """The training samples, then the test samples."""
        raise NotImplementedError

    def rows_after(self, draws: Draws, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Only these rows are turned into floats."""
        n = self.samples(draws.task)
        more = replace(self, n=n + count).sample(draws)
        return more.pixels[:, n:].double() / self.brightest, more.targets[:, n:]

    def sample(self, draws: Draws) -> _ImageProblem:
        def placed(pixels: np.ndarray, labels: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
            return draws.tensor(pixels), draws.tensor(np.eye(self.outputs)[labels % self.outputs])

        def scaled(pixels: torch.Tensor) -> torch.Tensor:
            return pixels.to(torch.float64, copy=True).div_(self.brightest)

        def scaled_test() -> tuple[torch.Tensor, torch.Tensor]:
            pixels, targets = placed(*test)
            return scaled(pixels), targets

        train, test = self.split(draws)
        pixels, targets = placed(*train)
        return _ImageProblem(
            self,
            draws,
            Columns(lambda start, stop: scaled(pixels[..., start:stop]), pixels.shape),
            self.relabel(draws, targets),
            scaled_test,
            encoding={"divisor": self.brightest, "classes": list(range(self.outputs))},
            pixels=pixels,
            brightest=self.brightest,
            draw_test_pixels=cache(lambda: placed(*test)),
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
    """The 1,797 8 × 8 digits of Alpaydin and Kaynak that ship with scikit-learn.

    >>> Digits(n=300).input_shape
    (1, 8, 8)
    """

    brightest: ClassVar[int] = 16
    shape: ClassVar[tuple[int, ...]] = (1, 8, 8)

    n: int | tuple[int, ...] = setting(500, "training samples", least=1)
    n_test: int = setting(500, "test samples, a fifth of them per pair", least=5, most=1770)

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
class StoredImages(Images):
    """A set with fixed training and test files, read from a folder or else downloaded to it."""

    brightest: ClassVar[int] = 255
    folder_name: ClassVar[str]

    n: int | tuple[int, ...] = setting(1000, "training samples", least=1)
    n_test: int = setting(10_000, "test samples", least=1, most=10_000)
    root: str | None = setting(
        None, "holds a folder named as the set: $DDTORCH_DATA, else the cache", identity=False
    )

    @property
    def test_rows(self) -> int:
        return self.n_test

    def read(self, folder: Path) -> tuple[np.ndarray, ...]:
        """The training images (rows, inputs) and labels (rows,), then the test set's."""
        raise NotImplementedError

    def prepare(self) -> None:
        self.read(data_folder(self.root, self.folder_name))

    def split(self, draws: Draws) -> tuple[Sample, Sample]:
        folder = data_folder(self.root, self.folder_name)
        pixels, labels, test_pixels, test_labels = self.read(folder)
        rows, n = self.candidates(labels, draws.task), self.samples(draws.task)
        train = np.stack([rng.permutation(rows)[:n] for rng in draws.generators("train")])
        test = self.candidates(test_labels, draws.task)[None, : self.n_test]
        return (pixels[train], labels[train]), (test_pixels[test], test_labels[test])


@dataclass(frozen=True, kw_only=True)
class MNIST(StoredImages):
    """The handwritten digits of LeCun, Cortes and Burges.

    >>> MNIST(n=4000, label_noise=0.2).input_shape
    (1, 28, 28)
    """

    shape: ClassVar[tuple[int, ...]] = (1, 28, 28)
    folder_name: ClassVar[str] = "mnist"
    source: ClassVar[idx.Source] = idx.Source(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
    )

    @property
    def pool_rows(self) -> int:
        return 11_263 if self.pairs else 60_000  # the fours and fives are the fewest

    def read(self, folder: Path) -> tuple[np.ndarray, ...]:
        return idx.load(self.source, folder)


@dataclass(frozen=True, kw_only=True)
class FashionMNIST(MNIST):
    """The clothing images of Xiao, Rasul and Vollgraf, in MNIST's format.

    >>> FashionMNIST().inputs
    784
    """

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


@dataclass(frozen=True, kw_only=True)
class CIFAR10(StoredImages):
    """The small colour photographs of Krizhevsky, Nair and Hinton.

    >>> CIFAR10(n=50_000).input_shape
    (3, 32, 32)
    """

    shape: ClassVar[tuple[int, ...]] = (3, 32, 32)
    folder_name: ClassVar[str] = "cifar10"
    source: ClassVar[cifar.Source] = cifar.Source(
        "https://www.cs.toronto.edu/~kriz/",
        "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        (
            "cee916563c9f80d84e3cc88e17fdc0941787f1244f00a67874d45b261883ada5",
            "a591ca11fa1708a91ee40f54b3da4784ccd871ecf2137de63f51ada8b3fa57ed",
            "bbe8596564c0f86427f876058170b84dac6670ddf06d79402899d93ceea26f67",
            "014e562d6e23c72197cc727519169a60359f5eccd8945ad5a09d710285ff4e48",
            "755304fc0b379caeae8c14f0dac912fbc7d6cd469eb67a1029a08a39453a9add",
            "8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b",
        ),
    )

    @property
    def pool_rows(self) -> int:
        return 10_000 if self.pairs else 50_000

    def read(self, folder: Path) -> tuple[np.ndarray, ...]:
        return cifar.load(self.source, folder)
