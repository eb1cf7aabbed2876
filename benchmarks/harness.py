"""Timing one contestant in a process of its own."""

import multiprocessing
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from io import StringIO
from pathlib import Path

import pandas as pd
import psutil
import torch
from threadpoolctl import threadpool_limits

from benchmarks.profiling import sampling
from ddtorch.cli.main import run

ROOT = Path(__file__).parent.parent
# A child's peak memory starts from its parent's, so whole processes get a tiny parent.
_WATCHER = """
import resource, subprocess, sys
status = subprocess.call([sys.executable, *sys.argv[1:]])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""
_process_peaks = []
REHEARSAL = False  # each job runs once, on one thread, and its CPU time counts


@dataclass(frozen=True, eq=False)
class Entry:
    """`prepare()` is untimed and returns the job, which returns an answer to compare.

    A slow loop may do one part in `parts` of the work, evenly spread; its time is scaled up.
    """

    prepare: Callable
    parts: float = 1
    seconds: float = 1.5  # it is repeated for this long
    shared: bool = False  # `prepare` is work that the whole loop does once, and is timed after all
    start_up: "Entry | None" = None  # the job with next to no work, which is not scaled up
    threaded: bool = True  # False if it does no arithmetic, so that one thread need not be tried
    profiled: "Entry | None" = None  # stands in for a process, which cannot be sampled from here


@dataclass(frozen=True)
class Race:
    name: str
    ours: Entry
    peers: dict[str, Entry]
    target: float = 2  # the peer's time over ours
    tolerance: float | None = 1e-6  # None: the peer is a yardstick, and answers another question
    against_itself: bool = False  # the peer is another job of ours, and gets all the cores too
    around: Entry | None = None  # what the peer needs to become a command; its time is added


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    answer: dict | None = None
    profile: Counter = field(default_factory=Counter)


def _clock():
    return sum(os.times()[:4]) if REHEARSAL else time.perf_counter()


def _timed(job, seconds, sampled=False):
    """The best time, the answer, and the profile of the runs after the first, cold one."""
    times, profiles = [], []
    while (
        len(times) < (1 if REHEARSAL else 30)
        and sum(times) < (2 if len(times) == 1 else 1) * seconds
    ):
        with sampling() if sampled else nullcontext(Counter()) as profile:
            started = _clock()
            answer = job()
            times.append(max(_clock() - started, 1e-6))
        profiles.append(profile)
    return min(times), answer, sum(profiles[1:] or profiles, Counter())


def _child(entry, threads, ours, connection):
    torch.set_num_threads(threads)
    os.environ["OMP_NUM_THREADS"] = str(threads)
    with threadpool_limits(threads):
        job = entry.prepare()
        before = psutil.Process().memory_info().rss
        seconds, answer, profile = _timed(job, entry.seconds, ours)
        once = _timed(entry.start_up.prepare(), entry.start_up.seconds)[0] if entry.start_up else 0
        seconds = once + (seconds - once) * entry.parts
        if entry.shared:
            seconds += _timed(entry.prepare, entry.seconds / 4)[0]
        own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    peak = max(_process_peaks, default=max(own, 0)) / 2**20
    connection.send(Timing(seconds, peak, answer, profile))


@cache
def measure(entry, *, ours):
    """Ours runs on all the cores; a peer on one or all, whichever is faster."""
    context, timings = multiprocessing.get_context("fork"), []
    counts = {os.cpu_count()} | ({1} if entry.threaded and not ours else set())
    for threads in {1} if REHEARSAL else counts:
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_child, args=(entry, threads, ours, sender))
        process.start()
        sender.close()
        timings.append(receiver.recv())
        process.join()
    return min(timings, key=lambda timing: timing.seconds)


def process(*arguments, status=0, **options):
    """An entry that runs Python as a whole process; {out} is a fresh folder."""

    def job():
        with tempfile.TemporaryDirectory() as out:
            filled = [argument.replace("{out}", out) for argument in arguments]
            command = [sys.executable, "-S", "-c", _WATCHER, *filled]
            done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
            assert done.returncode == status, done.stdout + done.stderr
            _process_peaks.append(int(done.stdout.split()[-1]) * 1024)

    return Entry(lambda: job, **options)


def call(line):
    """Run our command line in this process, and return the test error at each width."""
    with tempfile.TemporaryDirectory() as out, redirect_stdout(StringIO()):
        assert run([*shlex.split(line), f"out={out}"]) == 0
        rows = pd.read_csv(Path(out) / "results.csv", usecols=["width", "test_mse"])
    return dict(zip(rows.width, rows.test_mse, strict=True))


def imported(line, **options):
    """Our command line, in a process that has its libraries loaded."""
    return Entry(lambda: lambda: call(line), **options)


def command(line, **options):
    """Our command line as a whole process."""
    return process("train.py", *shlex.split(line), "out={out}", profiled=imported(line), **options)
