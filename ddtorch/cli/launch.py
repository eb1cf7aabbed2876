"""Spreading a sweep's units over one of Hydra's launchers."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from ddtorch.lazy import torch
from ddtorch.results.part import Part
from ddtorch.results.store import Store
from ddtorch.sweeps.plan import Unit
from ddtorch.sweeps.run import Executor, serial
from ddtorch.sweeps.work import Worker, failed

_CLUSTER_JOBS = 64


@dataclass(frozen=True)
class _Task:
    """What the launcher calls in each worker, with the number of a bundle in its config."""

    bundles: Sequence[Sequence[Unit]]
    worker: Worker
    threads: int | None

    def __call__(self, config: DictConfig) -> list[Part]:
        allowed = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("OMP_NUM_THREADS")
        if threads := self.threads or int(allowed or 0):
            torch.set_num_threads(threads)
        return list(serial(self.bundles[config.bundle], self.worker))


def _start_private_ray(options: DictConfig) -> None:
    """Start Ray on loopback, unless the user names a cluster.

    Left alone, Ray listens on the network, reports usage, and runs an API server that queries
    cloud metadata addresses even with the dashboard and the reports off. It has no option for
    that last one, so the server is not started.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if options.get("address") or os.environ.get("RAY_ADDRESS"):
        return
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # means loopback on every system
    from unittest import mock

    import ray

    given: Any = OmegaConf.to_container(options, resolve=True)
    if not ray.is_initialized():
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init(**given | {"address": "local", "include_dashboard": False})


def executor(context: HydraContext, config: DictConfig, most_jobs: int | None) -> Executor:
    kind = config.hydra.launcher._target_.rpartition(".")[2]
    if kind == "BasicLauncher":
        return serial
    cores = os.cpu_count() or 1
    # submitit's local mode has no queue: it starts every job at once.
    all_at_once = kind == "LocalLauncher"

    def launch(units: Sequence[Unit], worker: Worker) -> tuple[list[Part], str]:
        """The parts that came back, and why any did not."""
        if kind == "RayLauncher":
            _start_private_ray(config.hydra.launcher.ray.init)
        count = min(len(units), most_jobs or (cores if all_at_once else _CLUSTER_JOBS))
        task = _Task(
            [units[i::count] for i in range(count)],
            worker,
            max(1, cores // count) if all_at_once else None,
        )
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=context, task_function=task, config=config
        )
        parts = []
        try:
            for job in launcher.launch(
                [[f"++bundle={i}"] for i in range(count)], initial_job_idx=0
            ):
                parts += job.return_value
        except Exception as error:
            return parts, f"The worker was lost. {type(error).__name__}: {error}"
        return parts, ""

    def run(units: Sequence[Unit], worker: Worker) -> Iterator[Part]:
        store, waiting = Store(worker.out), [list(units)]
        remote = Worker(worker.out, worker.keeps_model)
        while waiting:
            batch = waiting.pop()
            returned, trouble = launch(batch, remote)
            fresh = {part.name: part for part in (*store.refresh(), *returned)}
            yield from fresh.values()
            if trouble:
                # One lost worker can take the whole launch with it; halving isolates its unit.
                seen = {
                    (p, t)
                    for part in fresh.values()
                    for p in part.points
                    for t in set(part.tables["rows"]["trial"].tolist())
                }
                rest = [u for u in batch if any((p.id, u.trials[0]) not in seen for p in u.points)]
                if len(batch) == 1 and rest:
                    yield failed(rest[0], trouble)
                else:
                    waiting += filter(None, (rest[len(rest) // 2 :], rest[: len(rest) // 2]))

    return run
