"""What the journal reports."""

from dataclasses import dataclass

from pulse_agent.events import Event


@dataclass(frozen=True)
class Recorded(Event):
    """A change was added to the history."""

    type = "recorded"
    id: int
    title: str
    files: int


@dataclass(frozen=True)
class Reversed(Event):
    """A change was undone, or redone."""

    type = "reversed"
    id: int
    title: str
    undone: bool
