"""Timing one contestant in a process of its own."""

import math
import multiprocessing
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import torch
from threadpoolctl import threadpool_limits
from torch.utils._python_dispatch import TorchDispatchMode

ROOT = Path(__file__).parent.parent
# A child's peak memory starts from its parent's, so whole processes get a tiny parent.
_WATCHER = """
import resource, subprocess, sys
status = subprocess.call([sys.executable, *sys.argv[1:]])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""
_process_peaks = []


@dataclass
class Entry:
    """`prepare()` is untimed and returns the job, which returns an answer to compare.

    A slow loop may do one part in `parts` of the work, evenly spread; its time is scaled up.
    """

    prepare: Callable
    parts: float = 1


@dataclass
class Race:
    name: str
    ours: Entry
    peers: dict[str, Entry] = field(default_factory=dict)
    target: float | None = 2  # the peer's time over ours
    tolerance: float | None = 1e-6  # None: the peer is a yardstick, and answers another question


@dataclass
class Timing:
    seconds: float
    megabytes: float
    answer: dict | None = None
    operations: float = 0


class _Operations(TorchDispatchMode):
    """Textbook floating-point counts of the dense kernels that torch runs."""

    total = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name, tensors = (
            function.__name__.split(".")[0].strip("_"),
            [a for a in args if torch.is_tensor(a)],
        )
        if name in ("mm", "bmm", "addmm", "baddbmm"):
            self.total += (
                2 * tensors[-2].numel() * tensors[-1].shape[-1] * tensors[-1].element_size() / 8
            )
        elif name == "linalg_solve_triangular":
            self.total += tensors[0].numel() * tensors[1].shape[-1]
        elif factor := {
            "linalg_cholesky_ex": 1 / 3,
            "linalg_qr": 2,
            "linalg_eigh": 9,
            "linalg_svd": 12,
        }.get(name):
            self.total += factor * tensors[0].numel() * min(tensors[0].shape[-2:])
        return function(*args, **(kwargs or {}))


def _child(entry, threads, counts, connection):
    torch.set_num_threads(threads)
    os.environ["OMP_NUM_THREADS"] = str(threads)
    with threadpool_limits(threads):
        job = entry.prepare()
        before, times = psutil.Process().memory_info().rss, []
        while len(times) < 5 and sum(times) < (2.5 if len(times) == 1 else 1):
            started = time.perf_counter()
            answer = job()
            times.append(time.perf_counter() - started)
        own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        children = max(_process_peaks, default=0)
        counter = _Operations()
        if counts and not children and min(times) < 3:
            with counter:
                job()
    connection.send(
        Timing(
            min(times) * entry.parts,
            (children or max(own - before, 0)) / 2**20,
            answer,
            counter.total,
        )
    )


def measure(entry, *, ours):
    """Ours runs on all the cores; a peer on one or all, whichever is faster."""
    context, timings = multiprocessing.get_context("fork"), []
    for threads in {os.cpu_count()} | (set() if ours else {1}):
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_child, args=(entry, threads, ours, sender))
        process.start()
        sender.close()
        timings.append(receiver.recv())
        process.join()
    return min(timings, key=lambda timing: timing.seconds)


def matmul_rate():
    def prepare():
        matrix = torch.randn(2000, 2000, dtype=torch.float64)
        return lambda: (matrix @ matrix, None)[1]

    return 2 * 2000**3 / measure(Entry(prepare), ours=True).seconds


def disagreement(ours, theirs):
    """The largest relative difference over the points that the peer answered."""
    gaps = [abs(ours[key] / value - 1) for key, value in theirs.items()]
    return math.inf if np.isnan(gaps).any() else max(gaps)


def process(*arguments, status=0):
    """An entry that runs Python as a whole process; {out} is a fresh folder."""

    def job():
        with tempfile.TemporaryDirectory() as out:
            command = [
                sys.executable,
                "-S",
                "-c",
                _WATCHER,
                *(a.replace("{out}", out) for a in arguments),
            ]
            done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
            assert done.returncode == status, done.stdout + done.stderr
            _process_peaks.append(int(done.stdout.split()[-1]) * 1024)

    return Entry(lambda: job)


def command(line, **options):
    return process("train.py", *shlex.split(line), "out={out}", **options)
