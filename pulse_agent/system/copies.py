"""The cheapest way that a filesystem offers to give a file's content a second name."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from pathlib import Path

_FICLONE = 0x40049409


def copy_file(source: str | Path, destination: str | Path) -> None:
    """Make an independent copy with the same time, by reflink where that is possible. A failure leaves nothing."""
    status = os.stat(source)
    try:
        if not _reflink(source, destination):
            shutil.copyfile(source, destination)
        os.utime(destination, ns=(status.st_atime_ns, status.st_mtime_ns))
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(destination)
        raise


def try_link(source: str | Path, destination: str | Path) -> bool:
    """Make a hard link. False across filesystems, and on those that have no links."""
    try:
        os.link(source, destination)
    except OSError:
        return False
    return True


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    if not try_link(source, destination):
        copy_file(source, destination)


def take_owner(path: str, like: str) -> None:
    """Keep a file that root or a colleague rewrites in the hands of its owner and group, as far as that is allowed."""
    if sys.platform == "win32":
        return
    with contextlib.suppress(OSError):
        status = os.lstat(like)
        os.lchown(path, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)


def is_mine(path: Path) -> bool:
    return sys.platform == "win32" or path.lstat().st_uid == os.geteuid()


def _reflink(source: str | Path, destination: str | Path) -> bool:
    if sys.platform == "darwin":
        import ctypes

        return bool(ctypes.CDLL(None).clonefile(os.fsencode(source), os.fsencode(destination), 0) == 0)
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError), open(source, "rb") as original, open(destination, "wb") as clone:
            fcntl.ioctl(clone.fileno(), _FICLONE, original.fileno())
            return True
    return False
