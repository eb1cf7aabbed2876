"""Running a job on several processes, which torch.distributed calls *ranks*.

The ranks are either started here, on this machine, or were started already by torchrun.
"""

from __future__ import annotations

import os
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from ddtorch.errors import RankError
from ddtorch.lazy import torch
from ddtorch.results.part import Part
from ddtorch.results.store import Store
from ddtorch.sweeps.plan import Unit
from ddtorch.sweeps.work import Worker


def _has_group() -> bool:
    if "torch" not in sys.modules:
        return False
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def launched_ranks() -> int:
    """How many ranks the job around this process has, on all its machines; 1 if there is none."""
    if _has_group():
        return int(torch.distributed.get_world_size())
    started = all(name in os.environ for name in ("RANK", "MASTER_ADDR", "MASTER_PORT"))
    return int(os.environ.get("WORLD_SIZE", 1)) if started else 1


def launched_ranks_here() -> int:
    """How many of the launched ranks are on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", launched_ranks()))


def backend(gpus: int, ranks_here: int) -> str:
    """NCCL refuses two ranks on one GPU. gloo is slower, but takes any tensor."""
    return "cpu:gloo,cuda:nccl" if gpus >= ranks_here else "gloo"


@contextmanager
def _process_group(
    device: str, local_rank: int, ranks_here: int, **rendezvous: Any
) -> Iterator[None]:
    gpus = torch.cuda.device_count() if device != "cpu" and torch.cuda.is_available() else 0
    if gpus:
        torch.cuda.set_device(local_rank % gpus)
    torch.distributed.init_process_group(backend(gpus, ranks_here), **rendezvous)
    yield
    torch.distributed.destroy_process_group()


def launched_group(device: str) -> AbstractContextManager[None]:
    """The launched ranks' process group. One that the user made is used, and left open."""
    if _has_group():
        return nullcontext()
    return _process_group(device, int(os.environ.get("LOCAL_RANK", 0)), launched_ranks_here())


def from_first_rank(make: Callable[[], Any]) -> Any:
    """Call `make` on the first rank alone, and give every rank its result."""
    box = [make() if torch.distributed.get_rank() == 0 else None]
    torch.distributed.broadcast_object_list(box)
    return box[0]


def _rank(rank: int, size: int, meeting: str, units: Sequence[Unit], worker: Worker) -> None:
    # The ranks meet through a file and talk over loopback, so no port opens to the network.
    loopback = next(name for _, name in socket.if_nameindex() if name.lower().startswith("lo"))
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = loopback
    torch.set_num_threads(max(1, torch.get_num_threads() // size))
    store = torch.distributed.FileStore(meeting, size)  # torch does not decode a file:// address
    device = units[0].points[0].device
    with _process_group(device, rank, size, store=store, rank=rank, world_size=size):
        for unit in units:
            list(worker.parts(unit))


def spawned(units: Sequence[Unit], worker: Worker, size: int) -> Iterator[Part]:
    """Run the units on `size` new processes, which end together if one of them dies."""
    with tempfile.TemporaryDirectory() as scratch:
        out = worker.out or Path(scratch)
        store, meeting = Store(out), str(Path(scratch) / "meeting")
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
