"""CoCoA: the parameters are split into blocks, and only the residual is shared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING, ClassVar, Literal

from ddtorch import theory
from ddtorch.data import Gaussian
from ddtorch.data.base import for_task
from ddtorch.features.design import Design
from ddtorch.job import Job
from ddtorch.lazy import torch
from ddtorch.linalg.nodes import ExactNodes, InexactNodes, Nodes
from ddtorch.linalg.partition import block_sizes, checked_damping
from ddtorch.linalg.system import squares
from ddtorch.models import LinearModel
from ddtorch.ranks import Shard, own_nodes
from ddtorch.scoring import Scores
from ddtorch.settings import require, setting
from ddtorch.solvers.base import Sharing, checks, marks
from ddtorch.solvers.linear import LinearSolver, Stage

if TYPE_CHECKING:
    from ddtorch.experiment import Point

_LOCAL_BATCH = 16
_advised = lru_cache(maxsize=256)(theory.best_partition)


@dataclass(frozen=True, kw_only=True)
class CoCoA(LinearSolver):
    """Each round, x_k += φ(σ′A_kᵀA_k + λI)⁺(A_kᵀr − λx_k) for all blocks k at once."""

    lacks: ClassVar[tuple[str, ...]] = ("loo",)
    keeps_history: ClassVar[bool] = True

    rounds: int = setting(1000, "most rounds for each task", least=1, most=10**12)
    tolerance: float = setting(1e-10, "stop at this relative gradient norm", least=0)
    aggregation: float | None = setting(None, "φ; null is 1/K, which averages", above=0, most=1)
    sigma: float | None = setting(None, "σ′; null is φK, which is safe", above=0)
    first_block: int | None = setting(None, "the first node's size; the rest share evenly", least=1)
    nodes: int | None = setting(None, "partitions=auto: how many blocks", least=1)
    max_block: int | None = setting(None, "partitions=auto: null is twice the even share", least=1)
    local: Literal["exact", "sgd", "coordinate"] = setting("exact", "how a node solves its problem")
    local_steps: int = setting(10, "of an inexact node in each round", least=1)
    dropout: float = setting(0.0, "chance that a node misses a round", least=0, most=1)
    message_noise: float = setting(0.0, "standard deviation added to each message", least=0)
    processes: int = setting(1, "real processes that share the blocks", least=1, most=1024)
    logs: int = setting(200, "rounds evaluated along a training curve", least=0, identity=False)

    @property
    def ranks(self) -> int:
        return self.processes

    @property
    def is_faultless(self) -> bool:
        return self.local == "exact" and not self.dropout and not self.message_noise

    def _advice(self, point: Point, nodes: int) -> tuple[int, ...]:
        """Without a known law, assume ten times as much signal as noise."""
        data, law = point.source, (1.0, 0.1)
        if isinstance(data, Gaussian) and point.knows_truth:
            included = data.signal * point.width / data.inputs
            law = included, data.signal - included + for_task(data.noise_var, 0)
        assert isinstance(point.model, LinearModel)
        return _advised(point.model.rows(point), point.params, nodes, self.max_block, *law)

    def sizes(self, point: Point) -> tuple[int, ...]:
        partitions, first = point.partitions, self.first_block
        if partitions == "auto":
            require(self.nodes, "partitions=auto needs solver.nodes, the number of blocks.")
            return self._advice(point, self.nodes or 1)
        if first is None:
            return block_sizes(partitions, point.params)
        require(
            isinstance(partitions, int) and 2 <= partitions <= point.params - first + 1,
            f"solver.first_block={first} needs a count of 2 or more in partitions, and must leave "
            f"each other block one of the {point.params} parameters.",
        )
        assert isinstance(partitions, int)
        return (first, *block_sizes(partitions - 1, point.params - first))

    def check(self, point: Point) -> None:
        nodes = len(self.sizes(point))
        require(
            self.processes <= nodes,
            f"{self.processes} processes need at least as many blocks, "
            f"and partitions gives {nodes}.",
        )
        require(point.partitions != 1 or not self.nodes, "solver.nodes needs partitions=auto.")

    def notice(self, point: Point) -> str | None:
        sizes, n = self.sizes(point), point.n
        near = [size for size in sizes if abs(size - n) <= max(1, n // 10)]
        if len(sizes) == 1 or not near or point.ridge != 0 or point.partitions == "auto":
            return None
        better = list(replace(self, max_block=None)._advice(point, len(sizes)))
        shown = str(better if len(better) <= 16 else "auto").replace(" ", "")
        return (
            f"A block of {near[0]} parameters is near n = {n}, where the risk blows up; "
            f"partitions={shown} should do better."
        )

    def penalty(self, point: Point) -> float | str | None:
        """Several blocks reach the centralised solution only where that is the one minimiser."""
        unique = point.ridge != 0 or (
            point.knows_truth and point.params <= point.n and point.tasks == 1
        )
        return point.ridge if not self.message_noise and (unique or point.partitions == 1) else None

    def sharing(self, point: Point) -> Sharing:
        own = (
            "partitions",
            "solver.first_block",
            "solver.nodes",
            "solver.rounds",
            "solver.dropout",
            "solver.message_noise",
            "solver.local_steps",
        )
        return (own,) if self.processes == 1 else ((),)

    def holds_features(self, point: Point) -> bool:
        return True

    def needs_reference(self, point: Point) -> bool:
        """The centralised fit is drawn beside a single task, if one process has every column."""
        return self.processes == 1 and point.tasks == 1

    def _own_nodes(self, point: Point) -> range:
        count = len(self.sizes(point))
        return own_nodes(count) if self.processes > 1 else range(count)

    def _own_blocks(self, point: Point) -> list[slice]:
        edges = list(accumulate(self.sizes(point), initial=0))
        return [slice(edges[node], edges[node + 1]) for node in self._own_nodes(point)]

    def designs(self, job: Job, point: Point) -> list[Design]:
        designs = super().designs(job, point)
        if self.processes == 1:
            return designs
        blocks = self._own_blocks(point)
        own = slice(blocks[0].start, blocks[-1].stop)
        return [
            replace(
                design,
                train=Shard(design.train, own),
                make_test=lambda design=design: Shard(design.test, own),  # type: ignore[misc]
                means=design.means and Shard(design.means, own),
            )
            for design in designs
        ]

    def _nodes(self, stage: Stage) -> Nodes:
        """This process's blocks at the stage's starting weights, factorised once for each task."""
        (point,), train = stage.points, stage.design.train
        own = self._own_blocks(point)
        start = [stage.start[:, block, 0] for block in own]
        nodes: Nodes | None = stage.kept.get("nodes")
        if nodes:
            nodes.load(start)
            return nodes
        blocks = [train.block(block.start, block.stop) for block in own]
        damping = checked_damping(len(self.sizes(point)), self.aggregation, self.sigma)
        if self.local == "exact":
            nodes = ExactNodes(blocks, start, stage.ridge[:, 0], *damping)
        else:
            nodes = InexactNodes(
                blocks, start, stage.ridge[:, 0], *damping, self.local == "coordinate"
            )
        stage.kept["nodes"] = nodes
        return nodes

    def _optimizer(self, stage: Stage, parameters: list[torch.Tensor]) -> torch.optim.Optimizer:
        from ddtorch import optim
        from ddtorch.optim.cocoa import Faults

        (point,), train, nodes = stage.points, stage.design.train, self._nodes(stage)
        faults = None
        if not self.is_faultless:
            picks = self.local_steps, 1 if self.local == "coordinate" else _LOCAL_BATCH
            mine = self._own_nodes(point)
            faults = Faults(
                stage.job.draws, stage.visit, mine, self.dropout, self.message_noise, picks
            )
        residual = stage.design.y - train.times(stage.start)[:, :, 0]
        return optim.CoCoA(parameters, nodes, residual, faults, self.processes > 1)

    def train(self, stage: Stage) -> tuple[torch.Tensor, torch.Tensor | bool]:
        from ddtorch.training.drivers import Leaps
        from ddtorch.training.linear import LinearModule

        (point,), train, y = stage.points, stage.design.train, stage.design.y[:, :, None]
        first_slope = squares(train.transposed_times(y, [point.params]))
        message_bytes = y[0].numel() * y.element_size() * len(self.sizes(point))

        def converged(weights: torch.Tensor) -> torch.Tensor:
            slope = train.transposed_times(y - train.times(weights), [point.params])
            slope -= stage.ridge[:, None, :, None] * weights
            return squares(slope) <= self.tolerance**2 * first_slope

        def measure(weights: torch.Tensor, rounds: Sequence[int]) -> Scores:
            sent = (y.new_tensor(rounds) * message_bytes).expand(len(y), -1)
            return stage.measure(weights) | {"bytes_exchanged": sent}

        merges = self.is_faultless and point.ridge == 0
        tests = checks(self.rounds, 2.0) if self.tolerance else [self.rounds]
        options = {"checkpoint": None} if self.processes > 1 else {}
        module = LinearModule(
            stage.start,
            self._own_blocks(point),
            converged,
            measure,
            Leaps(
                lambda module: self._optimizer(stage, list(module.blocks)), None if merges else 1000
            ),
            stage.schedule(tests, marks(self.rounds, self.logs), **options),
            train.gather if isinstance(train, Shard) else None,
        )
        stage.extra["blocks"] = str(list(self.sizes(point))).replace(" ", "")
        if stage.exact is not None:
            stage.extra["central_mse"] = stage.measure(stage.exact)["test_mse"]
        return stage.run(module), module.done
