"""Where the agent meets memory: the context for each prompt, and the prompts of saved conversations."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from pulse_agent.agent.conversation import Conversation, saved_conversations
from pulse_agent.errors import BadInput
from pulse_agent.memory.dictation import take_dictation
from pulse_agent.memory.memories import Memories
from pulse_agent.memory.recall import recall_context
from pulse_agent.project import Project
from pulse_agent.safety.gate import Gate


def memory_context(gate: Gate, typed_by_user: bool = False) -> Callable[[str], str | None]:
    """A context provider that recalls.

    With `typed_by_user` it also keeps each "remember that …", confirmed. That is only for prompts that hold nothing
    but a person's own words: a loop's or a repair's prompt quotes files and output, which an agent can write.
    """

    def provide(prompt: str) -> str | None:
        memories = Memories(gate.project, gate.settings, gate.emit)
        recalled = recall_context(memories, prompt)
        kept = take_dictation(memories, prompt) if typed_by_user else ""
        text = "\n".join(filter(None, (recalled, kept)))
        return f"<memory>\n{text.replace('</memory', '< /memory')}\n</memory>" if text else None

    return provide


def saved_prompts(project: Project) -> Iterator[str]:
    """What the user typed in this project's conversations. One that cannot be read is passed over."""
    for identifier, _ in saved_conversations(project):
        with contextlib.suppress(BadInput):
            yield from Conversation.load(project, identifier).tasks
