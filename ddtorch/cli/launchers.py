"""What is particular to joblib, submitit and Ray."""

from __future__ import annotations

import multiprocessing
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any

from hydra.types import HydraContext
from omegaconf import DictConfig, read_write

from ddtorch.cli.configs import typed_overrides
from ddtorch.cli.launch import Jobs, Launcher, Outcome, dealt, outcome_of
from ddtorch.cli.patching import replaced
from ddtorch.cli.private_ray import names_a_cluster, prepare_ray
from ddtorch.errors import InputError
from ddtorch.sweeps import limits
from ddtorch.sweeps.work import Worker

_POLL_SECONDS = 0.5
_REQUEUES = 3  # submitit's own default; Hydra's is 0, as it cannot know that a task resumes


def _threads_for_each(workers: int) -> int:
    """This machine's cores shared out, or fewer where the user has asked for fewer."""
    share = max(1, limits.cores() // workers)
    return min(share, int(os.environ.get("OMP_NUM_THREADS") or share))


class Joblib(Launcher):
    """A pool of processes on this machine, all of which end if one of them dies."""

    is_remote = False

    def batches(self, jobs: Jobs) -> list[Jobs]:
        asked = self.options.n_jobs  # -1 is all the cores, -2 all but one, and so on
        wanted = asked if asked > 0 else max(1, limits.cores() + 1 + asked)
        with read_write(self.options):
            self.options.n_jobs = min(wanted, limits.most_at_once(jobs))
        return [jobs]

    def outcomes(self, batches: Sequence[Jobs], worker: Worker) -> Iterator[tuple[Jobs, Outcome]]:
        for batch in batches:
            bundles = dealt(batch, self.most_bundles)
            self.threads = _threads_for_each(min(self.options.n_jobs, len(bundles)))
            try:
                returned = self.launch(bundles, worker)
            except InputError as refusal:
                cause = refusal.__cause__
                if not isinstance(cause, BrokenExecutor | multiprocessing.TimeoutError):
                    raise
                yield batch, cause
                continue
            ended = [outcome_of(job) for job in returned]
            errors = [outcome for outcome in ended if isinstance(outcome, Exception)]
            parts = [part for outcome in ended if isinstance(outcome, list) for part in outcome]
            yield batch, errors[0] if errors else parts


class Submitit(Launcher):
    """Slurm jobs. Hydra's launcher gives up at the first that fails, while others still run, so
    the submitted jobs are taken from it and watched here."""

    def batches(self, jobs: Jobs) -> list[Jobs]:
        typed = any(
            "max_num_timeout" in line for line in typed_overrides(self.config.hydra, "hydra")
        )
        if self.options.get("max_num_timeout") == 0 and not typed:
            with read_write(self.options):
                self.options.max_num_timeout = _REQUEUES
        return super().batches(jobs)

    def outcomes(self, batches: Sequence[Jobs], worker: Worker) -> Iterator[tuple[Jobs, Outcome]]:
        from submitit import Executor
        from submitit.core.utils import UncompletedJobError

        running: dict[int, Any] = {}
        map_array = Executor.map_array

        def submit(*arguments: Any) -> list[Any]:
            running.update(enumerate(map_array(*arguments)))
            return []

        try:
            with replaced(Executor, "map_array", submit):
                self.launch(batches, worker)
            while running:
                time.sleep(_POLL_SECONDS)
                for index in [index for index, job in running.items() if job.done()]:
                    try:
                        outcome = outcome_of(running.pop(index).results()[0])
                    except UncompletedJobError as error:
                        outcome = error
                    yield batches[index], outcome
        finally:
            for job in running.values():  # or a rerun would run them a second time at once
                job.cancel(check=False)


class LocalSubmitit(Submitit):
    """submitit's processes on this machine. There is no queue: all of them start at once."""

    is_remote = False

    def batches(self, jobs: Jobs) -> list[Jobs]:
        wanted = self.config.hydra.sweeper.jobs or limits.cores()
        self.most_bundles = min(wanted, len(jobs), limits.most_at_once(jobs))
        self.threads = _threads_for_each(self.most_bundles)
        return super().batches(jobs)


class Ray(Launcher):
    """Ray tasks, on a cluster that the user names or else on a private Ray on this machine."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.is_remote = names_a_cluster(self.options)

    def batches(self, jobs: Jobs) -> list[Jobs]:
        if not self.is_remote:
            self.most_bundles = min(self.most_bundles, limits.most_at_once(jobs))
        return super().batches(jobs)

    def outcomes(self, batches: Sequence[Jobs], worker: Worker) -> Iterator[tuple[Jobs, Outcome]]:
        prepare_ray(self.options)
        import ray
        from hydra_plugins.hydra_ray_launcher import _core

        running: dict[Any, Jobs] = {}
        start = _core.launch_job_on_ray

        def submit(*arguments: Any) -> Any:
            """Keep the task, and give Hydra nothing to wait for: it gives up at the first loss."""
            running[start(*arguments)] = batches[len(running)]
            return ray.put(None)

        with replaced(_core, "launch_job_on_ray", submit):
            self.launch(batches, worker)
        while running:
            (task,), _ = ray.wait(list(running))
            try:
                outcome = outcome_of(ray.get(task))
            except ray.exceptions.RayError as error:
                outcome = error
            yield running.pop(task), outcome


_KINDS: dict[str, type[Launcher]] = {
    "JoblibLauncher": Joblib,
    "SlurmLauncher": Submitit,
    "LocalLauncher": LocalSubmitit,
    "RayLauncher": Ray,
}


def launcher_for(
    context: HydraContext, config: DictConfig, overrides: Sequence[str], most_jobs: int | None
) -> Launcher | None:
    """The launcher that `hydra/launcher` chooses; None where the jobs run in this process."""
    kind = config.hydra.launcher._target_.rpartition(".")[2]
    if kind == "BasicLauncher":
        return None
    return _KINDS.get(kind, Launcher)(context, config, overrides, most_jobs)
