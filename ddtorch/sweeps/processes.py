"""Running CoCoA's jobs on several ranks: started here, or already started by torchrun."""

from __future__ import annotations

import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ddtorch.errors import RankError
from ddtorch.lazy import torch
from ddtorch.results.part import Part
from ddtorch.results.store import Store
from ddtorch.sweeps.plan import Unit
from ddtorch.sweeps.work import Worker


def launched_ranks() -> int:
    """How many ranks torchrun started; 1 without it."""
    started = all(name in os.environ for name in ("RANK", "MASTER_ADDR", "MASTER_PORT"))
    return int(os.environ.get("WORLD_SIZE", 1)) if started else 1


@contextmanager
def process_group(device: str, local_rank: int, **rendezvous: Any) -> Iterator[None]:
    on_gpu = device != "cpu" and torch.cuda.is_available()
    if on_gpu:
        torch.cuda.set_device(local_rank % torch.cuda.device_count())
    torch.distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", **rendezvous)
    yield
    torch.distributed.destroy_process_group()


def from_first_rank(make: Callable[[], Any]) -> Any:
    box = [make() if torch.distributed.get_rank() == 0 else None]
    torch.distributed.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]


def _rank(rank: int, size: int, meeting: str, units: Sequence[Unit], worker: Worker) -> None:
    # The ranks meet through a file and talk over loopback, so no port opens to the network.
    loopback = next(name for _, name in socket.if_nameindex() if name.lower().startswith("lo"))
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = loopback
    torch.set_num_threads(max(1, torch.get_num_threads() // size))
    with process_group(
        units[0].points[0].device, rank, init_method=meeting, rank=rank, world_size=size
    ):
        for unit in units:
            list(worker.parts(unit))


def spawned(units: Sequence[Unit], worker: Worker, size: int) -> Iterator[Part]:
    """Run the units on `size` new processes, which end together if one of them dies."""
    with tempfile.TemporaryDirectory() as scratch:
        out = worker.out or Path(scratch)
        store, meeting = Store(out), (Path(scratch) / "meeting").as_uri()
        arguments = size, meeting, units, Worker(out, worker.keeps_model)
        ranks = torch.multiprocessing.spawn(_rank, arguments, size, join=False)
        try:
            ended = False
            while not ended:
                ended = ranks.join(timeout=1, grace_period=0.5)
                yield from store.refresh()
        except (
            torch.multiprocessing.ProcessRaisedException,
            torch.multiprocessing.ProcessExitedException,
        ) as error:
            cause = str(error).strip().splitlines()[-1]
            raise RankError(f"Rank {error.error_index} ended the run: {cause}") from error
        finally:
            for process in ranks.processes:
                process.kill()
                process.join()
