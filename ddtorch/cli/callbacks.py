"""Hydra's job callbacks for a sweep whose points run together in this process."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from ddtorch.cli.task import Command, task
from ddtorch.lazy import pd
from ddtorch.sweeps.grid import GROUPS


def _listens_to_jobs(callback: Any) -> bool:
    return any(
        getattr(type(callback), hook, None) is not getattr(Callback, hook)
        for hook in ("on_job_start", "on_job_end")
    )


def _jobs(config: DictConfig, command: Command) -> Iterator[JobReturn]:
    """A record for each point, whose config has that point's value of each key that varies."""
    points = command.sweep.points
    first = points[0].identity
    varying = {key for p in points for key, value in p.identity.items() if first.get(key) != value}
    keys = sorted(key for key in {*command.sweep.swept, *varying} if not key.endswith(".code"))
    for number, point in enumerate(points):
        own = copy.deepcopy(config)
        values = {key: point.identity[key] for key in keys if key in point.identity}
        with open_dict(own), read_write(own.hydra):
            for key, value in values.items():
                if key in GROUPS:
                    kind = type(getattr(point, key))
                    key, value = f"{key}._target_", f"{kind.__module__}.{kind.__qualname__}"
                OmegaConf.update(own, key, value, merge=False, force_add=True)
            own.hydra.job.id = own.hydra.job.num = number
            own.hydra.runtime.output_dir = str(command.sweep.out or own.hydra.runtime.cwd)
        yield JobReturn(
            overrides=[f"{key}={value}" for key, value in values.items()],
            cfg=own,
            hydra_cfg=OmegaConf.masked_copy(own, "hydra"),
            working_dir=own.hydra.runtime.cwd,
            task_name=own.hydra.job.name,
        )


def with_job_callbacks(
    context: HydraContext, config: DictConfig, command: Command, run: Callable[[], pd.DataFrame]
) -> None:
    """Call `run`. Each point is one job to the callbacks: all start before it, and end after it."""
    callbacks = context.callbacks
    if not any(map(_listens_to_jobs, callbacks.callbacks)):
        run()
        return
    command.sweep.search()
    jobs = dict(zip((p.id for p in command.sweep.points), _jobs(config, command), strict=True))
    for job in jobs.values():
        assert job.cfg
        callbacks.on_job_start(config=job.cfg, task_function=task)
    try:
        for point, rows in run().groupby("point"):
            job, failed = jobs[point], rows[rows["status"] == "failed"]
            job.status = JobStatus.COMPLETED if failed.empty else JobStatus.FAILED
            job.return_value = (
                command.objective.of(rows)
                if failed.empty
                else RuntimeError(failed["reason"].iloc[0])
            )
    except Exception as error:
        for job in jobs.values():
            job.status, job.return_value = JobStatus.FAILED, error
        raise
    finally:
        for job in jobs.values():
            if job.cfg and job.status != JobStatus.UNKNOWN:  # Hydra ends no interrupted job either
                callbacks.on_job_end(config=job.cfg, job_return=job)
