"""`pulse log`."""

from __future__ import annotations

import click

from pulse_agent.cli.invocation import find_project, json_option, print_json, project_option
from pulse_agent.ui.decisions import read_decisions, show_decisions


@click.command("log")
@click.option("--limit", "-n", type=click.IntRange(1), metavar="N", help="Only the newest N.")
@click.option("--denied", is_flag=True, help="Only what was denied or declined.")
@click.option("--verbose", "-v", is_flag=True, help="Also show each task and diff.")
@json_option
@project_option
def command(limit: int | None, denied: bool, verbose: bool, as_json: bool) -> None:
    """Show each command and edit that reached the gate, who approved or denied it, and why. Oldest first."""
    entries = read_decisions(find_project(), limit, denied_only=denied)
    if as_json:
        print_json(entries)
    else:
        show_decisions(entries, verbose=verbose)
