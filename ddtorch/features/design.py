"""The feature matrices of one problem."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from ddtorch.data.base import Problem
from ddtorch.data.truth import Truth
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.linalg.system import System, drop_mean


@dataclass(frozen=True)
class Design:
    """Unscaled train and test columns. A narrower model uses a prefix of them.

    The fake columns come first, unless they are what a sweep adds (`fakes_last`).
    """

    problem: Problem
    train: Columns
    y: torch.Tensor  # (trials, rows, outputs), less what the model predicts with zero weights
    make_test: Callable[[], Columns]
    fakes: int = 0
    fakes_last: bool = False
    truth: Truth | None = None  # set if the real columns are the true inputs
    means: Columns | None = None  # (trials, 1, features) training means, if there is an intercept
    offset: torch.Tensor | None = None  # (trials, rows or 1, outputs), added to test predictions

    @cached_property
    def test(self) -> Columns:
        return self.make_test()

    def system(self, *, loo: bool = False, predicts: bool = False) -> System:
        test = self.test.hold() if predicts and self.truth is None else None
        return System(self.train.hold(), self.y, loo, self.means is not None, test)

    def prefix(self, count: int) -> Columns:
        if count == self.train.count:
            return self.train
        return Columns.of(self.train.hold().block(0, count))

    def finish(self, raw: torch.Tensor) -> torch.Tensor:
        """(trials, rows, fits, outputs) predictions, from the test columns times the weights."""
        raw = self.by_sample(raw)
        return raw if self.offset is None else raw + self.offset[:, :, None]

    def by_sample(self, values: torch.Tensor) -> torch.Tensor:
        """(trials, samples, fits, outputs), even from a design with a row for each output."""
        outputs = self.problem.targets.shape[2]
        return (
            values if values.shape[3] == outputs else values[..., 0].unflatten(1, (-1, outputs)).mT
        )

    def split(self, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The weights of the real columns and of the fake ones."""
        if self.fakes_last:
            real = self.train.count - self.fakes
            return weights[:, :real], weights[:, real:]
        return weights[:, self.fakes :], weights[:, : self.fakes]

    def first_bias(self, weights: torch.Tensor) -> torch.Tensor:
        """The first trial's (outputs,) intercept, for (trials, features, 1, outputs) weights."""
        if self.means is None or self.offset is None:
            return weights.new_zeros(weights.shape[3])
        return self.offset[0, 0] - self.means.times(weights)[0, 0, 0]

    def with_intercept(self) -> Design:
        """Centre on the training rows, which fits an intercept without penalising it."""
        trials, rows, count = self.train.trials, self.train.rows, self.train.count
        means = self.y.new_full((trials, 1, count), torch.nan)

        def train(start: int, stop: int) -> torch.Tensor:
            block = self.train.block(start, stop)
            means[..., start:stop] = block.mean(1, keepdim=True)
            return drop_mean(block)

        def mean(start: int, stop: int) -> torch.Tensor:
            if means[..., start:stop].isnan().any():
                train(start, stop)
            return means[..., start:stop]

        def make_test() -> Columns:
            raw = self.make_test()
            return Columns(lambda a, b: raw.block(a, b) - mean(a, b), (trials, raw.rows, count))

        return replace(
            self,
            train=Columns(train, (trials, rows - 1, count)),
            y=drop_mean(self.y),
            make_test=make_test,
            truth=None,
            means=Columns(mean, (trials, 1, count)),
            offset=self.y.mean(1, keepdim=True),
        )


def side_by_side(first: Columns, second: Columns) -> Columns:
    if not first.count or not second.count:
        return first if first.count else second
    trials, split = max(first.trials, second.trials), first.count

    def make(start: int, stop: int) -> torch.Tensor:
        left = first.block(min(start, split), min(stop, split))
        right = second.block(max(start - split, 0), max(stop - split, 0))
        return torch.cat([left.expand(trials, -1, -1), right.expand(trials, -1, -1)], 2)

    return Columns(make, (trials, first.rows, split + second.count))
