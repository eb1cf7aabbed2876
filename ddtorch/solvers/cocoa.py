"""CoCoA: the parameters are split into blocks, and only the residual is shared."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Literal

from ddtorch import theory
from ddtorch.data import Gaussian
from ddtorch.data.base import for_task
from ddtorch.linalg.partition import block_sizes
from ddtorch.models import LinearModel, Model, Setup
from ddtorch.settings import require, setting
from ddtorch.solvers.base import Solver

MAX_STEPPED_ROUNDS = 10**7
_advised = lru_cache(maxsize=256)(theory.best_partition)


def _is_near(size: int, n: int) -> bool:
    return abs(size - n) <= max(1, n // 10)


@dataclass(frozen=True, kw_only=True)
class CoCoA(Solver):
    """Each round, x_k += φ(σ′A_kᵀA_k + λI)⁺(A_kᵀr − λx_k) for all blocks k at once.

    `partitions` gives the blocks, and r = y − Ax is all that they share. The optimiser is
    `ddtorch.optim.CoCoA`.

    >>> from ddtorch import sweep
    >>> sweep(solver=CoCoA(rounds=5), width=50, partitions=3).blocks.tolist()
    ['[17,17,16]']
    """

    algorithm: ClassVar[str] = "cocoa"
    lacks: ClassVar[tuple[str, ...]] = ("loo",)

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
    def process_count(self) -> int:
        return self.processes

    def fits(self, model: Model) -> bool:
        return isinstance(model, LinearModel)

    @property
    def is_faultless(self) -> bool:
        return self.local == "exact" and not self.dropout and not self.message_noise

    @property
    def merges_rounds(self) -> bool:
        """Whether any number of rounds has a closed form."""
        return self.is_faultless and self.processes == 1

    @staticmethod
    def _law(setup: Setup) -> tuple[float, float]:
        """The signal and the noise. Without a known law, assume ten times as much signal."""
        data = setup.source
        if not (isinstance(data, Gaussian) and setup.knows_truth):
            return 1.0, 0.1
        included = data.signal * setup.width / data.inputs
        return included, data.signal - included + for_task(data.noise_var, 0)

    def sizes(self, setup: Setup) -> tuple[int, ...]:
        """The number of parameters in each block."""
        partitions, first = setup.partitions, self.first_block
        if partitions == "auto":
            require(self.nodes, "partitions=auto needs solver.nodes, the number of blocks.")
            assert isinstance(setup.model, LinearModel)
            rows, law = setup.model.rows(setup), self._law(setup)
            return _advised(rows, setup.params, self.nodes or 1, self.max_block, *law)
        if first is None:
            return block_sizes(partitions, setup.params)
        require(
            isinstance(partitions, int) and 2 <= partitions <= setup.params - first + 1,
            f"solver.first_block={first} needs a count of 2 or more in partitions, and must leave "
            f"each other block one of the {setup.params} parameters.",
        )
        assert isinstance(partitions, int)
        return (first, *block_sizes(partitions - 1, setup.params - first))

    def check(self, setup: Setup) -> None:
        nodes = len(self.sizes(setup))
        require(
            self.processes <= nodes,
            f"{self.processes} processes need at least as many blocks, "
            f"and partitions gives {nodes}.",
        )
        require(setup.partitions != 1 or not self.nodes, "solver.nodes needs partitions=auto.")
        require(
            self.merges_rounds or self.rounds <= MAX_STEPPED_ROUNDS,
            f"solver.rounds={self.rounds} is above {MAX_STEPPED_ROUNDS:,}, the limit with faults "
            "or several processes, where rounds are taken one at a time.",
        )

    def notice(self, setup: Setup) -> str | None:
        sizes, n = self.sizes(setup), setup.n
        near = [size for size in sizes if _is_near(size, n)]
        if len(sizes) == 1 or not near or setup.ridge != 0 or setup.partitions == "auto":
            return None

        def risk(count: int) -> float:
            even, (signal, noise) = block_sizes(count, setup.params), self._law(setup)
            powers = [signal * size / setup.params for size in even]
            return float(theory.cocoa_risk(n, even, powers, noise))

        # Equal blocks, on the number of nodes that is nearest to the user's and well clear of n.
        counts = [
            count
            for count in range(2, min(2 * len(sizes) + 2, setup.params) + 1)
            if not 0.75 * n < setup.params / count < n / 0.75
        ]
        fewer = [count for count in counts if count < len(sizes)][-1:]
        better = min(fewer + [c for c in counts if c >= len(sizes)][:1], key=risk, default=1)
        return (
            f"A block of {near[0]} parameters is near n = {n}, where the risk blows up; "
            f"partitions={better} gives blocks of about {setup.params // better}."
        )

    def penalty(self, setup: Setup) -> float | str | None:
        """CoCoA reaches the centralised solution where that is the only minimiser, or where one
        node stays in the row space of A. Coordinate steps leave it."""
        unique = setup.ridge != 0 or (
            setup.knows_truth and setup.params <= setup.n and setup.tasks == 1
        )
        one_node = setup.partitions == 1 and self.local != "coordinate"
        return setup.ridge if not self.message_noise and (unique or one_node) else None

    @property
    def optimizer_options(self) -> dict[str, Any]:
        """The arguments of `ddtorch.optim.CoCoA` that these settings give."""
        names = ("aggregation", "sigma", "local", "local_steps", "dropout", "message_noise")
        return {name: getattr(self, name) for name in names}
