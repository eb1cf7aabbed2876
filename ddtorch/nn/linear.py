"""The modules that are linear in their weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from ddtorch.data.batches import Batch, as_batch
from ddtorch.linalg.partition import block_sizes
from ddtorch.nn.base import Net
from ddtorch.nn.shapes import as_targets, flat_rows
from ddtorch.optim import CoCoA, LeapingGD
from ddtorch.optim.choice import OptimizerChoice
from ddtorch.optim.least_squares import LeastSquaresOptimizer
from ddtorch.optim.step_sizes import DECAY_POWER, classifier_step, largest_eigenvalue, linear_step
from ddtorch.scores.losses import SQUARED
from ddtorch.settings import require

_ROWS_AT_ONCE = 1024


class FeatureNet(Net):
    """f(z) = features(z) · weight. Subclass it with `features`, which gives (rows, size).

    The weights are float64 and start at zero, so GD and SGD end at the ridge solution, or at the
    minimum-norm one if `ridge` is 0. Beside the arguments of `Net`:

    Args:
        size: the number of features.
        outputs: the number of targets or classes.
        partitions: a number of equal blocks of weights, or their sizes. The optimiser is then
            `ddtorch.optim.CoCoA`, with `optimizer_options`, and each full batch is one round.
        intercept: fit an unpenalised intercept, by centring on the training rows.
        decay_epochs: scale the gradients by (1 − epoch/decay_epochs)³, so that SGD settles where
            the solution leaves a residual. With no `lr`, the module does so by itself.

    With `loss="cross_entropy"` it is logistic regression, or softmax regression for more than two
    classes. With `optimizer="LeapingGD"`, each full batch doubles the gradient steps taken.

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
        decay_epochs: int | None = None,
        **training: Any,
    ) -> None:
        super().__init__(**training)
        require(size >= 1 and outputs >= 1, "A module needs at least one feature and one output.")
        self.outputs, self.intercept, self.decay_epochs = outputs, intercept, decay_epochs
        self.is_partitioned = partitions is not None
        sizes = block_sizes(np.asarray(partitions).tolist() if self.is_partitioned else 1, size)
        self.blocks = nn.ParameterList(
            torch.zeros(each, outputs, dtype=torch.float64) for each in sizes
        )
        self.register_buffer("means", torch.zeros(size, dtype=torch.float64))
        offset = torch.zeros(outputs, dtype=torch.float64)
        if intercept and self.loss is not SQUARED:  # centring alone does not fit it
            self.offset = nn.Parameter(offset)
        else:
            self.register_buffer("offset", offset)
        self.keep_arguments(
            outputs=outputs, partitions=partitions, intercept=intercept, decay_epochs=decay_epochs
        )
        if self.is_partitioned:
            require(
                self.choice.is_sgd and self.choice.lr is None and not self.choice.schedule,
                "With partitions the optimiser is CoCoA. Remove optimizer, lr and schedule.",
            )
            self.choice = replace(self.choice, optimizer=CoCoA)
        elif self.choice.optimizer == "LeapingGD":
            self.choice = replace(self.choice, optimizer=LeapingGD)
        self.solves_least_squares = self.choice.optimizer in (CoCoA, LeapingGD)
        require(
            self.loss is SQUARED or not self.solves_least_squares,
            "CoCoA and LeapingGD are for the squared loss.",
        )

    def features(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def weight(self) -> Tensor:
        """All the blocks in order: (size, outputs)."""
        return torch.cat(list(self.blocks)) if len(self.blocks) > 1 else self.blocks[0]

    @torch.no_grad()
    def set_weight(self, weight: Tensor) -> None:
        parts = weight.split([len(block) for block in self.blocks])
        for block, part in zip(self.blocks, parts, strict=True):
            block.copy_(part)

    def squared_norm(self) -> Tensor:
        return self.loss.penalty_factor(self.outputs) * self.weight.square().sum()

    def centred_features(self, x: Tensor) -> Tensor:
        features = self.features(x.to(self.means.dtype))
        return features - self.means if self.intercept else features

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.offset, self.centred_features(x), self.weight)

    def least_squares(self, x: Tensor, y: Tensor) -> Batch:
        """A and y of this batch's problem ‖y − A · weight‖²."""
        return self.centred_features(x), as_targets(y, self.outputs) - self.offset

    @property
    def needs_calibration(self) -> bool:
        return self.intercept

    def calibrate(self, batches: Iterable[Any]) -> None:
        if self.intercept:
            sums = [
                torch.cat(self.least_squares(x, y), 1).sum(0) for x, y in self.on_device(batches)
            ]
            means = self.summed(torch.stack(sums).sum(0)) / self.samples
            self.means += means[: len(self.means)]
            if self.loss is SQUARED:
                self.offset += means[len(self.means) :]

    def _chunks(self, batches: Iterable[Any]) -> Iterator[Tensor]:
        """The rows of A, about a thousand at a time."""
        waiting, rows = [], 0
        for x, y in self.on_device(batches):
            waiting.append(self.least_squares(x, y)[0])
            if (rows := rows + len(waiting[-1])) >= _ROWS_AT_ONCE:
                yield torch.cat(waiting)
                waiting, rows = [], 0
        if rows:
            yield torch.cat(waiting)

    def with_step(self, batches: Iterable[Any]) -> OptimizerChoice:
        # The chunks' largest eigenvalues add up to at least the whole's, so A is never held.
        largest, longest, rows = self.means.new_zeros(3, dtype=torch.float64)
        for chunk in self._chunks(batches):
            largest, rows = largest + largest_eigenvalue(chunk[None].double())[0], rows + len(chunk)
            longest = longest.maximum(chunk.square().sum(1).max())
        # The sum of the processes' longest rows is at least the longest of all.
        largest, longest, rows = self.summed(torch.stack([largest, longest, rows]))
        batch, rows_each = round(self.full_batch * self.processes), float(rows) / self.samples
        ridge, sizes = self.ridge * self.loss.penalty_factor(self.outputs), (self.samples, batch)
        if self.loss is SQUARED:
            step = linear_step(largest, longest * rows_each, ridge, *sizes)
        else:
            step = classifier_step(largest, longest * rows_each, ridge, *sizes, self.intercept)
        choice = replace(self.choice, lr=float(step))
        # Minibatch gradients stay noisy at a solution that leaves a residual.
        noisy = batch < self.samples and (self.ridge > 0 or len(self.means) < rows)
        epochs = (self._trainer and self._trainer.max_epochs) or 0
        if noisy and epochs > 0 and choice.schedule is None:
            self.decay_epochs = epochs
        return choice

    def training_step(self, batch: Any) -> Tensor:
        objective, epochs = super().training_step(batch), self.decay_epochs
        return (
            objective * max(1 - self.current_epoch / epochs, 0) ** DECAY_POWER
            if epochs
            else objective
        )

    def optimizer_from(
        self, choice: OptimizerChoice
    ) -> tuple[torch.optim.Optimizer, LRScheduler | None]:
        if self.solves_least_squares:
            options = {"ridge": self.ridge, **(choice.optimizer_options or {})}
            choice = replace(choice, optimizer_options=options)
        return super().optimizer_from(choice)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        optimizer = self.trainer.optimizers[0]
        if isinstance(optimizer, LeastSquaresOptimizer):
            with torch.no_grad():
                optimizer.set_problem(*self.least_squares(*self._whole_batch(as_batch(batch))))

    def _whole_batch(self, batch: Batch) -> Batch:
        """Under DDP, every process gets all the rows, and so takes the same step."""
        loader: Any = self.trainer.train_dataloader
        is_loader = isinstance(loader, torch.utils.data.DataLoader) and loader.batch_size
        require(
            not is_loader or len(loader) == 1,
            "CoCoA and LeapingGD need all the rows in each batch. Set batch_size=len(dataset).",
        )
        sampled = is_loader and isinstance(loader.sampler, torch.utils.data.DistributedSampler)
        if self.processes == 1 or not (sampled or hasattr(loader, "share")):
            return batch
        shares: list[Any] = [None] * self.processes
        torch.distributed.all_gather_object(shares, [part.cpu() for part in batch])
        x, y = (torch.cat(parts).to(self.device) for parts in zip(*shares, strict=True))
        if not sampled:
            return x, y
        # The sampler deals the rows out in turn, and repeats a few so that all get as many.
        order = torch.arange(len(x)).view(self.processes, -1).T.flatten()[: len(loader.dataset)]
        return x[order], y[order]


class LinearNet(FeatureNet):
    """Linear regression on the inputs themselves. It takes the arguments of `FeatureNet`.

    >>> from lightning import Trainer
    >>> x, y = torch.tensor([[1.0, 1.0]]), torch.tensor([2.0])
    >>> net = LinearNet(inputs=2)
    >>> quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    >>> trainer = Trainer(max_epochs=5, accelerator="cpu", enable_model_summary=False, **quiet)
    >>> trainer.fit(net, torch.utils.data.DataLoader([(x, y)], batch_size=None))
    >>> net.weight.flatten().tolist()  # the shortest of the exact fits
    [1.0, 1.0]
    """

    def __init__(self, inputs: int, outputs: int = 1, **options: Any) -> None:
        super().__init__(inputs, outputs, **options)
        self.inputs = inputs
        self.keep_arguments(inputs=inputs)

    def features(self, x: Tensor) -> Tensor:
        return flat_rows(x, self.inputs)
