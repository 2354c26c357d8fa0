"""The `pulse_memory` tool."""

from __future__ import annotations

from pydantic import SkipValidation

from pulse_agent.agent.task import Task
from pulse_agent.agent.tools.tool import Arguments, Tool
from pulse_agent.memory.memories import PROPOSE_ADVICE, Memories
from pulse_agent.memory.record import Draft


class MemoryArguments(Arguments):
    # Checked one by one when they are filed, so that a bad item does not stop the others.
    items: list[SkipValidation[Draft]]


class ProposeMemory(Tool[MemoryArguments]):
    __doc__ = PROPOSE_ADVICE

    name = "pulse_memory"
    arguments = MemoryArguments

    def run(self, arguments: MemoryArguments, task: Task) -> str:
        results = Memories(task.project, task.gate.settings, task.gate.emit).propose(arguments.items, "Pulse's agent")
        return "\n".join(f"{number}. {filed.describe()}" for number, filed in enumerate(results, 1))
