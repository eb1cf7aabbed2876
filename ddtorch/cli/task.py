"""Hydra's task: from composed configs to a finished sweep and its score."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from ddtorch.cli import say
from ddtorch.cli.configs import flattened, hydras_folder_is_out, outdated_prose
from ddtorch.cli.objective import Objective
from ddtorch.cli.signals import submitit_errors_end_the_job
from ddtorch.experiment import Point
from ddtorch.lazy import pd
from ddtorch.settings import require
from ddtorch.sweeps.grid import expand
from ddtorch.sweeps.processes import launched_ranks
from ddtorch.sweeps.run import Executor, Sweep, serial

failures: list[int] = []  # failed rows of each sweep; Hydra drops what a task returns


def _on_launched_ranks(points: list[Point]) -> list[Point]:
    """A command that torchrun started shares each fit among torchrun's ranks."""
    if (ranks := launched_ranks()) == 1:
        return points
    asked = {getattr(point.solver, "processes", None) for point in points}
    require(None not in asked, "Only solver=cocoa runs under torchrun.")
    require(asked <= {1, ranks}, f"solver.processes must be torchrun's {ranks}. Remove it.")
    shared: dict[str, Any] = {"processes": ranks}
    return [replace(point, solver=replace(point.solver, **shared)) for point in points]


@contextmanager
def _as_hydras_config(config: DictConfig) -> Iterator[None]:
    """Let `${hydra:…}` resolve in a config that Hydra has not run as a job."""
    holder = HydraConfig.instance()
    before = holder.cfg
    if "hydra" in config:
        holder.set_config(config)
    try:
        yield
    finally:
        holder.cfg = before


@dataclass(frozen=True)
class Command:
    """What one command line asks for, checked and ready to run."""

    sweep: Sweep
    objective: Objective

    @staticmethod
    def of(
        configs: Sequence[DictConfig], swept: Mapping[str, Sequence[Any]], hydra: Any
    ) -> Command:
        """`configs` differ in their config groups, and `hydra` is the whole command's own node."""
        variants: list[dict[str, Any]] = []
        for config in configs:
            with _as_hydras_config(config):
                variants.append(flattened(config, swept) | outdated_prose(hydra))
        require("objective" not in swept, "For several objectives, write objective=[a,b].")
        given = [{"objective": v.pop("objective")} for v in variants if "objective" in v]
        objective = Objective(**given[0]) if given else Objective()
        points, columns = expand(variants, swept)
        return Command(Sweep(_on_launched_ranks(points), columns, say), objective)

    def run(self, execute: Executor = serial, *, remote: bool = False) -> pd.DataFrame:
        rows = self.sweep.run(execute, remote=remote)
        if failed := int((rows["status"] == "failed").sum()):
            failures.append(failed)
        return rows


def task(config: DictConfig) -> float | list[float]:
    """One Hydra job: a single run, or one point of another sweeper's, such as Optuna."""
    hydra = HydraConfig.get()
    if hydras_folder_is_out(config, hydra):
        config.out = hydra.runtime.output_dir
    command = Command.of([config], {}, hydra)
    with submitit_errors_end_the_job():
        return command.objective.of(command.run())
