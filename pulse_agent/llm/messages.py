"""What is sent to a model and what comes back. Messages have OpenAI's shape, which litellm translates."""

from __future__ import annotations

import json
import secrets
from dataclasses import dataclass, field
from typing import Any

from pulse_agent.llm.budget import Usage

Message = dict[str, Any]
CHARACTERS_PER_TOKEN = 3.2
"""Low on purpose: code and logs take more tokens than prose."""


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]
    problem: str = ""
    """Why the call could not be read, in which case it has no arguments."""
    id: str = field(default_factory=lambda: f"call_{secrets.token_hex(6)}")

    @classmethod
    def parse(cls, name: str, arguments: object) -> ToolCall:
        """`arguments` is an object, or JSON text of one."""
        if isinstance(arguments, str):
            try:
                arguments = json.loads(arguments.strip() or "{}", strict=False)
            except (ValueError, RecursionError) as error:
                return cls(name, {}, f"the arguments are not valid JSON ({error})")
        if not isinstance(arguments, dict):
            return cls(name, {}, "the arguments must be a JSON object")
        return cls(name, arguments)


@dataclass(frozen=True)
class Reply:
    text: str
    calls: tuple[ToolCall, ...] = ()
    usage: Usage = field(default_factory=Usage)
    finish: str = "stop"
    """The provider's reason for ending, such as "length" or "content_filter"."""
    opaque: dict[str, Any] = field(default_factory=dict)
    """Signed reasoning, which some providers need to be sent back."""

    def to_message(self) -> Message:
        """Providers reject a history with an empty message or unreadable arguments, so it has neither."""
        if not self.calls:
            return {"role": "assistant", "content": self.text if self.text.strip() else "(no reply)", **self.opaque}
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _json(call.arguments)}}
            for call in self.calls
        ]
        return {"role": "assistant", "content": self.text.strip() or None, "tool_calls": calls, **self.opaque}


def system(text: str) -> Message:
    return {"role": "system", "content": text}


def user(text: str) -> Message:
    return {"role": "user", "content": text}


def tool_result(call_id: str, text: str) -> Message:
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def estimate_tokens(value: Any) -> int:
    """A cautious count for text, a message or a list of messages, which needs no tokenizer."""
    text = value if isinstance(value, str) else _json(value)
    return int(len(text.encode("utf-8", "replace")) / CHARACTERS_PER_TOKEN)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
