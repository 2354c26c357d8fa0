"""`pulse report`"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from pulse_agent.brain.checks.base import Severity
from pulse_agent.brain.page import render_page
from pulse_agent.brain.watcher import open_watcher
from pulse_agent.cli.invocation import json_option, open_project, print_json, project_option
from pulse_agent.cli.watch_options import fail_on_option, fails, mute_option, with_mutes
from pulse_agent.errors import BadInput
from pulse_agent.system.files import write_atomically
from pulse_agent.ui.run_report import show_report
from pulse_agent.ui.terminal import say


@click.command()
@click.argument("run", required=False)
@json_option
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Write one self-contained page.")
@fail_on_option
@mute_option
@project_option
def command(run: str | None, as_json: bool, html: Path | None, fail_on: Severity | None, mute: Sequence[str]) -> None:
    """Summarise a run: its findings, curves and tensors.

    RUN is an id or a name, by default the newest; or a CSV, JSON Lines, TensorBoard or text log.
    """
    if html and run and html.resolve() == Path(run).resolve():
        raise BadInput(f"{html}: the page would overwrite the log that it is made from.\nGive it another name.")
    invocation = open_project()
    watcher = open_watcher(invocation.project, with_mutes(invocation.settings, mute), run)
    watcher.poll()
    report = watcher.report()
    if html:
        try:
            html.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(html, render_page(report).encode(errors="replace"))
        except OSError as error:
            raise BadInput(f"{html}: cannot be written ({error.strerror}).") from error
        say(f"Wrote {html}", err=True)
    if as_json:
        print_json(report.to_json())
    elif not html:
        show_report(report)
    sys.exit(int(fails(report, fail_on)))
