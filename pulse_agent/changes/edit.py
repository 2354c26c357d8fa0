"""A proposed change to one file."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass
from pathlib import Path

_LINE = re.compile(r"[^\n]*\n|[^\n]+")


@dataclass(frozen=True)
class FileEdit:
    """`before` and `after` are the whole content; None means that the file is absent."""

    path: Path
    before: bytes | None
    after: bytes | None

    def diff(self, label: str) -> str:
        """A unified diff in which the file is called `label`."""
        if any(b"\0" in (content or b"") for content in (self.before, self.after)):
            return f"Binary file {label} differs\n"
        lines = difflib.unified_diff(
            _lines(self.before),
            _lines(self.after),
            "/dev/null" if self.before is None else f"a/{label}",
            "/dev/null" if self.after is None else f"b/{label}",
        )
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _lines(content: bytes | None) -> list[str]:
    return _LINE.findall((content or b"").decode("utf-8", "surrogateescape"))
