"""What this process may use of its machine, and whether a job fits in that.

Ask on the machine that will run the job: a cluster's login node says nothing about its workers.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import psutil

from ddtorch.engines.choice import engine_for
from ddtorch.engines.precision import check_precision
from ddtorch.errors import InputError
from ddtorch.experiment import Point
from ddtorch.job import Job
from ddtorch.lazy import torch
from ddtorch.settings import require

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CONTROL_GROUPS = Path("/sys/fs/cgroup")


class Limit(NamedTuple):
    """One cap on memory."""

    name: str  # as a message calls it
    room: float  # the bytes that it leaves for a job
    copies: float = 1  # how many there are for a job's processes to spread over


def cores() -> int:
    """The cores that the machine, a container and a Slurm allocation leave to this process."""
    import joblib

    count: int = joblib.cpu_count()
    return min(count, int(os.environ.get("SLURM_CPUS_PER_TASK") or count))


def _control_group_caps() -> Iterator[int]:
    """The caps, in bytes, on this process's Linux control group and on each group above it.

    Containers and Slurm set these. A container may see only the upper end of its group's path.
    """
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1, or 2
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            file = _CONTROL_GROUPS / controllers / folder / name
            if os.access(file, os.R_OK) and (cap := file.read_text().strip()).isdigit():
                yield int(cap)


def _main_memory() -> Iterator[Limit]:
    process = psutil.Process()
    held = process.memory_info().rss
    yield Limit("the machine", psutil.virtual_memory().total - held)
    for cap in _control_group_caps():
        yield Limit("the container's or cluster job's memory cap", cap - held)
    if not psutil.LINUX:
        return
    for flag, kind, used in (("-v", psutil.RLIMIT_AS, "vms"), ("-d", psutil.RLIMIT_DATA, "data")):
        if (cap := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            import_module("torch")  # its libraries count against the cap
            room = cap - getattr(process.memory_info(), used)
            yield Limit(f"ulimit {flag}", room, copies=math.inf)  # each process has its own


def _limits(device: str) -> list[Limit]:
    if device != "cpu" and torch.cuda.is_available():
        gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
        return [Limit(f"the GPU ({gpu.name})", gpu.total_memory, torch.cuda.device_count())]
    return list(_main_memory())


def _gigabytes(size: float) -> str:
    return f"{max(size, 0) / 2**30:,.{int(size < 100 * 2**30)}f} GB"


def _share(job: Job, limit: Limit, processes_here: int | None) -> float:
    """The bytes of a job that count against one limit."""
    together = max(1, math.ceil((processes_here or job.processes) / limit.copies))
    return job.memory() * together / job.processes


def _by_device(jobs: Sequence[Job]) -> dict[str, list[Job]]:
    grouped: dict[str, list[Job]] = {}
    for job in jobs:
        grouped.setdefault(job.lead.device, []).append(job)
    return grouped


def _may_leave_the_gpu(point: Point) -> bool:
    syncs = point.trainer and point.trainer.get("sync_batchnorm")  # which only GPUs can do
    return point.device == "auto" and not (point.needs_gpu or syncs)


def on_its_device(point: Point) -> Point:
    """Under `device=auto`, trees go to the CPU, and so does a Trainer that has too few GPUs."""
    asked = point.trainer.get("devices") if point.trainer else None
    lacks_gpus = isinstance(asked, int) and 0 < torch.cuda.device_count() < asked
    if (lacks_gpus or point.solver.algorithm == "grow") and _may_leave_the_gpu(point):
        return replace(point, device="cpu")
    return point


def _on_cpu(job: Job) -> Job:
    points = tuple(replace(point, device="cpu") for point in job.points)
    return replace(job, engine=engine_for(points[-1]), points=points)


def _shortfall(job: Job) -> float:
    """The bytes that a job lacks under its tightest limit. It is negative if the job fits."""
    return max(_share(job, limit, None) - limit.room for limit in _limits(job.lead.device))


def _halves(job: Job) -> list[Job]:
    if half := len(job.trials) // 2:
        return [replace(job, trials=own) for own in (job.trials[:half], job.trials[half:])]
    half = len(job.points) // 2
    return [replace(job, points=own) for own in (job.points[:half], job.points[half:])]


def _placed(job: Job) -> list[Job]:
    if on_its_device(job.lead).device != job.lead.device:
        return [_on_cpu(job)]
    if job.lead.device == "cpu" or not torch.cuda.is_available() or _shortfall(job) <= 0:
        return [job]
    if _shortfall(replace(job, points=job.points[-1:], trials=job.trials[:1])) <= 0:
        return [part for half in _halves(job) for part in _placed(half)]
    if not _may_leave_the_gpu(job.lead):
        return [job]
    moved = _on_cpu(job)
    try:
        check_precision(moved.lead)
    except InputError:
        return [job]
    return [min(job, moved, key=_shortfall)]  # if neither holds it, the roomier one refuses it


def placed(jobs: Sequence[Job]) -> list[Job]:
    """The same rows, in jobs that suit this machine's GPU. Give them to `check`.

    A job that is too large for the GPU is halved, if each of its fits would find room alone.
    Otherwise `device=auto` sends it to the CPU. Those come last, since a group of processes joins
    on its first job's device.
    """
    parts = [part for job in jobs for part in _placed(job)]
    return sorted(parts, key=lambda job: job.lead.device == "cpu")


def check(jobs: Sequence[Job], processes_here: int | None = None) -> None:
    """Refuse jobs that cannot run on this machine, for want of a GPU, a precision or memory.

    `processes_here` is how many of a job's processes this machine has; by default, all of them.
    """
    for device, own in _by_device(jobs).items():
        if any(job.lead.needs_gpu for job in own):
            asked = "device=cuda" if device == "cuda" else "trainer.accelerator"
            require(torch.cuda.is_available(), f"torch finds no GPU for {asked}. Remove it.")
        for job in own:
            check_precision(job.lead)
        for limit in sorted(_limits(device), key=lambda limit: limit.room):
            needs = [_share(job, limit, processes_here) for job in own]
            if (needed := max(needs)) > limit.room:
                key, value = own[needs.index(needed)].costliest_key()
                raise _too_large(needed, limit, key, value)


def check_main_memory(needed: int, key: str, value: int) -> None:
    """Refuse work of this process, outside any job, that needs this many bytes for `key`."""
    if needed > (limit := min(_main_memory(), key=lambda limit: limit.room)).room:
        raise _too_large(needed, limit, key, value)


def _too_large(needed: float, limit: Limit, key: str, value: int) -> InputError:
    return InputError(
        f"This needs about {_gigabytes(needed)}, and {limit.name} leaves "
        f"{_gigabytes(limit.room)}. Lower {key}, now {value:,}."
    )


def most_at_once(jobs: Sequence[Job]) -> int:
    """How many of the largest of these jobs fit in this machine's memory side by side."""
    fitting = (
        limit.room // max(1, *(job.memory() for job in own))
        for device, own in _by_device(jobs).items()
        for limit in _limits(device)
        if limit.copies < math.inf
    )
    return max(1, int(min(fitting)))
