"""CoCoA as a torch optimiser, in one process or across several."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ddtorch.draws import Draws
from ddtorch.linalg.nodes import ExactNodes, InexactNodes, Nodes


@dataclass(frozen=True)
class Faults:
    """What goes wrong in each round. A node's faults do not depend on which process runs it."""

    draws: Draws
    visit: int  # which stage of a task sequence this is
    nodes: range  # this process's
    dropout: float = 0.0
    message_noise: float = 0.0
    picks: tuple[int, int] | None = None  # local steps and batch size, for inexact nodes

    def apply(self, solver: Nodes, residual: Tensor, round_: int) -> Tensor:
        """This process's message in the given round."""
        streams = [
            self.draws.generators(f"node {k} visit {self.visit}", round_) for k in self.nodes
        ]

        def drawn(draw: Callable[[Any], Any]) -> Tensor:
            return self.draws.tensor(
                np.array([[draw(rng) for rng in node] for node in streams])
            ).transpose(0, 1)

        active = (drawn(lambda rng: rng.random()) >= self.dropout).to(residual)
        if isinstance(solver, InexactNodes):
            solver.picks = drawn(lambda rng: rng.random(self.picks))
        message = solver.update(residual, active)
        if self.message_noise:
            noise = drawn(lambda rng: rng.standard_normal(residual.shape[1:]))
            message = message + self.message_noise * (noise * active[..., None, None]).sum(1)
        return message


class CoCoA(torch.optim.Optimizer):
    """One parameter group per block of weights, each (T, p_k, 1, k).

    In a round every block updates itself from the shared residual r = y − Ax, and `aggregate`
    then subtracts the sum of their messages from r. With `distributed`, the blocks here are only
    this rank's, and that sum is one all-reduce of n × outputs numbers for each trial.
    """

    def __init__(
        self,
        blocks: Sequence[Tensor],
        nodes: Nodes,
        residual: Tensor,
        faults: Faults | None = None,
        distributed: bool = False,
    ) -> None:
        super().__init__([{"params": [block]} for block in blocks], {})
        self.nodes, self.faults, self.distributed = nodes, faults, distributed
        self.state["shared"] = {"residual": residual, "round": 0}  # type: ignore[index]

    @property
    def shared(self) -> dict[str, Any]:
        shared: dict[str, Any] = self.state["shared"]  # type: ignore[index]
        return shared

    def aggregate(self, message: Tensor) -> None:
        if self.distributed:
            message = message.contiguous()
            torch.distributed.all_reduce(message)
        self.shared["residual"] = self.shared["residual"] - message

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None, count: int = 1) -> None:  # type: ignore[override]
        if closure:
            closure()
        shared, nodes = self.shared, self.nodes
        if isinstance(nodes, ExactNodes) and not self.faults and not self.distributed:
            self.aggregate(nodes.run(shared["residual"], count))
        else:
            for round_ in range(shared["round"], shared["round"] + count):
                residual, faults = shared["residual"], self.faults
                self.aggregate(
                    faults.apply(nodes, residual, round_) if faults else nodes.update(residual)
                )
        shared["round"] += count
        for group, weights in zip(self.param_groups, nodes.weights(), strict=True):
            group["params"][0].copy_(weights[:, :, None])

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load the weights into their parameters first."""
        device = self.shared["residual"].device
        super().load_state_dict(state_dict)
        self.shared["residual"] = self.shared["residual"].to(device)
        self.nodes.load([group["params"][0].detach()[:, :, 0] for group in self.param_groups])
