"""The agent's tools, one a file, and running a call to one of them."""

from __future__ import annotations

from collections.abc import Sequence

from pulse_agent.agent.task import Denied, Task
from pulse_agent.agent.tools.edit import Edit
from pulse_agent.agent.tools.lint import Lint
from pulse_agent.agent.tools.listing import List
from pulse_agent.agent.tools.read import Read
from pulse_agent.agent.tools.search import Search
from pulse_agent.agent.tools.shell import Shell
from pulse_agent.agent.tools.tool import AnyTool, Arguments, Tool
from pulse_agent.agent.tools.write import Write
from pulse_agent.errors import PulseError, Stopped
from pulse_agent.llm.messages import ToolCall

__all__ = ["AnyTool", "Arguments", "Tool", "core_tools", "dispatch"]


def core_tools() -> list[AnyTool]:
    return [Read(), Search(), List(), Edit(), Write(), Shell(), Lint()]


def dispatch(call: ToolCall, tools: Sequence[AnyTool], task: Task) -> tuple[str, str]:
    """The outcome, and what to tell the model. Only what ends the whole turn is raised."""
    tool = next((tool for tool in tools if tool.name == call.name), None)
    if call.problem:
        return "error", f"Error: {call.problem}. Send the call again."
    if tool is None:
        return "error", f"Error: unknown tool {call.name!r}. The tools are {', '.join(each.name for each in tools)}."
    try:
        return "ok", tool.run(tool.validate(call.arguments), task)
    except (Stopped, BrokenPipeError):
        raise
    except Denied as denial:
        return "denied", str(denial)
    except PulseError as error:
        return "error", f"Error: {error}"
    except Exception as error:
        # A task left alone for an hour should not end because one tool met one odd file.
        return "error", f"Error: {call.name} failed ({type(error).__name__}: {error})."
