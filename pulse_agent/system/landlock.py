"""Landlock's three system calls, as far as Pulse uses them: to confine writes."""

import ctypes
import errno
import functools
import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

# These numbers are the same on every architecture that trains models.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38

_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_REFER = 1 << 13  # Version 2. Without it, every rename between folders fails.
_TRUNCATE = 1 << 14  # Version 3.


def _call(number: int, *arguments: int | bytes | None) -> int:
    values = [ctypes.c_long(value) if isinstance(value, int) else value for value in (number, *arguments)]
    result = int(ctypes.CDLL(None, use_errno=True).syscall(*values))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@functools.cache
def version() -> int:
    """The kernel's Landlock version: 0 where it has none, -1 where it is built in but switched off."""
    if sys.platform != "linux":
        return 0
    try:
        return _call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError as error:
        return -1 if error.errno == errno.EOPNOTSUPP else 0


def confine_this_thread(writable: Iterable[Path]) -> None:
    """From now on the calling thread, and every process that it starts, can write only beneath `writable`."""
    rights = _WRITE_FILE | _REMOVE_AND_MAKE | _REFER | (_TRUNCATE if version() >= 3 else 0)
    ruleset = _call(_CREATE_RULESET, rights.to_bytes(8, sys.byteorder), 8, 0)
    try:
        for path in writable:
            _allow(ruleset, path, rights)
        ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
        _call(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: Path, rights: int) -> None:
    if sys.platform != "linux":
        return
    try:
        # Paths arrive resolved. One that has become a link since must not grant what it points at.
        descriptor = os.open(path, os.O_PATH | os.O_CLOEXEC | os.O_NOFOLLOW)
    except OSError:
        return
    try:
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            rights &= _WRITE_FILE | _TRUNCATE
        rule = rights.to_bytes(8, sys.byteorder) + descriptor.to_bytes(4, sys.byteorder)
        _call(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    finally:
        os.close(descriptor)
