"""Offering a function as an MCP tool."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from pulse_agent.errors import PulseError

Tool = Callable[..., Any]


def tool(server: MCPServer, description: str = "", read_only: bool = True) -> Callable[[Tool], Tool]:
    """The SDK hides the text of any error but its own, and Pulse's errors are written to be read."""

    def register(function: Tool) -> Tool:
        @functools.wraps(function)
        def explained(**arguments: Any) -> Any:
            try:
                return function(**arguments)
            except (PulseError, OSError) as error:
                raise ToolError(str(error)) from error

        hints = ToolAnnotations(read_only_hint=read_only, destructive_hint=False, open_world_hint=False)
        server.add_tool(explained, description=description or inspect.getdoc(function), annotations=hints)
        return function

    return register
