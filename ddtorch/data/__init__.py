"""Data sets. Each samples a `Problem`, with its ground truth where it has one."""

from ddtorch.data.arrays import Arrays, as_data
from ddtorch.data.base import Data, Problem
from ddtorch.data.gaussian import Gaussian
from ddtorch.data.images import CIFAR10, MNIST, Digits, FashionMNIST
from ddtorch.data.mnist1d import MNIST1D
from ddtorch.data.tables.table import Table
from ddtorch.data.wave import Wave

__all__ = [
    "CIFAR10",
    "MNIST",
    "MNIST1D",
    "Arrays",
    "Data",
    "Digits",
    "FashionMNIST",
    "Gaussian",
    "Problem",
    "Table",
    "Wave",
    "as_data",
]
