"""Running one job, in whichever process it lands."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ddtorch import overlay
from ddtorch.engines.workspace import OnCurve
from ddtorch.job import Job, Result
from ddtorch.ranks import world
from ddtorch.scores.rows import Rows
from ddtorch.store.part import Part
from ddtorch.store.saved_model import save_model


def _reports(job: Job) -> bool:
    """Of the processes that share a job, only the first writes anything."""
    return job.processes == 1 or world()[0] == 0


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
        """The job's rows, each part already on disk. A failure is narrowed down to its points."""
        work = None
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
        if work is None and (half := len(job.points) // 2):
            for points in (job.points[:half], job.points[half:]):
                yield from self.parts(replace(job, points=points))
            return
        if self.out:
            part.save(self.out / "parts")
        if work:
            work.remove_checkpoints()
        del work  # its matrices must not outlive the job
        yield part


def failed(job: Job, reason: str) -> Part:
    rows, reason = Rows(len(job.points), len(job.trials)), " ".join(reason.split())[:300]
    columns = {"status": "failed", "engine": job.engine.name, "reason": reason}
    rows.put(range(len(job.points)), columns)
    return Part.of(job, rows)
