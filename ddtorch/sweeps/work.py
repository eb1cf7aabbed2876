"""Running one job, in whichever process it lands."""

from __future__ import annotations

import gc
import os
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ddtorch import overlay
from ddtorch.engines.workspace import OnCurve
from ddtorch.errors import InputError
from ddtorch.job import Job, Result
from ddtorch.lazy import torch
from ddtorch.ranks import world
from ddtorch.scores.rows import Rows
from ddtorch.store.part import Part
from ddtorch.store.saved_model import save_model

_WORTH_COLLECTING = 48 * 2**20  # bytes; a collection takes about a tenth of a second


def _reports(job: Job) -> bool:
    """Of the processes that share a job, only the first writes anything."""
    return job.processes == 1 or world()[0] == 0


def _may_spare_some_points(job: Job, error: Exception) -> bool:
    """Whether smaller jobs are worth trying: memory ran out, or one point may be at fault.

    Any other error is a fault of the engine. Hiding it by fitting fewer points would not do.
    """
    is_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
    is_memory |= "can't allocate memory" in str(error)  # as torch says it on a CPU
    is_of_a_point = isinstance(error, InputError | ArithmeticError | torch.linalg.LinAlgError)
    return is_memory or is_of_a_point or any(key.endswith(".code") for key in job.lead.identity)


@dataclass(frozen=True)
class Worker:
    """Fits jobs, and writes their parts, models and checkpoints to `out` if there is one."""

    out: Path | None
    keeps_model: bool = False
    on_rows: Callable[[int], None] | None = None
    on_curve: OnCurve | None = None

    def fit(self, job: Job) -> Result:
        keeps = self.keeps_model and job.trials[0] == 0
        folder = self.out / "checkpoints" if self.out else None
        result = job.fit(folder, keeps, self.on_curve, self.on_rows)
        if result.model and self.out and _reports(job):
            save_model(job.lead, result.work.problem().encoding, result.model, self.out)
        return result

    def parts(self, job: Job) -> Iterator[Part]:
        """The job's rows, each part already on disk."""
        work, is_divided = None, False
        try:
            work, rows, _ = self.fit(job)
            if not _reports(job):
                return
            overlay.attach(work, rows)
            part = Part.of(job, rows)
        except Exception as error:
            # A full disk is no fault of the point, and the other ranks would wait for ever.
            if isinstance(error, OSError) or job.processes > 1:
                raise
            if os.environ.get("DDTORCH_TRACEBACK"):
                traceback.print_exc()
            work, part = None, failed(job, f"{type(error).__name__}: {error}")
            is_divided = len(job.points) > 1 and _may_spare_some_points(job, error)
        if is_divided:
            half = len(job.points) // 2
            for points in (job.points[:half], job.points[half:]):
                yield from self.parts(replace(job, points=points))
            return
        if self.out:
            part.save(self.out / "parts")
        if work:
            work.remove_checkpoints()
        del work  # its matrices must not outlive the job
        if job.engine.name == "lightning" and job.memory() > _WORTH_COLLECTING:
            gc.collect()  # a Trainer and all that it holds refer to each other
        yield part


def failed(job: Job, reason: str) -> Part:
    rows, reason = Rows(len(job.points), len(job.trials)), " ".join(reason.split())[:300]
    columns = {"status": "failed", "engine": job.engine.name, "reason": reason}
    rows.put(range(len(job.points)), columns)
    return Part.of(job, rows)
