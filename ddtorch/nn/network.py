"""The modules that train a network: the two-layer net, or any `nn.Module`."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from ddtorch.draws import Draws
from ddtorch.errors import InputError
from ddtorch.features import two_layer
from ddtorch.features.two_layer import Frame, Weights
from ddtorch.nn.base import Net, Options, training_arguments
from ddtorch.nn.losses import LossArgument
from ddtorch.nn.scoring import Metrics
from ddtorch.nn.shapes import flat_rows
from ddtorch.nn.state import keep_arguments
from ddtorch.nn.training_data import TrainingData
from ddtorch.optim import step_sizes
from ddtorch.optim.plan import Interval, Named, Plan, Schedule, step_divisor
from ddtorch.settings import require


class Network(Net):
    """Trains any `nn.Module` that maps (rows, …) inputs to (rows, outputs).

    With no `optimizer`, it is SGD with a momentum of 0.95. One that you name is as torch makes it.
    With no `lr`, SGD's step suits the scale of the data, and is cut if the network's curvature at
    the start makes it unstable. A checkpoint holds the weights but not the code, so write
    `Network.load_from_checkpoint(path, network=…)`. Beside the arguments of `Net`:

    Args:
        output_scale: α. The module predicts α(f − f₀), where f₀ is the network at its initial
            weights, and the optimiser gets `lr` divided by α² for SGD, or by α for Adam and its
            kin. A large α makes training lazy.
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
        loss: LossArgument = "squared",
        ridge: float = 0.0,
        optimizer: Named | None = None,
        lr: float | None = None,
        optimizer_options: Options | None = None,
        schedule: Named | None = None,
        schedule_options: Options | None = None,
        schedule_interval: Interval | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        if optimizer is None:
            optimizer = "SGD"
            optimizer_options = {
                "momentum": step_sizes.NETWORK_MOMENTUM,
                **(optimizer_options or {}),
            }
        super().__init__(**training_arguments(locals()))
        require(isinstance(network, nn.Module), f"Network takes an nn.Module, not {network!r:.60}.")
        self.network, self.output_scale, self.normalise = network, output_scale, normalise
        self.start = copy.deepcopy(network).requires_grad_(False).eval() if output_scale else None
        for name, value in {"centre": 0.0, "shift": 0.0, "spread": 1.0}.items():
            self.register_buffer(name, torch.tensor(value))
        keep_arguments(self, output_scale=output_scale, normalise=normalise)

    def network_inputs(self, x: Tensor) -> Tensor:
        if self.normalise:
            x = flat_rows(x, self.centre.numel()) if self.centre.ndim else x.flatten(1)
            x = x - self.centre
        # Bytes are pixels. Wider integers are left as they are, since they may be tokens.
        is_amount = x.is_floating_point() or x.dtype in (torch.uint8, torch.bool)
        return x.to(next(self.network.parameters()).dtype) if is_amount else x

    def forward(self, x: Tensor) -> Tensor:
        x = self.network_inputs(x)
        outputs: Tensor = self.network(x)
        if self.start is not None and self.output_scale:
            outputs = self.output_scale * (outputs - self.start(x))
        outputs = outputs[:, None] if outputs.ndim == 1 else outputs
        if outputs.ndim != 2:
            raise InputError(f"The network gives {tuple(outputs.shape)}, not (rows, outputs).")
        return outputs * self.spread + self.shift if self.normalise else outputs

    def summed_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        total = super().summed_loss(outputs, y)
        return total / self.spread.squeeze() ** 2 if self.normalise else total

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.start is not None:
            self.start.eval()
        return self

    @property
    def needs_calibration(self) -> bool:
        return self.normalise

    def calibrate(self, data: TrainingData) -> None:
        total, labels = torch.zeros((), dtype=self.centre.dtype, device=self.device), []
        for x, y in data:
            total = total + x.reshape(len(x), -1).sum(0) / self.samples
            labels.append(y)
        y, outputs = torch.cat(labels), self.first_outputs(x[:1]).shape[1]
        # Only values that the outputs estimate are standardised.
        as_they_are = not self.loss.estimates_values(y, outputs)
        targets = y.new_zeros(1, outputs) if as_they_are else y.reshape(-1, outputs)
        centre = data.reduced(total).to(self.centre.dtype)[None, None]
        frame = Frame.around(centre, targets[None].to(centre), as_they_are).first_trial()
        self.set_frame(
            frame | {key: data.reduced(frame[key], "mean") for key in ("shift", "spread")}
        )

    def first_outputs(self, x: Tensor) -> Tensor:
        """The outputs before training, found without moving batch normalisation's statistics."""
        with self.evaluating():
            outputs: Tensor = self(x)
        return outputs

    def set_frame(self, frame: Weights) -> None:
        """Use this `centre`, `shift` and `spread`, and take none from the training data."""
        for name in ("centre", "shift", "spread"):
            setattr(self, name, frame[name].to(self.device).clone())
        self.calibrated.fill_(1)

    def gains(self, x: Tensor, input_power: float) -> tuple[float, float]:
        """How strongly the outputs on these rows react to the weights."""
        return step_sizes.measured_gains(self.network, self.network_inputs(x))

    @property
    def saturates(self) -> bool:
        """Whether its units are known to be bounded, so that a far row cannot unsettle it."""
        return False

    def statistics(self, data: TrainingData) -> step_sizes.Statistics:
        inputs = (self.network_inputs(x) for x, _ in data)
        lengths = torch.cat(
            [x.reshape(len(x), -1).double().square().sum(1) * x.is_floating_point() for x in inputs]
        )
        power = float(data.reduced(lengths.sum())) / self.samples
        x, y = data.first_rows(step_sizes.PROBED_ROWS)
        outputs = self.first_outputs(x)
        curvature = self.loss.curvature(outputs, y, at_first=True)
        whole, single = (float(data.reduced(gain, "max")) for gain in self.gains(x, power))
        if not self.saturates:
            single *= step_sizes.outlier_factor(power, float(data.reduced(lengths.max(), "max")))
        is_raw = not self.normalise and self.loss.estimates_values(y, outputs.shape[1])
        size = float(y.double().square().mean().sqrt()) if is_raw else 1.0
        return step_sizes.network_statistics(
            self.samples,
            (whole, single),
            loss_curvature=float(data.reduced(curvature, "max")),
            ridge=self.ridge,
            usual_step=step_sizes.usual_network_step(power),
            target_size=float(data.reduced(size, "max")),
        )

    def make_optimizer(self, plan: Plan) -> tuple[torch.optim.Optimizer, Schedule | None]:
        if self.hparams["lr"] == self.asked.lr or not (self.output_scale and plan.lr):
            return plan.make(self.trained_parameters(), self.output_scale)
        # A Tuner has found the optimiser's own step. Keep it as the `lr` that would give that.
        optimizer, schedule = plan.make(self.trained_parameters())
        self.hparams["lr"] = plan.lr * step_divisor(optimizer, self.output_scale)
        self.asked = replace(self.asked, lr=self.hparams["lr"])
        return optimizer, schedule


class TwoLayerNet(Network):
    """v φ(Wz + b) + c with `width` hidden units, Glorot-uniform weights and zero biases.

    `activation` is "tanh" or "relu". The initial weights are those of a sweep's first trial at
    this `seed`. It normalises by default. `Network` and `Net` explain the other arguments.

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
        *,
        output_scale: float | None = None,
        normalise: bool = True,
        loss: LossArgument = "squared",
        ridge: float = 0.0,
        optimizer: Named | None = None,
        lr: float | None = None,
        optimizer_options: Options | None = None,
        schedule: Named | None = None,
        schedule_options: Options | None = None,
        schedule_interval: Interval | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        require(activation in ("tanh", "relu"), f"activation={activation} must be tanh or relu.")
        require(min(inputs, outputs, width) >= 1, "inputs, outputs and width must be at least 1.")
        network = two_layer.two_layer(inputs, width, outputs, activation)
        weights = two_layer.initial_weights(Draws(seed, (0,)), inputs, width, outputs)
        network.load_state_dict(two_layer.first_trial(weights))
        super().__init__(
            network, output_scale=output_scale, normalise=normalise, **training_arguments(locals())
        )
        self.inputs = inputs
        keep_arguments(
            self, inputs=inputs, outputs=outputs, width=width, activation=activation, seed=seed
        )

    def network_inputs(self, x: Tensor) -> Tensor:
        x = flat_rows(x, self.inputs)
        return super().network_inputs(x if x.is_floating_point() else x.to(self.centre.dtype))

    def gains(self, x: Tensor, input_power: float) -> tuple[float, float]:
        return step_sizes.two_layer_gains(input_power)

    @property
    def saturates(self) -> bool:
        return bool(self.hparams["activation"] == "tanh")
