"""What a loop reports as it works."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from pulse_agent.events import Event


class Status(enum.StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    BLOCKED = "blocked"
    COMPLETE = "complete"
    EXHAUSTED = "exhausted"
    ABORTED = "aborted"
    FAILED = "failed"

    @property
    def is_final(self) -> bool:
        """Every other loop that has stopped can be resumed."""
        return self in (Status.COMPLETE, Status.ABORTED)


@dataclass(frozen=True)
class LoopStarted(Event):
    type = "loop_started"
    loop: str
    goal: str
    resumed: bool


@dataclass(frozen=True)
class IterationStarted(Event):
    type = "iteration_started"
    loop: str
    number: int
    most: int

    def describe(self) -> str:
        return f"Iteration {self.number} of at most {self.most}"


@dataclass(frozen=True)
class Checked(Event):
    type = "check"
    command: str
    exit_code: int
    output: str

    def describe(self) -> str:
        verdict = f"failed with exit code {self.exit_code}" if self.exit_code else "passed"
        return f"The check {verdict}: {self.command}\n{self.output}".rstrip()


@dataclass(frozen=True)
class IterationEnded(Event):
    type = "iteration_ended"
    loop: str
    number: int
    account: str
    summary: str

    def describe(self) -> str:
        return f"Iteration {self.number}: {self.account}"


@dataclass(frozen=True)
class LoopStopped(Event):
    type = "loop_stopped"
    loop: str
    goal: str
    status: Status
    reason: str

    def describe(self) -> str:
        return f"Loop {self.loop}: {self.status}. {self.reason}"
