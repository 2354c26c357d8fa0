"""What is at a path at one moment."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from typing import Any, Final, NamedTuple

FILE: Final = "file"
FOLDER: Final = "folder"
LINK: Final = "link"
SPECIAL: Final = "special"

_KEY = re.compile(r"[0-9a-f-]+")


class State(NamedTuple):
    """A path with nothing at it has the state None."""

    kind: str
    mode: int = 0
    key: str = ""
    """Where a link points. For a file, the SHA-256 of its content, or else a stamp of its inode, size and times."""
    size: int = 0
    modified: int = 0
    """Nanoseconds."""
    inode: int = 0

    @property
    def hashed(self) -> bool:
        return self.kind == FILE and "-" not in self.key

    @property
    def stamped(self) -> bool:
        """Large files and bulk data are never read, so they are known by their stamp alone."""
        return self.kind == FILE and "-" in self.key

    @property
    def touched(self) -> int:
        """The time in a stamp that no program can set: when the inode last changed."""
        return int(self.key.rpartition("-")[2], 16)

    @property
    def identity(self) -> tuple[int, int, int]:
        """What a move or a new hard link leaves as it was."""
        return self.inode, self.size, self.modified

    @classmethod
    def decode(cls, stored: Any) -> State | None:
        """Raises ValueError or TypeError on anything that was not a state."""
        if stored is None:
            return None
        kind, mode, key, size, modified, inode = stored
        if kind not in (FILE, FOLDER, LINK) or (kind == FILE and not _KEY.fullmatch(key)):
            raise ValueError("not a state")
        return cls(kind, int(mode), str(key), int(size), int(modified), int(inode))


class Entry(NamedTuple):
    """How one path changed."""

    path: str
    before: State | None
    after: State | None

    @classmethod
    def decode(cls, stored: Any, root: str = "") -> Entry:
        path, before, after = stored
        return cls(os.path.normpath(os.path.join(root, path)), State.decode(before), State.decode(after))


def state_of(path: str) -> State | None:
    """The state of a path without reading it, and without following a link."""
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return State(LINK, key=os.readlink(path))
    except (FileNotFoundError, NotADirectoryError):
        return None
    mode, size, modified, inode = stat.S_IMODE(status.st_mode), status.st_size, status.st_mtime_ns, status.st_ino
    if stat.S_ISREG(status.st_mode):
        return State(FILE, mode, f"{inode:x}-{size:x}-{modified:x}-{status.st_ctime_ns:x}", size, modified, inode)
    if stat.S_ISDIR(status.st_mode):
        return State(FOLDER, mode, "", 0, modified, inode)
    return State(SPECIAL)


def is_folder(state: State | None) -> bool:
    return state is not None and state.kind == FOLDER


def same_content(one: State | None, other: State | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.kind != other.kind:
        return False
    if one.stamped or other.stamped:
        # Not the inode, because a restored copy has a new one.
        return (one.size, one.modified) == (other.size, other.modified)
    return one.key == other.key


def same(one: State | None, other: State | None) -> bool:
    return same_content(one, other) and (one is None or other is None or one.mode == other.mode)


def holds(path: str, state: State | None) -> bool:
    """Whether `path` has the content of `state` now."""
    live = state_of(path)
    if live and state and live.kind == FILE and state.hashed:
        if live.size != state.size:
            return False
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == state.key
    return same_content(live, state)


def default_mode(kind: str) -> int:
    # The mask can only be read by setting it, so for that instant set one that is safe for other threads.
    mask = os.umask(0o077)
    os.umask(mask)
    return (0o777 if kind == FOLDER else 0o666) & ~mask
