"""Files inside the project that only a person may change.

The sandbox can allow a folder but not except a part of it, so these are compared after each command instead.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from pulse_agent.changes.edit import FileEdit
from pulse_agent.project import SETTINGS_FILE, Project

GUARDED = {
    SETTINGS_FILE: "Pulse's settings",
    ".git/hooks": "git's hooks, which run outside the sandbox",
    ".pulse-memory": "the team's confirmed memories",
}
NOT_FOR_EDITS = {**GUARDED, ".git": "git's own files", ".pulse": "Pulse's record of runs"}
"""Commands write to the last two in their ordinary work, but an edit has no business there."""


def why_guarded(project: Project, path: Path) -> str | None:
    # Folded, because on macOS and Windows PULSE.JSON is the same file.
    real = Path(str(project.resolve(path)).casefold())
    places = {project.resolve(name): what for name, what in NOT_FOR_EDITS.items()}
    if not project.root.is_relative_to(project.home):
        places[project.home] = "Pulse's own state"
    return next((what for place, what in places.items() if real.is_relative_to(str(place).casefold())), None)


class GuardedFiles:
    """The guarded files as they were when this was made."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._before = self._read()
        self._modes = {path: path.stat().st_mode for path in self._before}

    def repairs(self) -> list[FileEdit]:
        """The edits that put back whatever has changed since."""
        now = self._read()
        edits = [FileEdit(path, now.get(path), self._before.get(path)) for path in sorted({*now, *self._before})]
        return [edit for edit in edits if edit.before != edit.after]

    def restore_modes(self) -> None:
        for path, mode in self._modes.items():
            with contextlib.suppress(OSError):
                if path.stat().st_mode != mode:
                    path.chmod(mode)

    def _read(self) -> dict[Path, bytes]:
        contents = {}
        for path in self._paths():
            with contextlib.suppress(OSError):
                if path.is_file() and path.suffix != ".sample":
                    contents[path] = path.read_bytes()
        return contents

    def _paths(self) -> Iterator[Path]:
        for name in GUARDED:
            yield self._project.root / name
            for folder, _, names in os.walk(self._project.root / name):
                yield from (Path(folder, name) for name in names)
