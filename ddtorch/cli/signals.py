"""Keeping a scheduler's signals from being taken for a fault of the point that they interrupt."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any


class _Signalled(BaseException):
    """Carries a signal handler's error past the code that makes errors into `failed` rows."""


def _carrying(handler: Callable[..., Any]) -> Callable[[int, FrameType | None], None]:
    def handle(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except Exception as error:
            raise _Signalled(error) from None

    return handle


@contextmanager
def submitit_errors_end_the_job() -> Iterator[None]:
    """When submitit may not requeue a job that is out of time, its signal handler raises an error
    in whatever code is running. Within this block, that error ends the block."""
    with ExitStack() as stack:
        for number in signal.valid_signals():
            handler: Any = signal.getsignal(number)
            if getattr(handler, "__module__", "").startswith("submitit."):
                signal.signal(number, _carrying(handler))
                stack.callback(signal.signal, number, handler)
        try:
            yield
        except _Signalled as carrier:
            raise carrier.args[0] from None
