"""How lower layers speak: they emit events and are handed a way to ask. Each package defines its own events."""

from __future__ import annotations

import dataclasses
import enum
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar


@dataclass(frozen=True)
class Event:
    """Something that happened. The terminal, `--json`, the agent log and signals all read the same events."""

    type: ClassVar[str]

    def describe(self) -> str:
        """Plain text for a person, or nothing if the event is not worth a line."""
        return ""

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type, **jsonable(self)}


@dataclass(frozen=True)
class Notice(Event):
    """Something that the user should know and need not answer."""

    type = "notice"
    message: str
    warning: bool = False

    def describe(self) -> str:
        return self.message


@dataclass(frozen=True)
class Question:
    """A yes-or-no question for the user, with what they need in order to answer it."""

    prompt: str
    details: tuple[str, ...] = ()
    diff: str = ""


Emit = Callable[[Event], None]
Ask = Callable[[Question], bool | None]
"""Answers None when there is nobody to ask."""


def ignore(event: Event) -> None:
    """The `Emit` of a caller that does not listen."""


def nobody(question: Question) -> None:
    """The `Ask` of a command that never prompts."""


def broadcast(*listeners: Emit) -> Emit:
    def emit(event: Event) -> None:
        for listener in listeners:
            listener(event)

    return emit


def jsonable(value: Any) -> Any:
    """Dataclasses, paths, enums and containers of them, as plain JSON values."""
    if dataclasses.is_dataclass(value):
        return {field.name: jsonable(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [jsonable(item) for item in value]
    return value
