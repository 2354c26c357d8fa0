"""Treating a request to terminate as Ctrl-C or as an exit, so that work is saved and commands are ended."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from types import FrameType


class Terminated(SystemExit):
    """Unwinds a program for which Ctrl-C does not mean leaving."""


def termination_as_interrupt() -> AbstractContextManager[None]:
    return _on_termination(signal.default_int_handler)


def termination_as_exit() -> AbstractContextManager[None]:
    """Only the first signal counts: a closing terminal and its shell each send one."""
    received = threading.Lock()

    def leave(number: int, frame: FrameType | None) -> None:
        if received.acquire(blocking=False):
            raise Terminated(128 + number)

    return _on_termination(leave)


@contextlib.contextmanager
def _on_termination(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """A signal that is being ignored, as under nohup, stays ignored."""
    named = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    in_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in named if in_main and signal.getsignal(number) is signal.SIG_DFL]
    for number in taken:
        signal.signal(number, handler)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
