"""Writes that a crash cannot leave half done."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import stat
from pathlib import Path
from typing import Any

TEMPORARY_SUFFIX = ".pulse-tmp"


def write_atomically(path: Path, content: bytes, mode: int | None = None) -> None:
    """Replace the file's content in one step. A link is written through, and the mode is kept unless one is given."""
    if path.is_char_device() or path.is_fifo():
        # Such as /dev/stdout. Renaming would put a plain file in its place.
        path.write_bytes(content)
        return
    target = Path(os.path.realpath(path))
    if mode is None:
        with contextlib.suppress(FileNotFoundError):
            mode = stat.S_IMODE(target.stat().st_mode)
    temporary = target.with_name(f".{secrets.token_hex(6)}{TEMPORARY_SUFFIX}")
    try:
        with open(temporary, "xb") as file:
            if mode is not None:
                os.chmod(temporary, mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_json(path: Path, value: Any, mode: int | None = None) -> None:
    write_atomically(path, json.dumps(value, indent=2).encode() + b"\n", mode)


def append_json_line(path: Path, value: Any) -> None:
    """Add one record in one write, so that processes do not interleave. A torn last line is closed first."""
    with open(path, "a+b", buffering=0) as file:
        torn = False
        if file.seek(0, os.SEEK_END):
            file.seek(-1, os.SEEK_END)
            torn = file.read(1) != b"\n"
        file.write(b"\n" * torn + json.dumps(value).encode() + b"\n")
