"""Laying out and reading back whole folders."""

import os
import random
import stat
from pathlib import Path

LARGE = 2_100_000


def weights(seed, size=LARGE):
    """Content that is too large to be kept as source is."""
    return random.Random(seed).randbytes(size)


def lay_out(files, root="."):
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def tree(root="."):
    """Every path below `root`, with its mode and its content or where it points."""
    found = {}
    for top, folders, files in os.walk(root):
        for path in (Path(top, name) for name in folders + files):
            if path.is_symlink():
                found[str(path.relative_to(root))] = os.readlink(path)
            else:
                content = path.read_bytes() if path.is_file() else None
                found[str(path.relative_to(root))] = (stat.S_IMODE(path.stat().st_mode), content)
    return found


def disk_use(root):
    """Bytes below `root`, counting each inode once."""
    return sum({(s := path.stat()).st_ino: s.st_size for path in Path(root).rglob("*") if path.is_file()}.values())
