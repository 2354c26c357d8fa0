"""Noticing that the user wants a run to end, even if its script takes the interrupt quietly and exits with 0."""

from __future__ import annotations

import functools
import signal
import threading
from collections.abc import Callable
from types import FrameType

from pulse_agent.runs.job import Job


class Interrupts:
    def __init__(self) -> None:
        self.seen = False
        self._job: Job | None = None

    def listen_during(self, job: Job) -> None:
        """Go in front of the handlers by which the job passes signals on. Its end removes both."""
        if job is self._job or threading.current_thread() is not threading.main_thread():
            return
        self._job = job
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(forward := signal.getsignal(number)):
                signal.signal(number, functools.partial(self._note, forward))

    def _note(self, forward: Callable[[int, FrameType | None], object], number: int, frame: FrameType | None) -> None:
        self.seen = True
        forward(number, frame)
