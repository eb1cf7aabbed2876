"""The convolutional networks of deep double descent."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from ddtorch.data import Data, Problem
from ddtorch.data.batches import Held
from ddtorch.features.two_layer import Frame, Weights
from ddtorch.lazy import torch
from ddtorch.models.base import DescentDefaults, Setup, State
from ddtorch.models.network import NetworkModel, network_seed, same_draws_everywhere
from ddtorch.scores.losses import LossName
from ddtorch.settings import require, setting

if TYPE_CHECKING:
    from ddtorch.nn import Network

_STEP = 0.01  # of SGD; batch normalisation makes it independent of the inputs' scale


@dataclass(frozen=True, kw_only=True)
class ConvNet(NetworkModel):
    """A network on images, whose first layer has `width` channels."""

    descent: ClassVar[DescentDefaults] = DescentDefaults(200, 200, 128, 0.9)
    lacks: ClassVar[tuple[str, ...]] = (*NetworkModel.lacks, "fake_features")
    family: ClassVar[str]  # its class in `ddtorch.nn.convolutional`
    one_pixel_side: ClassVar[int]  # images up to this size are one pixel in its last layers
    kept_images: ClassVar[int]  # a step's activations, in images of `width` channels

    loss: LossName = setting("cross_entropy", "training loss")
    dtype: Literal["float32", "float64", "bfloat16"] = setting(  # type: ignore[assignment]
        "float32", "precision of training; bfloat16 is mixed, with float32 weights"
    )

    def default_width(self, data: Data) -> int:
        return 16

    def params(self, setup: Setup) -> int:
        return _counted(self, setup.source.input_shape, setup.source.outputs, setup.width)

    def threshold(self, setup: Setup) -> int:
        return setup.distinct_samples * setup.source.outputs

    def check(self, setup: Setup) -> None:
        shape = setup.source.input_shape
        require(
            len(shape) in (2, 3),
            f"model={self.label()} needs images of (channels, height, width) or signals of "
            f"(channels, length), but a row of data={setup.source.label()} has the shape {shape}. "
            "Use model=mlp, or data such as mnist, cifar10 or mnist1d.",
        )
        super().check(setup)

    def normalises_batches(self, setup: Setup) -> bool:
        return True

    def smallest_batch(self, setup: Setup) -> int:
        return 2 if max(setup.source.input_shape[1:]) <= self.one_pixel_side else 1

    def activations(self, setup: Setup) -> int:
        pixels = setup.source.inputs // setup.source.input_shape[0]
        return self.kept_images * pixels * setup.width

    def usual_step(self, problem: Problem, fakes: int) -> float:
        return _STEP

    def layers(
        self, shape: tuple[int, ...], outputs: int, width: int, *, bfloat16: bool = False
    ) -> torch.nn.Module:
        from ddtorch.nn import convolutional

        family = getattr(convolutional, self.family)
        layers: torch.nn.Module = family(shape, outputs, width, bfloat16=bfloat16)
        return layers

    @property
    def _weight_dtype(self) -> torch.dtype:
        return torch.float64 if self.dtype == "float64" else torch.float32

    def held(self, problem: Problem, setup: Setup, *, test: bool) -> Held:
        return problem.as_stored(self._weight_dtype, test=test)

    @staticmethod
    def _frame(problem: Problem) -> Weights:
        """Inputs go in as they are, and only regression targets are standardised."""
        if problem.data.has_classes:
            return {}
        centre = problem.targets.new_zeros(1, 1, problem.data.inputs)
        return Frame.around(centre, problem.targets, classes=False).first_trial()

    def _around(self, layers: torch.nn.Module, frame: Weights, **training: Any) -> Network:
        from ddtorch.nn import Network

        with torch.device("cpu"):  # where the layers are
            module = Network(layers, loss=self.loss, normalise=bool(frame), **training)
        if frame:
            module.set_frame(frame)
        return module

    def module(
        self, problem: Problem, setup: Setup, smaller: Weights | None = None, **training: Any
    ) -> Network:
        sizes = problem.data.input_shape, problem.data.outputs, setup.width
        with same_draws_everywhere(network_seed(problem.draws)):
            layers = self.layers(*sizes, bfloat16=self.dtype == "bfloat16")
        return self._around(layers.to(self._weight_dtype), self._frame(problem), **training)

    def export(self, problem: Problem, setup: Setup, trained: Weights, initial: Weights) -> State:
        sizes = {"shape": list(problem.data.input_shape), "outputs": problem.data.outputs}
        return {**sizes, "width": setup.width, "frame": self._frame(problem), "trained": trained}

    def restore(self, state: State, inputs: int) -> Network:
        with same_draws_everywhere():
            layers = self.layers(tuple(state["shape"]), state["outputs"], state["width"]).double()
        layers.load_state_dict(state["trained"])
        return self._around(layers, state["frame"]).eval()


@lru_cache(maxsize=1024)
def _counted(model: ConvNet, shape: tuple[int, ...], outputs: int, width: int) -> int:
    with torch.device("meta"):  # it takes no memory there
        return sum(each.numel() for each in model.layers(shape, outputs, width).parameters())


@dataclass(frozen=True, kw_only=True)
class CNN(ConvNet):
    """The five-layer CNN of Nakkiran et al., with k, 2k, 4k and 8k channels for k = `width`.

    >>> from ddtorch import sweep
    >>> sweep(model=CNN(), width=[1, 2], data__n=20, solver__epochs=1).params.tolist()
    [507, 1760]
    """

    family: ClassVar[str] = "FiveLayerCNN"
    one_pixel_side: ClassVar[int] = 7
    kept_images: ClassVar[int] = 16


@dataclass(frozen=True, kw_only=True)
class ResNet(ConvNet):
    """The pre-activation ResNet18 of Nakkiran et al. `width=64` is the standard net.

    >>> from ddtorch import Experiment
    >>> from ddtorch.data import CIFAR10
    >>> Experiment(model=ResNet(), data=CIFAR10(), width=64).resolve().params
    11171146
    """

    family: ClassVar[str] = "ResNet18"
    one_pixel_side: ClassVar[int] = 8
    kept_images: ClassVar[int] = 22
