"""Starting the command line as a real process."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent


def start(line, out, env=None, **options):
    command = [sys.executable, str(ROOT / "train.py"), *shlex.split(line), f"out={out}"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), **(env or {})}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=environment, **pipes, **options)


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=180)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            raise AssertionError(process.communicate()[0])
        time.sleep(0.02)
    return result
