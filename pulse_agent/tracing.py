"""The events by which a workflow says which phase it is in and what came of it. Signals are made from these."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pulse_agent.events import Emit, Event

RUN_WATCHER = "pulse_agent.run_watcher"
GOAL_LOOP = "pulse_agent.goal_loop"

Result = Literal["success", "partial_success", "failure", "timeout"]
Convergence = Literal["converged", "partial", "diverged"]


@dataclass(frozen=True)
class Traced(Event):
    loop: str
    trace: str
    phase: str


@dataclass(frozen=True)
class PhaseChanged(Traced):
    type = "phase"
    status: Literal["running", "ok", "error"]


@dataclass(frozen=True)
class ActionJudged(Traced):
    type = "outcome"
    action: str
    result: Result
    causes: tuple[str, ...]
    evidence: Mapping[str, Any]


@dataclass(frozen=True)
class WorkEnded(Traced):
    type = "consolidation"
    convergence: Convergence
    kept: tuple[str, ...]
    counts: Mapping[str, float]


class Trace:
    """One pass round a loop. Its phases are those of the loop's manifest, and they never overlap."""

    def __init__(self, loop: str, emit: Emit) -> None:
        self.loop, self.emit, self.id = loop, emit, uuid.uuid4().hex

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self.emit(PhaseChanged(self.loop, self.id, name, "running"))
        try:
            yield
        except BaseException:
            self.emit(PhaseChanged(self.loop, self.id, name, "error"))
            raise
        self.emit(PhaseChanged(self.loop, self.id, name, "ok"))

    def judged(self, action: str, result: Result, causes: Sequence[str], **evidence: Any) -> None:
        """A fix was proved or rolled back, or an iteration finished. `causes` name what led to the action."""
        self.emit(ActionJudged(self.loop, self.id, "judge", action, result, tuple(causes), evidence))

    def ended(self, convergence: Convergence, kept: Sequence[str] = (), **counts: float) -> None:
        with self.phase("conclude"):
            self.emit(WorkEnded(self.loop, self.id, "conclude", convergence, tuple(kept), counts))
