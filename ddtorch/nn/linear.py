"""The modules that are linear in their weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ddtorch import optim
from ddtorch.data.batches import Batch, as_batch
from ddtorch.linalg.grams import eigenvalue_bound
from ddtorch.linalg.partition import block_sizes
from ddtorch.nn.base import Net, Options, training_arguments
from ddtorch.nn.losses import LossArgument
from ddtorch.nn.scoring import Metrics
from ddtorch.nn.shapes import flat_rows
from ddtorch.nn.state import keep_arguments
from ddtorch.nn.training_data import TrainingData
from ddtorch.optim.plan import Interval, Named, Plan, Schedule
from ddtorch.optim.step_sizes import PROBED_ROWS, Statistics, linear_statistics
from ddtorch.optim.whole_problem import WholeProblemOptimizer
from ddtorch.settings import require

_OWN_OPTIMIZERS = {"LeapingGD": "squared", "Newton": "cross_entropy"}  # with the loss of each


class Weights(nn.Module):
    """A matrix in a layer of its own, where pruning and torch's parametrisations look for it."""

    def __init__(self, size: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(size, outputs, dtype=torch.float64))

    def forward(self) -> Tensor:
        return self.weight


class FeatureNet(Net):
    """f(z) = features(z) · weight. Subclass it with `features`, which gives (rows, size).

    The weights are float64 and start at zero, so GD and SGD end at the ridge solution, or at the
    minimum-norm one if `ridge` is 0. With `loss="cross_entropy"` it is logistic regression, or
    softmax regression for more than two outputs.

    With no `lr`, SGD takes one over a minibatch's expected curvature. If there is a penalty, or
    there are fewer features than samples, that step decays to zero by torch's `PolynomialLR`.
    `optimizer` may also be "LeapingGD" or "Newton" from `ddtorch.optim`, which take full batches.
    Beside the arguments of `Net`:

    Args:
        size: the number of features.
        outputs: the number of targets or classes.
        partitions: a number of equal blocks of weights, or their sizes. The optimiser is then
            `ddtorch.optim.CoCoA`, with `optimizer_options`, and each full batch is one round.
        intercept: fit an unpenalised intercept. The features are centred on the training rows.

    >>> class Powers(FeatureNet):
    ...     def features(self, x):
    ...         return x ** torch.arange(5)
    >>> Powers(5)(torch.ones(3, 1)).shape
    torch.Size([3, 1])
    """

    means: Tensor
    offset: Tensor

    def __init__(
        self,
        size: int,
        outputs: int = 1,
        *,
        partitions: int | Sequence[int] | None = None,
        intercept: bool = False,
        loss: LossArgument = "squared",
        ridge: float = 0.0,
        optimizer: Named = "SGD",
        lr: float | None = None,
        optimizer_options: Options | None = None,
        schedule: Named | None = None,
        schedule_options: Options | None = None,
        schedule_interval: Interval | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        super().__init__(**training_arguments(locals()))
        require(size >= 1 and outputs >= 1, "A module needs at least one feature and one output.")
        self.outputs, self.intercept, self.blocks = outputs, intercept, None
        offset = torch.zeros(outputs, dtype=torch.float64)
        if intercept and not self.loss.is_squared:
            self.offset = nn.Parameter(offset)
        else:  # under the squared loss it is the targets' mean, and needs no training
            self.register_buffer("offset", offset)
        self.layer = Weights(size, outputs)
        self.register_buffer("means", torch.zeros(size, dtype=torch.float64))
        keep_arguments(self, outputs=outputs, partitions=partitions, intercept=intercept)
        if partitions is not None:
            require(
                self.asked.needs_step and not schedule and loss == "squared",
                "With partitions the optimiser is CoCoA, on the squared loss. Remove optimizer, "
                "lr, schedule and loss.",
            )
            self.blocks = block_sizes(np.asarray(partitions).tolist(), size)
            self.asked = replace(self.asked, optimizer=optim.CoCoA)
        for name, its_loss in _OWN_OPTIMIZERS.items():
            if optimizer in (name, getattr(optim, name)):
                require(loss == its_loss, f"{name} is for the {its_loss} loss.")
                self.asked = replace(self.asked, optimizer=getattr(optim, name))

    @property
    def weight(self) -> Tensor:
        """The (size, outputs) weights."""
        weight: Tensor = self.layer()
        return weight

    def features(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def centred_features(self, x: Tensor) -> Tensor:
        features = self.features(x.to(self.means.dtype))
        return features - self.means if self.intercept else features

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.offset, self.centred_features(x), self.weight)

    def squared_norm(self) -> Tensor:
        return self.loss.penalty_factor(self.outputs) * self.weight.square().sum()

    @torch.no_grad()
    def set_weight(self, weight: Tensor) -> None:
        self.weight.copy_(weight)

    def design(self, x: Tensor) -> Tensor:
        """The matrix A that `weight` multiplies for these inputs."""
        return self.centred_features(x)

    def problem(self, x: Tensor, y: Tensor) -> Batch:
        """A, and the targets to which A · weight is fitted."""
        targets = self.loss.targets(y, self.outputs)
        return self.design(x), targets - self.offset if self.loss.is_squared else targets

    @property
    def needs_calibration(self) -> bool:
        return self.intercept

    def calibrate(self, data: TrainingData) -> None:
        if self.intercept:
            self.means += data.reduced(sum(self.design(x).sum(0) for x, _ in data)) / self.samples
        if self.intercept and self.loss.is_squared:
            sums = (self.loss.targets(y, self.outputs).to(self.offset).sum(0) for _, y in data)
            self.offset.copy_(data.reduced(sum(sums)) / self.samples)

    def statistics(self, data: TrainingData) -> Statistics:
        x, y = data.first_rows(PROBED_ROWS)
        rows_each = len(self.design(x[:1]))  # more than one for a network's Jacobian
        eigenvalue, longest = eigenvalue_bound((self.design(x) for x, _ in data), rows_each)
        return linear_statistics(
            self.samples,
            float(data.reduced(eigenvalue)),
            float(data.reduced(longest, "max")),
            loss_curvature=float(data.reduced(self.loss.curvature(self(x), y), "max")),
            ridge=self.ridge * self.loss.penalty_factor(self.outputs),
            trains_intercept=isinstance(self.offset, nn.Parameter),
            leaves_residual=self.ridge > 0 or len(self.weight) < rows_each * self.samples,
        )

    def make_optimizer(self, plan: Plan) -> tuple[torch.optim.Optimizer, Schedule | None]:
        if plan.optimizer in (optim.CoCoA, optim.LeapingGD, optim.Newton):
            options = {"ridge": self.ridge, **plan.optimizer_options}
            plan = replace(plan, optimizer_options=options)
        if self.blocks:  # views, through which CoCoA changes `weight` itself
            return plan.make(self.weight.detach().split(self.blocks))
        return super().make_optimizer(plan)

    def setup(self, stage: str) -> None:
        require(
            self.trainer.strategy.root_device.type != "mps" or self.weight.dtype != torch.float64,
            'Apple\'s GPUs have no float64. Give the Trainer accelerator="cpu".',
        )

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        if isinstance(optimizer := self.trainer.optimizers[0], WholeProblemOptimizer):
            self.weight.grad = None  # these optimisers never read it
            with torch.no_grad():
                whole = TrainingData(self.trainer).whole(as_batch(batch))
                optimizer.set_problem(*self.problem(*whole))


class LinearNet(FeatureNet):
    """Linear regression on the inputs themselves. `FeatureNet` and `Net` explain the arguments.

    >>> from lightning import Trainer
    >>> x, y = torch.tensor([[1.0, 1.0]]), torch.tensor([2.0])
    >>> net = LinearNet(inputs=2)
    >>> quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    >>> trainer = Trainer(max_epochs=5, accelerator="cpu", enable_model_summary=False, **quiet)
    >>> trainer.fit(net, torch.utils.data.DataLoader([(x, y)], batch_size=None))
    >>> net.weight.flatten().tolist()  # the shortest of the exact fits
    [1.0, 1.0]
    """

    def __init__(
        self,
        inputs: int,
        outputs: int = 1,
        *,
        partitions: int | Sequence[int] | None = None,
        intercept: bool = False,
        loss: LossArgument = "squared",
        ridge: float = 0.0,
        optimizer: Named = "SGD",
        lr: float | None = None,
        optimizer_options: Options | None = None,
        schedule: Named | None = None,
        schedule_options: Options | None = None,
        schedule_interval: Interval | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        super().__init__(
            inputs,
            outputs,
            partitions=partitions,
            intercept=intercept,
            **training_arguments(locals()),
        )
        self.inputs = inputs
        keep_arguments(self, inputs=inputs)

    def features(self, x: Tensor) -> Tensor:
        return flat_rows(x, self.inputs)
