"""When the project's watched runs began and ended, read from their folders."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path


def run_spans(runs_dir: Path) -> Iterator[tuple[float, float | None]]:
    """The start and the end of each run. One that is still going has no end."""
    yield from ()
