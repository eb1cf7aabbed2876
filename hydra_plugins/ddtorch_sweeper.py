"""ddtorch's sweeper. Every Hydra application imports this module, so it imports only Hydra."""

from collections.abc import Mapping
from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class BatchingSweeper(Sweeper):
    """Runs the points of a multirun in groups that share work."""

    def __init__(self, params: Mapping[str, Any] | None = None, jobs: int | None = None) -> None:
        self.params, self.jobs = params or {}, jobs

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.context, self.composed = hydra_context, config

    def sweep(self, arguments: list[str]) -> None:
        from ddtorch.cli.multirun import multirun

        configured = [f"{key}={value}" for key, value in self.params.items()]
        multirun(self.context, self.composed, [*configured, *arguments], self.jobs)
