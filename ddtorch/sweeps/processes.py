"""Running a job on several processes, which torch.distributed calls *ranks*.

The ranks are either started here, on this machine, or were started already by torchrun.
"""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ddtorch.errors import RankError
from ddtorch.job import Job
from ddtorch.lazy import torch
from ddtorch.ranks import join_group, join_on_loopback
from ddtorch.store.part import Part
from ddtorch.store.results import Store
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


@contextmanager
def launched_group(device: str) -> Iterator[None]:
    """The launched ranks' process group. One that the user made is used, and left open."""
    is_own = not _has_group()
    if is_own:
        join_group(device, int(os.environ.get("LOCAL_RANK", 0)), launched_ranks_here())
    yield
    if is_own:
        torch.distributed.destroy_process_group()


def from_first_rank(make: Callable[[], Any]) -> Any:
    """Call `make` on the first rank alone, and give every rank its result."""
    box = [make() if torch.distributed.get_rank() == 0 else None]
    torch.distributed.broadcast_object_list(box)
    return box[0]


def _rank(rank: int, size: int, meeting: Path, jobs: Sequence[Job], worker: Worker) -> None:
    join_on_loopback(meeting, rank, size, jobs[0].lead.device)
    for job in jobs:
        list(worker.parts(job))
    torch.distributed.destroy_process_group()


def spawned(jobs: Sequence[Job], worker: Worker, size: int) -> Iterator[Part]:
    """Run the jobs on `size` new processes, which end together if one of them dies."""
    with tempfile.TemporaryDirectory() as scratch:
        out = worker.out or Path(scratch)
        store, meeting = Store(out), Path(scratch) / "meeting"
        arguments = size, meeting, jobs, Worker(out, worker.keeps_model)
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
