"""Keeping what is typed ahead off a part of the screen that is being redrawn."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

_LOCAL_MODES = 3


@contextlib.contextmanager
def unechoed() -> Iterator[None]:
    """The keys still reach the next prompt, and Ctrl-C still interrupts. Windows echoes only while a line is read."""
    if sys.platform == "win32" or not sys.stdin.isatty():
        yield
    else:
        import termios

        def switch(echo: int) -> int:
            with contextlib.suppress(termios.error):  # The terminal may be gone.
                modes = termios.tcgetattr(sys.stdin)
                before, modes[_LOCAL_MODES] = modes[_LOCAL_MODES], modes[_LOCAL_MODES] & ~termios.ECHO | echo
                termios.tcsetattr(sys.stdin, termios.TCSANOW, modes)
                return int(before & termios.ECHO)
            return 0

        echoed = switch(0)
        try:
            yield
        finally:
            switch(echoed)
