"""What this process may use of its machine."""

from __future__ import annotations

import os


def cores() -> int:
    """The cores that the machine, a container and a Slurm allocation leave to this process."""
    import joblib

    count: int = joblib.cpu_count()
    return min(count, int(os.environ.get("SLURM_CPUS_PER_TASK") or count))
