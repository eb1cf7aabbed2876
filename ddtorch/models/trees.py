"""Tree ensembles. Every smaller ensemble is a prefix of a larger one, so each grows once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ddtorch.data import Data
from ddtorch.lazy import torch
from ddtorch.models.base import Model, Setup, State
from ddtorch.settings import require, setting

MAX_TREES = 10**6


class Member(NamedTuple):
    """One tree. An ensemble predicts the sum of its members' values over that of their shares."""

    children: np.ndarray  # (nodes, 2), −1 at a leaf
    feature: np.ndarray
    threshold: np.ndarray
    value: np.ndarray  # (nodes, k)
    share: float

    def predict(self, inputs: np.ndarray, leaves: int) -> np.ndarray:
        """The tree as it stood at this many leaves: grown best first, that is its first nodes."""
        splits = (self.children[:, 0] >= 0) & (self.children[:, 0] < 2 * leaves - 1)
        node = np.zeros(len(inputs), dtype=np.intp)
        moving = np.flatnonzero(splits[node])
        while len(moving):
            at = node[moving]
            right = inputs[moving, self.feature[at]] > self.threshold[at]
            node[moving] = at = self.children[at, right.view(np.int8)]
            moving = moving[splits[at]]
        return np.asarray(self.value[node])


def _grown(
    inputs: np.ndarray, targets: np.ndarray, seed: int, weights: Any = None, **limits: Any
) -> Member:
    from sklearn import config_context
    from sklearn.tree import DecisionTreeRegressor

    with config_context(skip_parameter_validation=True):  # the checks take as long as a small tree
        regressor = DecisionTreeRegressor(random_state=seed, **limits)
        tree = regressor.fit(inputs, targets, weights, check_input=False).tree_
    children = np.stack([tree.children_left, tree.children_right], 1)
    return Member(
        children, tree.feature.copy(), tree.threshold.copy(), tree.value[..., 0].copy(), 1.0
    )


@dataclass(frozen=True, kw_only=True)
class Ensemble(Model):
    default_solver: ClassVar[str] = "ddtorch.solvers.Grow"
    lacks: ClassVar[tuple[str, ...]] = (*Model.lacks, "ridge")

    def size(self, setup: Setup) -> tuple[int, int]:
        """Leaves in a tree, and trees."""
        raise NotImplementedError

    def members(
        self, inputs: np.ndarray, targets: np.ndarray, leaves: int, seeds: Sequence[int]
    ) -> Iterator[Member]:
        """One member for each seed, fitted to float32 inputs."""
        raise NotImplementedError

    @property
    def batches_trials(self) -> bool:
        return False

    def params(self, setup: Setup) -> int:
        return math.prod(self.size(setup))

    def check(self, setup: Setup) -> None:
        trees = self.size(setup)[1]
        require(
            trees <= MAX_TREES,
            f"This needs {trees:,} trees, and the limit is {MAX_TREES:,}. Lower width.",
        )

    def predict(self, state: State, inputs: torch.Tensor) -> torch.Tensor:
        rows = np.pad(inputs.numpy().astype(np.float32), ((0, 0), (state["fakes"], 0)))
        members = [
            Member._make([*map(np.asarray, arrays), share]) for *arrays, share in state["members"]
        ]
        total = sum(member.predict(rows, state["leaves"]) for member in members)
        return torch.as_tensor(total / sum(member.share for member in members))


@dataclass(frozen=True, kw_only=True)
class Forest(Ensemble):
    """Averaged regression trees, with √d features to a split and no bootstrap.

    `width` counts all the leaves: one tree grows to n of them, and then more trees are added.

    >>> from ddtorch import sweep
    >>> sweep(model=Forest(), width=[30, 300], data__n=30).train_mse.tolist()
    [0.0, 0.0]
    """

    trees: int | None = setting(None, "a fixed count; width is then each tree's leaves", least=1)

    def size(self, setup: Setup) -> tuple[int, int]:
        return min(setup.width, setup.n), self.trees or max(1, setup.width // setup.n)

    def members(
        self, inputs: np.ndarray, targets: np.ndarray, leaves: int, seeds: Sequence[int]
    ) -> Iterator[Member]:
        limits = {"max_leaf_nodes": max(2, leaves), "max_features": "sqrt"}
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for low in range(0, len(seeds), 64):
                yield from pool.map(
                    lambda s: _grown(inputs, targets, s, **limits), seeds[low : low + 64]
                )


@dataclass(frozen=True, kw_only=True)
class Boosting(Ensemble):
    """Least-squares boosting. `width` counts all the leaves: one model grows to `rounds` trees,
    and then whole models are averaged.

    >>> from ddtorch import sweep
    >>> sweep(model=Boosting(), width=[10, 100], data__n=50).train_mse.is_monotonic_decreasing
    True
    """

    leaves: int = setting(10, "in each tree", least=2)
    rate: float = setting(0.85, "share of each tree's fit that is kept", above=0, most=1)
    rounds: int = setting(200, "trees in a finished model", least=1)

    def size(self, setup: Setup) -> tuple[int, int]:
        trees = max(1, setup.width // self.leaves)
        return self.leaves, trees if trees < self.rounds else trees - trees % self.rounds

    def threshold(self, setup: Setup) -> int:
        return self.leaves * self.rounds

    def members(
        self, inputs: np.ndarray, targets: np.ndarray, leaves: int, seeds: Sequence[int]
    ) -> Iterator[Member]:
        residuals = targets
        for count, seed in enumerate(seeds):
            starts_model = count % self.rounds == 0
            residuals = targets if starts_model else residuals
            tree = _grown(inputs, residuals, seed, max_leaf_nodes=leaves, max_features="sqrt")
            member = tree._replace(value=self.rate * tree.value, share=float(starts_model))
            residuals = residuals - member.predict(inputs, leaves)
            yield member


@dataclass(frozen=True, kw_only=True)
class AdaBoost(Ensemble):
    """Multi-class AdaBoost (SAMME). `width` counts the rounds.

    A tree that makes no mistake does not end the run: it votes as if half a sample were wrong.

    >>> from ddtorch import sweep
    >>> sweep(model=AdaBoost(depth=2), width=[1, 20], data__n=50).params.tolist()
    [4, 80]
    """

    depth: int = setting(1, "of each tree: 1 is a stump", least=1, most=60)

    def default_width(self, data: Data) -> int:
        return 100

    def size(self, setup: Setup) -> tuple[int, int]:
        return min(2**self.depth, setup.n), setup.width

    def threshold(self, setup: Setup) -> int:
        return 0

    def check(self, setup: Setup) -> None:
        super().check(setup)
        require(
            setup.source.has_classes, "model=adaboost needs data with classes. Use model=boosting."
        )

    def members(
        self, inputs: np.ndarray, targets: np.ndarray, leaves: int, seeds: Sequence[int]
    ) -> Iterator[Member]:
        (n, classes), labels = targets.shape, targets.argmax(1)
        weights = np.full(n, 1 / n)
        for seed in seeds:
            # Squared error on one-hot targets is the Gini impurity.
            tree = _grown(inputs, targets, seed, weights, max_depth=self.depth, max_features="sqrt")
            tree = tree._replace(value=np.eye(classes)[tree.value.argmax(1)])
            wrong = tree.predict(inputs, leaves).argmax(1) != labels
            error = weights[wrong].sum() or 0.5 / n
            vote = max(math.log(max(1 - error, 1e-12) / error * max(classes - 1, 1)), 1e-12)
            weights = weights * np.exp(-vote * ~wrong)
            weights = np.maximum(weights / weights.sum(), 1e-200)
            yield tree._replace(value=vote * tree.value, share=vote)
