"""The risk classifier: says, without running it, whether a shell command needs approval and why."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pulse_agent.project import Project
    from pulse_agent.safety.assessment import Assessment
    from pulse_agent.safety.risk.facts import CanKeep


def classify(command: str, project: Project, cwd: Path | None = None, can_keep: CanKeep | None = None) -> Assessment:
    """Assess `command` as run from `cwd` (by default the root). Without `can_keep`, undo is taken to have no cap."""
    from pulse_agent.safety.risk.classifier import assess

    return assess(command, project, cwd or project.root, can_keep or (lambda paths, only_removed: True))
