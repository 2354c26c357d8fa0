"""`pulse mcp`: serve Pulse's tools to other agents."""

from __future__ import annotations

import sys

import click

from pulse_agent.cli.invocation import find_project, project_option
from pulse_agent.serve.mcp.server import DEFAULT_SETS, TOOL_SETS, build_server
from pulse_agent.ui.terminal import say, show


def _tool_sets(ctx: click.Context, parameter: click.Parameter, value: str) -> list[str]:
    names = list(dict.fromkeys(filter(None, (name.strip().lower() for name in value.split(",")))))
    if not names or not TOOL_SETS.keys() >= set(names):
        raise click.BadParameter(f"{value!r} is not a list of tool sets. Choose from {', '.join(TOOL_SETS)}.")
    return names


@click.command()
@click.option(
    "--tools",
    metavar="SET,…",
    default=",".join(DEFAULT_SETS),
    show_default=True,
    callback=_tool_sets,
    help=f"Any of {', '.join(TOOL_SETS)}.",
)
@project_option
def command(tools: list[str]) -> None:
    """Serve Pulse's tools over MCP, on standard input and output. `pulse init` tells a host to start this."""
    from pulse_agent.serve.served import Served

    server = build_server(Served(find_project(), show), tools)
    if sys.stdin.isatty():
        say("Waiting for an MCP client on standard input. `pulse init` connects one; Ctrl-D ends this.", err=True)
    server.run("stdio")
