"""The models as Lightning modules, for your own Trainer, DataLoader, callbacks and logger.

They define what a sweep computes. The engines are faster ways to the same numbers.
"""

from typing import TYPE_CHECKING

from ddtorch.lazy import on_first_use

_HOMES = {
    "Ensemble": "ensemble",
    "FeatureNet": "linear",
    "KernelNet": "kernel",
    "LinearNet": "linear",
    "Net": "base",
    "Network": "network",
    "RandomFeatureNet": "random_features",
    "TwoLayerNet": "network",
}
__all__ = [
    "Ensemble",
    "FeatureNet",
    "KernelNet",
    "LinearNet",
    "Net",
    "Network",
    "RandomFeatureNet",
    "TwoLayerNet",
]

if TYPE_CHECKING:
    from ddtorch.nn.base import Net
    from ddtorch.nn.ensemble import Ensemble
    from ddtorch.nn.kernel import KernelNet
    from ddtorch.nn.linear import FeatureNet, LinearNet
    from ddtorch.nn.network import Network, TwoLayerNet
    from ddtorch.nn.random_features import RandomFeatureNet
else:
    __getattr__ = on_first_use(__name__, _HOMES)  # Lightning takes seconds to import
