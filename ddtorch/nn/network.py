"""The modules that train a network: the two-layer net, or any `nn.Module`."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from ddtorch.draws import Draws
from ddtorch.errors import InputError
from ddtorch.features import two_layer
from ddtorch.features.two_layer import Frame, Weights
from ddtorch.nn.base import Net
from ddtorch.nn.shapes import as_targets, flat_rows, holds_classes
from ddtorch.optim.choice import OptimizerChoice
from ddtorch.optim.step_sizes import NETWORK_MOMENTUM, network_step
from ddtorch.settings import require


class Network(Net):
    """Trains any `nn.Module` that maps (rows, …) inputs to (rows, outputs).

    SGD has a momentum of 0.95 unless `optimizer_options` gives another. A checkpoint holds the
    weights but not the code, so write `Network.load_from_checkpoint(path, network=…)`. Beside the
    arguments of `Net`:

    Args:
        output_scale: α. The module predicts α(f − f₀), where f₀ is the network at its initial
            weights, and its step shrinks to match. A large α makes training lazy.
        normalise: flatten and centre the inputs, and standardise regression targets, on the
            training rows. Predictions and scores stay in the targets' own units.

    >>> layers = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10))
    >>> net = Network(layers, loss="cross_entropy", optimizer="Adam")
    >>> net(torch.zeros(5, 1, 8, 8)).shape
    torch.Size([5, 10])
    """

    centre: Tensor
    shift: Tensor
    spread: Tensor

    def __init__(
        self,
        network: nn.Module,
        *,
        output_scale: float | None = None,
        normalise: bool = False,
        **training: Any,
    ) -> None:
        super().__init__(**training)
        require(isinstance(network, nn.Module), f"Network takes an nn.Module, not {network!r:.60}.")
        self.network, self.output_scale, self.normalise = network, output_scale, normalise
        self.start = copy.deepcopy(network).requires_grad_(False).eval() if output_scale else None
        for name, value in {"centre": 0.0, "shift": 0.0, "spread": 1.0}.items():
            self.register_buffer(name, torch.tensor(value))
        if self.choice.is_sgd:
            options = {"momentum": NETWORK_MOMENTUM, **(self.choice.optimizer_options or {})}
            self.choice = replace(self.choice, optimizer_options=options)
        self.keep_arguments(output_scale=output_scale, normalise=normalise)

    def network_inputs(self, x: Tensor) -> Tensor:
        if self.normalise:
            x = flat_rows(x, self.centre.numel()) if self.centre.ndim else x.flatten(1)
            x = x - self.centre
        # Integers are left as they are, since they may be tokens.
        return x.to(next(self.network.parameters()).dtype) if x.is_floating_point() else x

    def forward(self, x: Tensor) -> Tensor:
        x = self.network_inputs(x)
        outputs: Tensor = self.network(x)
        if self.start is not None and self.output_scale:
            outputs = self.output_scale * (outputs - self.start(x))
        outputs = outputs[:, None] if outputs.ndim == 1 else outputs
        if outputs.ndim != 2:
            raise InputError(f"The network gives {tuple(outputs.shape)}, not (rows, outputs).")
        return outputs * self.spread + self.shift if self.normalise else outputs

    def summed_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        total = super().summed_loss(outputs, targets)
        return total / self.spread.squeeze() ** 2 if self.normalise else total

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.start is not None:
            self.start.eval()
        return self

    @property
    def needs_calibration(self) -> bool:
        return self.normalise

    def calibrate(self, batches: Iterable[Any]) -> None:
        total, labels = torch.zeros((), dtype=self.centre.dtype, device=self.device), []
        for x, y in self.on_device(batches):
            total = total + x.reshape(len(x), -1).sum(0) / self.samples
            labels.append(y)
        y, was_training = torch.cat(labels), self.training
        outputs = self.eval()(x[:1]).shape[1]
        self.train(was_training)
        classes = self.loss.needs_classes or holds_classes(y, outputs)
        targets = as_targets(y, outputs).to(self.centre.dtype)[None]
        frame = Frame.around(self.summed(total).to(targets)[None, None], targets, classes)
        centre, *others = frame.first_trial().values()
        shift, spread = (self.summed(own) / self.processes for own in others)
        self.set_frame({"centre": centre, "shift": shift, "spread": spread})

    def set_frame(self, frame: Weights) -> None:
        """Use this `centre`, `shift` and `spread`, and take none from the training data."""
        for name in ("centre", "shift", "spread"):
            setattr(self, name, frame[name].to(self.device).clone())
        self.calibrated.fill_(True)

    def with_step(self, batches: Iterable[Any]) -> OptimizerChoice:
        rows = (self.network_inputs(x) for x, _ in self.on_device(batches))
        powers = [x.square().sum() if x.is_floating_point() else x.new_zeros(()) for x in rows]
        power = float(self.summed(torch.stack(powers).sum())) / self.samples
        return replace(self.choice, lr=network_step(power))

    def optimizer_from(
        self, choice: OptimizerChoice
    ) -> tuple[torch.optim.Optimizer, LRScheduler | None]:
        return choice.make(self.trained_parameters(), self.output_scale)


class TwoLayerNet(Network):
    """v φ(Wz + b) + c with `width` hidden units, Glorot-uniform weights and zero biases.

    `activation` is "tanh" or "relu". The initial weights are those of a sweep's first trial at
    this `seed`. It takes the arguments of `Network`, and normalises by default.

    >>> net = TwoLayerNet(inputs=64, outputs=10, width=32, activation="relu")
    >>> sum(weights.numel() for weights in net.parameters())
    2410
    """

    def __init__(
        self,
        inputs: int,
        outputs: int = 1,
        width: int = 100,
        activation: str = two_layer.DEFAULT_ACTIVATION,
        seed: int = 0,
        **options: Any,
    ) -> None:
        require(activation in ("tanh", "relu"), f"activation={activation} must be tanh or relu.")
        require(min(inputs, outputs, width) >= 1, "inputs, outputs and width must be at least 1.")
        network = two_layer.two_layer(inputs, width, outputs, activation)
        weights = two_layer.initial_weights(Draws(seed, (0,)), inputs, width, outputs)
        network.load_state_dict(two_layer.first_trial(weights))
        super().__init__(network, **{"normalise": True, **options})
        self.inputs = inputs
        if self.normalise:  # the shapes are known, so `load_state_dict` finds them
            self.centre, self.shift = torch.zeros(1, inputs), torch.zeros(1, outputs)
            self.spread = torch.ones(1, 1)
        self.keep_arguments(
            inputs=inputs, outputs=outputs, width=width, activation=activation, seed=seed
        )

    def network_inputs(self, x: Tensor) -> Tensor:
        x = flat_rows(x, self.inputs)
        return super().network_inputs(x if x.is_floating_point() else x.to(self.centre.dtype))
