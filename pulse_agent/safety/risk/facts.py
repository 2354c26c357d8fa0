"""Counting what is at stake in a reason's targets, and asking git what it knows about them."""

import functools
import os
import stat
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pulse_agent.project import Project
from pulse_agent.safety.assessment import Facts

CanKeep = Callable[[Sequence[Path], bool], bool]
"""Whether undo can keep these paths, and given that they are only removed, which needs no room for a copy."""
MOST_FILES = 50_000


def ask_git(folder: Path, *arguments: str) -> list[str]:
    """The NUL-separated answer of a read-only git command; none where there is no git or no repository."""
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return []
    return [name for name in os.fsdecode(done.stdout).split("\0") if name]


class Census:
    def __init__(self, project: Project, can_keep: CanKeep) -> None:
        self._project = project
        self._can_keep = can_keep
        self._left = 4 * MOST_FILES

    @functools.cached_property
    def _tracked(self) -> set[str]:
        root = self._project.root
        return {os.path.normpath(os.path.join(root, name)) for name in ask_git(root, "ls-files", "-z")}

    def facts(self, targets: Sequence[Path], only_removed: bool) -> Facts:
        sizes: dict[str, int] = {}
        limit = min(MOST_FILES, self._left)
        for name, size in (file for target in targets for file in _files(str(target))):
            if len(sizes) >= limit:
                break
            sizes[name] = size
        self._left -= len(sizes)
        # A link is kept as a link, so it is its folder that has to be in the project.
        inside = all(self._project.may_write(path.parent if os.path.islink(path) else path) for path in targets)
        return Facts(
            files=len(sizes),
            bytes=sum(sizes.values()),
            tracked=len(self._tracked.intersection(sizes)),
            recoverable=inside and self._can_keep(targets, only_removed),
            at_least=len(sizes) >= limit,
        )


def _files(top: str) -> Iterator[tuple[str, int]]:
    waiting = [top]
    while waiting:
        path = waiting.pop()
        try:
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode):
                waiting += [os.path.join(path, name) for name in os.listdir(path)]
            else:
                yield path, status.st_size if stat.S_ISREG(status.st_mode) else 0
        except OSError:
            continue
