"""Starting a process so that everything it starts can be found and ended, also after Pulse itself has died."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

import psutil

from pulse_agent.system import shells
from pulse_agent.system.sandbox import Sandbox

# Blocks until Pulse closes the pipe, which the kernel does for it if it is killed.
_WATCHDOG = 'read -r line || { kill -s TERM -- "-$1" && sleep 2 && kill -s KILL -- "-$1"; }'
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)


class ProcessTree:
    """A process in a session of its own, and its descendants. As a context manager, it ends them all on the way out.

    Descendants that leave the session (torchrun's workers, daemons) are known by a variable that they inherit.
    """

    def __init__(
        self, argv: Sequence[str], *, env: Mapping[str, str], sandbox: Sandbox | None = None, **options: Any
    ) -> None:
        self._mark = f"_PULSE_TREE_{secrets.token_hex(6).upper()}"
        self._released = False
        self._earlier = {(process.pid, _started(process)) for process in psutil.process_iter()}
        start = sandbox.popen if sandbox else shells.popen
        self.process: subprocess.Popen[Any] = start(
            argv, env={**env, self._mark: "1"}, start_new_session=sys.platform != "win32", **options
        )
        self._watchdog = None if sys.platform == "win32" else _start_watchdog(self.process.pid)

    def __enter__(self) -> "ProcessTree":
        return self

    def __exit__(self, *error: object) -> None:
        if not self._released:
            self.end()

    def members(self) -> list[psutil.Process]:
        """Those that are still running."""
        found = {process for process in psutil.process_iter() if self._owns(process)}
        for process in list(found):
            with contextlib.suppress(psutil.Error):
                found.update(process.children(recursive=True))
        return [process for process in found if _running(process)]

    def release(self) -> None:
        """Leave the processes to run on without Pulse."""
        self._released = True
        if self._watchdog:
            self._watchdog.communicate(b"\n")
            self._watchdog = None

    def end(self, grace: float = 2.0) -> int:
        """Ask every member to stop, kill what is left after `grace` seconds, and say how many there were."""
        members = self.members()
        try:
            self._signal(members, signal.SIGTERM)
            _wait_for(members, grace)
        finally:  # A second Ctrl-C cuts the grace short, not the killing.
            self._kill(members)
            self.release()
        return len(members)

    def _kill(self, known: list[psutil.Process]) -> None:
        for _ in range(10 if known else 0):  # A member may have forked since it was listed.
            left = [*filter(_running, known), *self.members()]
            if not left:
                break
            self._signal(left, _KILL)
            _wait_for(left, 0.5)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(1)

    def _signal(self, members: list[psutil.Process], number: int) -> None:
        # The oldest first, so that a shell does not see its child die and go on to its next command.
        for process in sorted(members, key=lambda process: (_started(process), process.pid)):
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)

    def _owns(self, process: psutil.Process) -> bool:
        if (process.pid, _started(process)) in self._earlier:
            return False
        try:
            if sys.platform != "win32" and os.getsid(process.pid) == self.process.pid:
                return True
            return self._mark in process.environ()
        except (OSError, psutil.Error):
            return False


def _start_watchdog(group: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, "pulse-watchdog", str(group)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        start_new_session=True,
    )


def _started(process: psutil.Process) -> float:
    try:
        return process.create_time()
    except psutil.Error:
        return 0.0


def _running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _wait_for(members: list[psutil.Process], seconds: float) -> None:
    # psutil.wait_procs would reap the leader and lose its exit code.
    deadline = time.monotonic() + seconds
    while any(map(_running, members)) and time.monotonic() < deadline:
        time.sleep(0.01)
