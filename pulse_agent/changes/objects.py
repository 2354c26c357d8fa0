"""Small files, kept once each under the hash of their content."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

from pulse_agent.changes.states import State
from pulse_agent.system.files import TEMPORARY_SUFFIX, write_atomically


class Objects:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._prefix = f"{folder}{os.sep}"

    def put(self, content: bytes, like: State, *, durable: bool = False) -> State:
        """Keep `content`, and return `like` as the state that has it. Flushing is too slow for whole snapshots."""
        state = like._replace(key=hashlib.sha256(content).hexdigest(), size=len(content))
        if self.get(state) is not None:
            return state
        if durable:
            write_atomically(self.folder / state.key, content)
            return state
        partial = self.folder / f"partial{TEMPORARY_SUFFIX}"
        try:
            partial.write_bytes(content)
            partial.replace(self.folder / state.key)
        except OSError:
            with contextlib.suppress(OSError):
                partial.unlink()
            raise
        return state

    def has(self, key: str, size: int) -> bool:
        try:
            return os.stat(self._prefix + key).st_size == size
        except OSError:
            return False

    def get(self, state: State) -> bytes | None:
        """None if the content is gone or damaged."""
        try:
            content = (self.folder / state.key).read_bytes()
        except OSError:
            return None
        return content if hashlib.sha256(content).hexdigest() == state.key else None

    def sizes(self) -> dict[str, int]:
        with os.scandir(self.folder) as entries:
            return {entry.name: entry.stat().st_size for entry in entries}
