"""Running one unit of work, in whichever process it lands."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ddtorch import overlay
from ddtorch.experiment import Point
from ddtorch.job import Job
from ddtorch.ranks import world
from ddtorch.results.part import Part
from ddtorch.results.saved_model import save_model
from ddtorch.sweeps.plan import Unit


@dataclass(frozen=True)
class Worker:
    out: Path | None
    keeps_model: bool = False
    on_rows: Callable[[int], None] | None = None
    on_curve: Callable[[Point, int, dict[str, float]], None] | None = None

    def fit(self, unit: Unit) -> Job:
        keeps = self.keeps_model and unit.trials[0] == 0
        folder = self.out / "checkpoints" if self.out else None
        job = Job(unit.points, unit.trials, folder, keeps, self.on_rows, self.on_curve)
        job.lead.solver.fit(job)
        if job.model and self.out and world()[0] == 0:
            save_model(job, self.out)
        return job

    def _part(self, unit: Unit) -> Part | None:
        """The unit's rows, or its failure. Ranks after the first have nothing to report."""
        try:
            job = self.fit(unit)
            if world()[0]:
                return None
            overlay.attach(job)
            return Part.of(job)
        except Exception as error:
            # A full disk is no fault of the point, and the other ranks would wait for ever.
            if isinstance(error, OSError) or world()[1] > 1:
                raise
            if os.environ.get("DDTORCH_TRACEBACK"):
                traceback.print_exc()
            return failed(unit, f"{type(error).__name__}: {error}")

    def parts(self, unit: Unit) -> Iterator[Part]:
        """The unit's rows, each part already on disk. A failure is narrowed down to its points."""
        part = self._part(unit)
        if part is None:
            return
        if "reason" in part.tables["rows"] and len(unit.points) > 1:
            half = len(unit.points) // 2
            for points in (unit.points[:half], unit.points[half:]):
                yield from self.parts(Unit(points, unit.trials))
            return
        if self.out:
            part.save(self.out / "parts")
            if unit.points[0].solver.keeps_history:
                for checkpoint in (self.out / "checkpoints").glob(f"{part.name}-*.pt"):
                    checkpoint.unlink(missing_ok=True)
        yield part


def failed(unit: Unit, reason: str) -> Part:
    job = Job(unit.points, unit.trials)
    job.put(range(len(unit.points)), {"status": "failed", "reason": " ".join(reason.split())[:300]})
    return Part.of(job)
