"""Working across processes: who this one is, and columns that are spread over all of them."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from ddtorch.lazy import torch
from ddtorch.linalg.columns import HOLD_LIMIT, Columns


def world() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    if (
        "torch" in sys.modules
        and torch.distributed.is_available()
        and torch.distributed.is_initialized()
    ):
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def own_nodes(nodes: int) -> range:
    rank, size = world()
    return range(rank * nodes // size, (rank + 1) * nodes // size)


def summed(values: torch.Tensor) -> torch.Tensor:
    torch.distributed.all_reduce(values)
    return values


class Shard(Columns):
    """A matrix of which this rank builds only the columns `own`. Products are collective."""

    def __init__(self, columns: Columns, own: slice) -> None:
        super().__init__(columns.block, (columns.trials, columns.rows, columns.count))
        self.own = own
        self.local = Columns(
            lambda start, stop: columns.block(own.start + start, own.start + stop),
            (columns.trials, columns.rows, own.stop - own.start),
        )

    def hold(self, limit: int = HOLD_LIMIT) -> Columns:
        self.local.hold(limit)
        return self

    def block(self, start: int, stop: int) -> torch.Tensor:
        return self.local.block(start - self.own.start, stop - self.own.start)

    def gather(self, weights: torch.Tensor) -> torch.Tensor:
        """All the ranks' (T, p_k, W, k) weights in order."""
        padding = (0, 0, 0, 0, self.own.start, self.count - self.own.stop)
        return summed(torch.nn.functional.pad(weights, padding))

    def times(self, weights: torch.Tensor, widths: Sequence[int] | None = None) -> torch.Tensor:
        return summed(self.local.times(weights[:, self.own]))

    def transposed_times(self, duals: torch.Tensor, widths: Sequence[int]) -> torch.Tensor:
        return self.gather(self.local.transposed_times(duals, [self.local.count] * len(widths)))
