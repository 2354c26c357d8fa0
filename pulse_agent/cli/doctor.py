"""`pulse doctor`."""

from __future__ import annotations

import click

from pulse_agent.cli.invocation import find_project, json_option, print_json, project_option
from pulse_agent.doctor import examine
from pulse_agent.ui.terminal import say

_COLOURS = {"ok": None, "note": "yellow", "fault": "red"}


@click.command("doctor")
@click.option("--offline", is_flag=True, help="Send no request to the model or the approver.")
@json_option
@project_option
@click.pass_context
def command(ctx: click.Context, offline: bool, as_json: bool) -> None:
    """Check the model, the approver, the sandbox, the interpreter and the stores. Exits with 1 on a fault."""
    rows = []
    for name, health in examine(find_project(), online=not offline):
        rows.append({"check": name, **health._asdict()})
        if not as_json:
            say(f"{health.status:<6}{name:<13}{health.detail}", fg=_COLOURS[health.status])
            for line in health.remedy.splitlines():
                say(f"{'':<19}{line}")
    if as_json:
        print_json(rows)
    ctx.exit(int(any(row["status"] == "fault" for row in rows)))
