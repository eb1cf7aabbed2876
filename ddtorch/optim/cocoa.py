"""CoCoA as a torch optimiser, in one process or across several."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ddtorch.draws import Draws
from ddtorch.linalg.columns import product
from ddtorch.linalg.nodes import CoordinateNodes, Damping, ExactNodes, Nodes, SGDNodes
from ddtorch.linalg.partition import checked_damping
from ddtorch.linalg.snapshots import Snapshots
from ddtorch.optim.whole_problem import WholeProblemOptimizer, same
from ddtorch.settings import require

_LOCAL: dict[str, type[Nodes]] = {
    "exact": ExactNodes,
    "coordinate": CoordinateNodes,
    "sgd": SGDNodes,
}


class CoCoA(WholeProblemOptimizer):
    """Least squares with the parameters split into K blocks that share only the residual.

    Each tensor in `params` is a block x_k, and gets a parameter group of its own, which holds
    `aggregation` (φ), `sigma` (σ′) and `ridge` (λ). `step()` is one round:

    1. `aggregate` subtracts the blocks' last messages from the shared residual r = y − Ax.
    2. `local_step` moves every block by φ(σ′A_kᵀA_k + λI)⁺(A_kᵀr − λx_k). A block's message is
       the change in its own predictions A_k x_k.

    By default φ = 1/K, which averages the updates, and σ′ = φK, which never diverges. Parameters
    and groups may be changed between steps. With `distributed`, the blocks here are this rank's
    alone, and a round's aggregation is one all-reduce of rows × outputs numbers.

    The network can be imperfect. With `local` set to "coordinate" or "sgd", a node takes only
    `local_steps` random steps on its problem. It misses a round with the probability `dropout`,
    and its message gets noise of standard deviation `message_noise`. These draws depend on
    `seed`, `trials` and `visit`, and not on which process runs the node.

    >>> import torch
    >>> A, y = torch.tensor([[1.0, 0.0, 2.0], [0.0, 1.0, 1.0]]), torch.tensor([3.0, 2.0])
    >>> blocks = [torch.zeros(2), torch.zeros(1)]
    >>> optimizer = CoCoA(blocks)
    >>> optimizer.set_problem(A, y)
    >>> for _ in range(30):
    ...     optimizer.step()
    >>> A @ torch.cat(blocks)
    tensor([3., 2.])
    """

    _nodes: Nodes | None = None
    has_stepped = False  # on the present problem
    node_numbers = range(0)  # of this process's blocks, among all the processes'

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[dict[str, Any]],
        aggregation: float | None = None,
        sigma: float | None = None,
        ridge: float | Tensor = 0.0,
        *,
        distributed: bool = False,
        local: Literal["exact", "coordinate", "sgd"] = "exact",
        local_steps: int = 10,
        dropout: float = 0.0,
        message_noise: float = 0.0,
        seed: int = 0,
        trials: Sequence[int] | None = None,
        visit: int = 0,
    ) -> None:
        require(local in _LOCAL, f"local={local} must be one of {', '.join(_LOCAL)}.")
        groups: list[Any] = [
            each if isinstance(each, dict) else {"params": [each]} for each in params
        ]
        counts, rank = [len(groups)], 0
        if distributed:
            counts, rank = [0] * torch.distributed.get_world_size(), torch.distributed.get_rank()
            torch.distributed.all_gather_object(counts, len(groups))
        self.given_damping = aggregation, sigma
        for group in groups:
            given = group.get("aggregation", aggregation), group.get("sigma", sigma)
            group["aggregation"], group["sigma"] = checked_damping(sum(counts), *given)
        super().__init__(groups, {"ridge": ridge})
        self.node_numbers = range(sum(counts[:rank]), sum(counts[: rank + 1]))
        self.distributed, self.local, self.local_steps = distributed, local, local_steps
        self.dropout, self.message_noise = dropout, message_noise
        self.seed, self.trials, self.visit = seed, trials, visit

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a block. Groups that had the default φ and σ′ get those of the new count."""
        if nodes := len(self.node_numbers):  # else it is one of the first, and has its values
            require(not self.distributed, "With distributed=True, give all the blocks at first.")
            before, after = (checked_damping(k, *self.given_damping) for k in (nodes, nodes + 1))
            aggregation, sigma = self.given_damping
            given = param_group.get("aggregation", aggregation), param_group.get("sigma", sigma)
            param_group["aggregation"], param_group["sigma"] = checked_damping(nodes + 1, *given)
            for group in self.param_groups:
                if (group["aggregation"], group["sigma"]) == before:
                    group["aggregation"], group["sigma"] = after
            self.node_numbers = range(nodes + 1)
            self.shared.pop("residual", None)
        super().add_param_group(param_group)

    @property
    def shared(self) -> dict[str, Any]:
        """The `residual`, this process's unsent `message`, the `weights` that those two stand
        for, and the number of the `round`. It is what `state_dict` saves."""
        shared: dict[str, Any] = self.state["shared"]  # type: ignore[index]
        return shared

    def restart(self, visit: int = 0) -> None:
        """Forget the residual and the rounds so far, but keep the factorisations."""
        self.shared.clear()
        self.visit = visit

    def _forget_problem(self) -> None:
        if self.has_stepped:  # before the first step, the state may be a checkpoint's
            self.shared.pop("residual", None)
        self._nodes, self.has_stepped = None, False

    def _read_parameters(self) -> Nodes:
        """Bring the nodes and the message up to date with the parameters and their groups."""
        shared, weights = self.shared, self._weights()
        damping = Damping(*map(self._group_values, Damping._fields))
        if "residual" not in shared:
            zeros = [torch.zeros_like(block) for block in weights]
            message = torch.zeros_like(self.targets)
            shared.update(residual=self.targets, message=message, weights=zeros)
            shared.setdefault("round", 0)
            if self._nodes:
                self._nodes.load(zeros)
        for key in ("residual", "message"):
            shared[key] = shared[key].to(self.targets)
        known = [block.to(self.targets) for block in shared["weights"]]
        changed = not same(weights, known)
        if changed:
            for block, now, then in zip(self.blocks, weights, known, strict=True):
                shared["message"] = shared["message"] + product(block, now - then)
        if self._nodes is None or not same(damping, self._nodes.damping):
            self._nodes = _LOCAL[self.local](self.blocks, weights, damping)
        elif changed:
            self._nodes.load(weights)
        return self._nodes

    def aggregate(self) -> None:
        """Subtract every block's message from the shared residual."""
        message = self.shared["message"].contiguous()
        if self.distributed:
            torch.distributed.all_reduce(message)
        residual = self.shared["residual"] - message
        self.shared.update(residual=residual, message=torch.zeros_like(message))

    def local_step(self, nodes: Nodes) -> None:
        """Let each block solve its own problem against the shared residual."""
        residual = self.shared["residual"]
        if self.is_faultless:
            self.shared["message"] = nodes.update(residual)
            return
        trials = tuple(self.trials or range(len(residual)))
        draws, round_ = Draws(self.seed, trials, str(residual.device)), self.shared["round"]
        streams = [
            draws.generators(f"node {node} visit {self.visit}", round_)
            for node in self.node_numbers
        ]

        def drawn(draw: Callable[[np.random.Generator], Any]) -> Tensor:
            by_node = np.array([[draw(rng) for rng in node] for node in streams])
            return draws.tensor(by_node).transpose(0, 1)

        active = (drawn(lambda rng: rng.random()) >= self.dropout).to(residual)
        picks = drawn(lambda rng: rng.random((self.local_steps, nodes.picks_per_step)))
        message = nodes.update(residual, active, picks)
        if self.message_noise:
            noise = drawn(lambda rng: rng.standard_normal(residual.shape[1:]))
            message = message + self.message_noise * (noise * active[..., None, None]).sum(1)
        self.shared["message"] = message

    @property
    def is_faultless(self) -> bool:
        return self.local == "exact" and not self.dropout and not self.message_noise

    @property
    def merges_rounds(self) -> bool:
        """Whether any number of rounds has a closed form."""
        return self.is_faultless and not self.distributed

    def _advance(self, count: int | None) -> None:
        nodes, rounds = self._read_parameters(), 1 if count is None else count
        if rounds > 1 and self.merges_rounds:
            assert isinstance(nodes, ExactNodes)
            self.aggregate()
            self.shared["message"] = nodes.run(self.shared["residual"], rounds)
            self.shared["round"] += rounds
        else:
            for _ in range(rounds):
                self.aggregate()
                self.local_step(nodes)
                self.shared["round"] += 1
        self._take_weights(nodes)

    def _take_weights(self, nodes: Nodes) -> None:
        self._write(nodes.weights())
        self.shared["weights"], self.has_stepped = self._weights(), True

    def step_through(self, counts: Sequence[int]) -> Snapshots:
        """Like `step(count=counts[-1])`, but it returns the weights after each of the ascending
        `counts` of rounds, with the blocks joined. That costs little more than the last alone."""
        require(self.merges_rounds, "step_through needs a faultless network in one process.")
        require(len(self.blocks), "Call set_problem(features, targets) before step_through().")
        with torch.no_grad():
            nodes = self._read_parameters()
            assert isinstance(nodes, ExactNodes)
            self.aggregate()
            self.shared["message"], weights = nodes.run_through(self.shared["residual"], counts)
            self.shared["round"] += counts[-1]
            self._take_weights(nodes)
        return weights

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.state["shared"] = dict(self.shared)  # type: ignore[index]
        self._nodes, self.has_stepped = None, False
