"""Working across processes: who this one is, and columns that are spread over all of them."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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


def join_group(device: str, local_rank: int, ranks_here: int, **rendezvous: Any) -> None:
    """Start this process's side of a process group, on its own GPU if it may use one."""
    gpus = torch.cuda.device_count() if device != "cpu" and torch.cuda.is_available() else 0
    if gpus:
        torch.cuda.set_device(local_rank % gpus)
    torch.distributed.init_process_group(backend(gpus, ranks_here), **rendezvous)


def backend(gpus: int, ranks_here: int) -> str:
    """NCCL refuses two ranks on one GPU. gloo is slower, but takes any tensor."""
    return "cpu:gloo,cuda:nccl" if gpus >= ranks_here else "gloo"


def join_on_loopback(meeting: Path, rank: int, size: int, device: str) -> None:
    """The ranks meet through a file and talk over loopback, so no port opens to the network."""
    loopback = next(name for _, name in socket.if_nameindex() if name.lower().startswith("lo"))
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = loopback
    torch.set_num_threads(max(1, torch.get_num_threads() // size))
    store = torch.distributed.FileStore(str(meeting), size)  # torch does not decode a file:// URI
    join_group(device, rank, size, store=store, rank=rank, world_size=size)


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

    def joined(self, weights: torch.Tensor) -> torch.Tensor:
        """All the ranks' (trials, own features, fits, outputs) weights in order."""
        padding = (0, 0, 0, 0, self.own.start, self.count - self.own.stop)
        return summed(torch.nn.functional.pad(weights, padding))

    def times(self, weights: torch.Tensor, widths: Sequence[int] | None = None) -> torch.Tensor:
        return summed(self.local.times(weights[:, self.own]))

    def transposed_times(self, duals: torch.Tensor, widths: Sequence[int]) -> torch.Tensor:
        return self.joined(self.local.transposed_times(duals, [self.local.count] * len(widths)))
