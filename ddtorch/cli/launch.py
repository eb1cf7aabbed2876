"""Spreading a sweep's jobs over a Hydra launcher's workers, and repeating those that are lost.

A *bundle* is the jobs that one worker runs in turn. A *batch* is jobs that are lost together: one
bundle where workers die alone, and a whole launch where one worker's death ends the others.
"""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.types import HydraContext
from omegaconf import DictConfig

from ddtorch.cli.signals import submitit_errors_end_the_job
from ddtorch.errors import InputError
from ddtorch.job import Job
from ddtorch.lazy import torch
from ddtorch.store.part import Part
from ddtorch.store.results import Store
from ddtorch.sweeps import limits
from ddtorch.sweeps.publish import done_rows
from ddtorch.sweeps.run import serial, with_ranks
from ddtorch.sweeps.work import Worker, failed

Jobs = Sequence[Job]
Outcome = list[Part] | Exception  # a batch's parts, or why it was lost
_MOST_BUNDLES = 64


def dealt(jobs: Jobs, hands: int) -> list[Jobs]:
    """The jobs dealt out like cards, so that each hand has small and large ones."""
    return [jobs[first::hands] for first in range(min(hands, len(jobs)))]


def _unfinished(jobs: Jobs, store: Store, worker: Worker) -> list[Job]:
    finished = done_rows(store, jobs[0].points, worker.out if worker.keeps_model else None)
    return [rest for job in jobs for rest in job.missing(finished)]


@dataclass(frozen=True)
class _Bundles:
    """What the launcher calls in each worker, with the number of a bundle in its config."""

    bundles: Sequence[Jobs]
    worker: Worker
    threads: int | None

    def __call__(self, config: DictConfig) -> list[Part]:
        with submitit_errors_end_the_job():
            return list(self._parts(self.bundles[config.bundle]))

    def _parts(self, bundle: Jobs) -> Iterator[Part]:
        allowed = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("OMP_NUM_THREADS")
        if threads := self.threads or int(allowed or 0):
            torch.set_num_threads(threads)
        todo = _unfinished(bundle, Store(self.worker.out), self.worker)  # after a requeue
        for job in limits.placed(todo):
            try:
                limits.check([job])
            except InputError as refusal:
                yield failed(job, f"On {platform.node()}: {refusal}")
            else:
                yield from with_ranks(serial)([job], self.worker)


class Launcher:
    """Any Hydra launcher. A subclass adds what is known about one: where its workers run, how many
    there can be, and how to tell which of them were lost.

    `overrides` are the command's fixed ones, and `most_jobs` is `hydra.sweeper.jobs`.
    """

    is_remote = True  # its workers may be on other machines

    def __init__(
        self,
        context: HydraContext,
        config: DictConfig,
        overrides: Sequence[str],
        most_jobs: int | None,
    ) -> None:
        self.context, self.config, self.overrides = context, config, overrides
        self.options: Any = config.hydra.launcher
        self.most_bundles = most_jobs or _MOST_BUNDLES
        self.threads: int | None = None  # for each worker; None leaves it to the worker's machine

    def batches(self, jobs: Jobs) -> list[Jobs]:
        """How the jobs are first divided."""
        return dealt(jobs, self.most_bundles)

    def outcomes(self, batches: Sequence[Jobs], worker: Worker) -> Iterator[tuple[Jobs, Outcome]]:
        """Run the batches, and yield each once it has ended. None is still running at the end."""
        yield from zip(batches, map(outcome_of, self.launch(batches, worker)), strict=True)

    def launch(self, bundles: Sequence[Jobs], worker: Worker) -> Sequence[JobReturn]:
        """Hand the bundles to Hydra's launcher. An error here is a refusal, and is not retried."""
        task = _Bundles(bundles, worker, self.threads)
        try:
            launcher = Plugins.instance().instantiate_launcher(
                hydra_context=self.context, task_function=task, config=self.config
            )
            overrides = [[*self.overrides, f"++bundle={i}"] for i in range(len(bundles))]
            return launcher.launch(overrides, initial_job_idx=0)
        except Exception as error:
            name = self.config.hydra.runtime.choices["hydra/launcher"]
            cause = " ".join(str(error).split())
            raise InputError(f"hydra/launcher={name} did not run its jobs: {cause}") from error

    def execute(self, jobs: Jobs, worker: Worker) -> Iterator[Part]:
        """Run the jobs. What a lost batch left undone is repeated in halves, so that a job which
        kills its worker ends up alone. Lost alone, on a repeat, it gets `failed` rows."""
        if not jobs:
            return
        store, bare = Store(worker.out), Worker(worker.out, worker.keeps_model)
        waiting = [(batch, False) for batch in self.batches(jobs)]
        while waiting:
            now, waiting = waiting[: self.most_bundles], waiting[self.most_bundles :]
            repeats = {id(batch) for batch, is_repeat in now if is_repeat}
            for batch, outcome in self.outcomes([batch for batch, _ in now], bare):
                yield from store.refresh()
                if not isinstance(outcome, Exception):
                    # A worker with a disk of its own has saved nothing here.
                    for part in (part for part in outcome if part.file_name not in store.parts):
                        store.add(part)
                        yield part
                elif len(batch) == 1 and id(batch) in repeats:
                    reason = f"The worker was lost. {type(outcome).__name__}: {outcome}"
                    yield from (failed(job, reason) for job in _unfinished(batch, store, bare))
                else:
                    waiting += [(half, True) for half in dealt(_unfinished(batch, store, bare), 2)]


def outcome_of(job: JobReturn) -> Outcome:
    try:
        parts: list[Part] = job.return_value
    except Exception as error:
        return error
    return parts
