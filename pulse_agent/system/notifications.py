"""Sending notifications through apprise or a command of the user's, without ever holding up the work."""

from __future__ import annotations

import logging
import os
import queue
import subprocess
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pulse_agent.errors import PulseError
from pulse_agent.events import Emit, Notice
from pulse_agent.system.process_tree import ProcessTree
from pulse_agent.system.shells import shell_argv

COMMAND_SECONDS = 20.0
CLOSING_SECONDS = 25.0


@dataclass(frozen=True)
class Notification:
    occasion: str
    title: str
    message: str


Deliver = Callable[[Notification], None]


class Notifier:
    """Each destination has a thread of its own, so that one that hangs delays neither the work nor the others."""

    def __init__(self, urls: Sequence[str], command: str | None, cwd: Path, warn: Emit) -> None:
        # A URL holds its own password, so a warning names only its scheme.
        self._channels = [
            _Channel(f"{url.partition('://')[0]}://" if "://" in url else "notify", partial(_post, url), warn)
            for url in urls
        ]
        if command:
            self._channels.append(_Channel("notify_command", partial(_run, command, cwd, dict(os.environ)), warn))

    def send(self, notification: Notification) -> None:
        for channel in self._channels:
            channel.waiting.put(notification)

    def close(self, seconds: float = CLOSING_SECONDS) -> None:
        """Wait, for no longer than `seconds` in all, for what has not gone out yet."""
        for channel in self._channels:
            channel.waiting.put(None)
        for channel in self._channels:
            channel.join(seconds / len(self._channels))
            if channel.is_alive():
                channel.give_up()


class _Channel(threading.Thread):
    def __init__(self, name: str, deliver: Deliver, warn: Emit) -> None:
        super().__init__(name=name, daemon=True)
        self.waiting: queue.SimpleQueue[Notification | None] = queue.SimpleQueue()
        self._deliver, self._warn = deliver, warn
        self._warned = self._given_up = False
        self.start()

    def run(self) -> None:
        while (notification := self.waiting.get()) and not self._given_up:
            try:
                self._deliver(notification)
            except Exception as error:
                self._fail(str(error) if isinstance(error, PulseError) else type(error).__name__)

    def give_up(self) -> None:
        self._given_up = True
        self._fail("it took too long")

    def _fail(self, why: str) -> None:
        if not self._warned:
            self._warned = True
            self._warn(Notice(f"A notification through {self.name} was not sent: {why}.", warning=True))


def _post(url: str, notification: Notification) -> None:
    import apprise

    logging.getLogger("apprise").propagate = False
    service = apprise.Apprise()
    if not service.add(url):
        raise PulseError("apprise does not understand this URL")
    if not service.notify(title=notification.title, body=notification.message, body_format="text"):
        raise PulseError("the service refused it or could not be reached")


def _run(command: str, cwd: Path, environment: dict[str, str], notification: Notification) -> None:
    """The text travels in variables, so that nothing a model or a script wrote becomes part of a command."""
    text = {f"PULSE_{name.upper()}": value.replace("\0", "") for name, value in vars(notification).items()}
    silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with ProcessTree(shell_argv(command), env={**environment, **text}, sandbox=None, cwd=cwd, **silent) as tree:
        try:
            code = tree.process.wait(COMMAND_SECONDS)
        except subprocess.TimeoutExpired:
            raise PulseError(f"it ran for more than {COMMAND_SECONDS:g} s") from None
    if code:
        raise PulseError(f"it exited with code {code}")
