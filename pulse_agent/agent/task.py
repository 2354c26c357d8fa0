"""One task in progress: what its tools may use, and the counts that bound it."""

from __future__ import annotations

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from pulse_agent.agent.events import Status, TurnEnded
from pulse_agent.agent.training import StartedRuns
from pulse_agent.errors import Refused
from pulse_agent.llm.budget import Budget
from pulse_agent.project import Project
from pulse_agent.safety import agent_log
from pulse_agent.safety.approval import Decision, Request
from pulse_agent.safety.assessment import Reason
from pulse_agent.safety.gate import Gate

MOST_DENIALS = 3
MOST_EDIT_RETRIES = 4
_WORD = re.compile(r"[\w./\\~-]*\w")


class Denied(Refused):
    """The approver said no."""


@dataclass
class Task:
    text: str
    """The user's words, which are what the approver judges by."""
    gate: Gate
    budget: Budget
    runs: StartedRuns = field(default_factory=StartedRuns)
    conversation: str = ""
    """Its id, with which the undo labels of its tasks begin."""
    output_limit: int = 24_000
    """Characters in one tool result."""
    turns: int = 0
    changed: dict[str, None] = field(default_factory=dict)
    """The files changed so far, in order."""
    denials: int = 0
    """In a row. What needs no approval neither counts nor starts the count again."""
    unanswered: Decision | None = None
    refused_edits: Counter[Path] = field(default_factory=Counter)
    """For each file, since its last edit that worked."""

    @property
    def project(self) -> Project:
        return self.gate.project

    def require(self, decision: Decision) -> None:
        """Every tool passes the gate's decision through here. Raises `Denied` unless it is an approval."""
        if decision.by != "policy":
            self.denials = 0 if decision.approved else self.denials + 1
        if decision.unanswered:
            self.unanswered = decision
        if not decision.approved:
            who = "Declined" if decision.unanswered else f"Denied by {decision.by}"
            raise Denied(f"{who}: {decision.reason}\nNothing was done. Take a safer way, or explain and stop.")

    def require_approval(self, action: str, reason: Reason, irreversible: tuple[str, ...] = ()) -> None:
        """For an action that is neither a command nor an edit, and that no classifier has therefore flagged."""
        request = Request("command", action, self.project.root, self.gate.task, "", (reason,), irreversible)
        decided = agent_log.Decided(request, self.gate.approver.decide(request))
        agent_log.record(self.project, decided)
        self.gate.emit(decided)
        self.require(decided.decision)

    def check_limits(self) -> None:
        if self.denials >= MOST_DENIALS:
            raise TurnEnded(Status.DENIED, f"Stopped after {MOST_DENIALS} denials in a row. `pulse log` lists them.")
        for path, count in self.refused_edits.items():
            if count > MOST_EDIT_RETRIES:
                problem = f"{self.project.label(path)}: stopped after {count} edits in a row that could not be applied."
                raise TurnEnded(Status.FAILED, problem)

    def locate(self, name: str, *, to_write: bool = False) -> Path:
        """The path that a model's words name. It is in the project, once links are followed, or this raises."""
        if "\0" in name:
            raise Refused("A path cannot contain a NUL character.")
        path = self.project.root / os.path.expanduser(name)
        if not self.project.may_read(path):
            raise Refused(f"{name}: this is outside the project ({self.project.root}), or a link that leads out of it.")
        if to_write and not self.project.may_write(path):
            raise Refused(f"{name}: this is in a data folder, which may be read but not changed.")
        return path

    def outside_its_files(self, labels: list[str]) -> list[str]:
        """Those of `labels` that the user did not name, by path, file name or folder; none if no file was named."""
        words = {word.replace("\\", "/").removeprefix("./") for word in _WORD.findall(self.text)}
        named = [self.project.resolve(word) for word in words]
        if not any(map(os.path.isfile, named)) and not any(Path(label).name in words for label in self.changed):
            return []
        return [
            label
            for label in labels
            if Path(label).name not in words and not any(map(self.project.resolve(label).is_relative_to, named))
        ]
