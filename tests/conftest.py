import gc
import os
import shlex
from pathlib import Path

# Tests run side by side, one to a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import settings

gc.set_threshold(200_000)  # as the command does: each full collection walks all of torch
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def cli(tmp_path, capsys):
    """Runs a command line in this process, writing to `cli.out`."""
    from ddtorch.cli.main import run

    def call(line, *extra, status=0):
        code = run([*shlex.split(line), *extra, f"out={call.out}"])
        captured = capsys.readouterr()
        assert code == status, captured.err
        return captured.err if status == 2 else captured.out

    call.out = tmp_path / "out"
    return call


@pytest.fixture
def mnist():
    root = os.environ.get("DDTORCH_DATA")
    if not root or not (Path(root) / "mnist").is_dir():
        pytest.skip("set DDTORCH_DATA to a folder that holds mnist/")
