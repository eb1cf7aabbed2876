"""Models: feature maps, networks and tree ensembles."""

from ddtorch.models.base import FeatureModel, LinearModel, Model
from ddtorch.models.bases import Legendre, Linear
from ddtorch.models.linearised import NTK, Frozen
from ddtorch.models.network import MLP
from ddtorch.models.random_features import RFF, ReLU
from ddtorch.models.trees import AdaBoost, Boosting, Forest

__all__ = [
    "MLP",
    "NTK",
    "RFF",
    "AdaBoost",
    "Boosting",
    "FeatureModel",
    "Forest",
    "Frozen",
    "Legendre",
    "Linear",
    "LinearModel",
    "Model",
    "ReLU",
]
