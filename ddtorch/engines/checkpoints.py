"""When and where unfinished training is saved.

Lightning's own checkpoint files have no checksum and no format version, and the fast engines run
without Lightning. So every engine saves through here.
"""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from ddtorch import migrations
from ddtorch.errors import DamagedFile
from ddtorch.files import load_tensors, save_tensors

# Slurm warns of a time-out with one of the last two.
_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
]


class Checkpoint:
    """One file, rewritten every so many `seconds`. Without a path, nothing is saved.

    The file records its `job`, the points and trials that train together, so that a rerun keeps
    them together. `keys` are the job's settings, which reading an older format needs.
    """

    def __init__(
        self,
        path: Path | None,
        seconds: float = 0.0,
        job: Mapping[str, Any] | None = None,
        keys: Mapping[str, Any] | None = None,
    ) -> None:
        self.job, self.keys = job, keys or {}
        self.path, self.seconds, self.saved_at = path, seconds, time.monotonic()
        self._handlers: dict[int, Any] = {}
        self._held: list[int] = []

    def load(self, entry: str) -> dict[str, Any] | None:
        """The saved content, or None if the training has to start again: the file is missing or
        damaged, or lacks this `entry` because another kind of engine wrote it."""
        try:
            saved = migrations.checkpoint(load_tensors(self.path), self.keys) if self.path else None
        except (FileNotFoundError, DamagedFile):
            return None
        return saved if saved and entry in saved else None

    def offer(self, content: Callable[[], dict[str, Any]]) -> None:
        """Call this between iterations. It saves if it is time, or if a signal is waiting."""
        if self.path and (self._held or time.monotonic() - self.saved_at >= self.seconds):
            save_tensors({**content(), "job": self.job}, self.path)
            self.saved_at = time.monotonic()
        self._deliver()

    def _hold(self, number: int, frame: FrameType | None) -> None:
        self._held.append(number)
        if self._held.count(number) > 1:  # a second Ctrl-C does not wait
            self._deliver()

    def _deliver(self) -> None:
        held, self._held = self._held, []
        for number in dict.fromkeys(held):
            present = signal.signal(number, self._handlers[number])
            try:
                signal.raise_signal(number)
            finally:
                signal.signal(number, present)

    @contextmanager
    def holding_signals(self) -> Iterator[None]:
        """Make a signal wait for the next `offer`, so that it finds the state whole and saved."""
        if self.path and threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if signal.getsignal(number) not in (None, signal.SIG_IGN):
                    self._handlers[number] = signal.signal(number, self._hold)
        try:
            yield
            self._deliver()
        finally:
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
