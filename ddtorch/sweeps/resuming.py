"""Cutting the jobs that are left so that each unfinished checkpoint finds its own again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ddtorch import migrations
from ddtorch.errors import DamagedFile
from ddtorch.files import load_tensors
from ddtorch.job import Job

Begun = tuple[list[str], list[int]]  # the keys of some points, and their trials


def _begun(folder: Path, jobs: Sequence[Job]) -> Iterator[Begun]:
    """What was training together, for each checkpoint in the folder."""
    unrecorded = set()
    for path in sorted(folder.glob("[!.]*.pt")):
        try:
            job = load_tensors(path).get("job")
        except (DamagedFile, FileNotFoundError, ValueError):  # it will not be resumed from
            continue
        if job:
            yield job["points"], job["trials"]
        else:
            unrecorded.add(path.name)
    trials: dict[tuple[str, ...], set[int]] = defaultdict(set)
    for job in jobs if unrecorded else ():
        trials[tuple(point.key for point in job.points)].update(job.trials)
    settings = {point.key: point.identity for job in jobs if unrecorded for point in job.points}
    for points, left in trials.items():
        for found in migrations.checkpointed_trials(unrecorded, points, settings, sorted(left)):
            yield list(points), found


def keeping_together(jobs: list[Job], folder: Path) -> list[Job]:
    """The same rows, with those of each checkpoint in one job.

    How points and trials are grouped can change with the device, the sweep and the release.
    """
    resumed = []
    for keys, trials in _begun(folder, jobs):
        wanted = set(keys)
        owners = {
            (point.key, trial): (job, point)
            for job in jobs
            for point in job.points
            if point.key in wanted
            for trial in job.trials
        }
        if not all((key, trial) in owners for key in keys for trial in trials):
            continue  # some of its rows are done, or are not of this sweep
        own, points = zip(*(owners[key, trials[0]] for key in keys), strict=True)
        if len({job.engine for job in own}) == 1:
            resumed.append(replace(own[0], points=points, trials=tuple(trials)))
            taken = {key: set(trials) for key in keys}
            jobs = [rest for job in jobs for rest in job.missing(taken)]
    return [*resumed, *jobs]
