"""Starting a Ray instance that contacts nothing outside this machine."""

from __future__ import annotations

import os
from typing import Any

from omegaconf import DictConfig, OmegaConf

from ddtorch.cli.patching import replaced


def names_a_cluster(launcher: DictConfig) -> bool:
    address = launcher.ray.init.get("address") or os.environ.get("RAY_ADDRESS")
    return address not in (None, "", "local")


def prepare_ray(launcher: DictConfig) -> None:
    """Start Ray on loopback, unless the user names a cluster.

    Left alone, Ray listens on the network, reports usage, and runs an API server that queries
    cloud metadata addresses even with the dashboard and the reports off. It has no option for
    that last one, so the server is not started.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if names_a_cluster(launcher):
        return
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # means loopback on every system
    import ray
    from ray._private.node import Node

    given: Any = OmegaConf.to_container(launcher.ray.init, resolve=True)
    if not ray.is_initialized():
        with replaced(Node, "start_api_server", lambda *_, **__: None):
            ray.init(**given | {"address": "local", "include_dashboard": False})
