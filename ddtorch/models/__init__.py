"""The models of a sweep: feature maps, networks and tree ensembles.

These are settings. The Lightning modules that they stand for are in `ddtorch.nn`.
"""

from ddtorch.models.base import Model, Setup
from ddtorch.models.bases import Legendre, Linear
from ddtorch.models.convolutional import CNN, ResNet
from ddtorch.models.kernel import Kernel
from ddtorch.models.linear import FeatureModel, LinearModel
from ddtorch.models.linearised import NTK, Frozen
from ddtorch.models.mlp import MLP
from ddtorch.models.random_features import RFF, ReLU
from ddtorch.models.trees import AdaBoost, Boosting, Forest

__all__ = [
    "CNN",
    "MLP",
    "NTK",
    "RFF",
    "AdaBoost",
    "Boosting",
    "FeatureModel",
    "Forest",
    "Frozen",
    "Kernel",
    "Legendre",
    "Linear",
    "LinearModel",
    "Model",
    "ReLU",
    "ResNet",
    "Setup",
]
