"""`pulse run`"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from pulse_agent.brain.checks.base import Severity
from pulse_agent.brain.context import checked_mutes, context_of, set_muted
from pulse_agent.brain.report import Report
from pulse_agent.brain.watcher import RunWatcher
from pulse_agent.brain.watching import OnPoll, watch
from pulse_agent.cli.invocation import open_project, project_option
from pulse_agent.cli.watch_options import fail_on_option, fails, mute_option, stop_on_option
from pulse_agent.config import Settings
from pulse_agent.events import Emit, Event, ignore
from pulse_agent.manifest.signalling import with_signals
from pulse_agent.runs.capture import echo
from pulse_agent.runs.command import build_command
from pulse_agent.runs.job import Job
from pulse_agent.runs.launch import Options
from pulse_agent.runs.run import Run
from pulse_agent.runs.store import RunStore
from pulse_agent.system import relay
from pulse_agent.tracing import RUN_WATCHER, Convergence, Trace
from pulse_agent.ui.run_output import Announcer, Interleaver
from pulse_agent.ui.run_report import show_summary
from pulse_agent.ui.terminal import is_plain


@click.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.option("--python", metavar="PATH", help="The interpreter. By default, the active or the project's environment.")
@click.option("--exact", is_flag=True, help="Record the loss of every backward pass, by wrapping `backward`.")
@click.option("--name", help="A name to find the run by.")
@fail_on_option
@stop_on_option
@mute_option
@project_option
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="SCRIPT [ARG]... | -m MODULE | -- COMMAND...")
def command(
    words: Sequence[str],
    python: str | None,
    exact: bool,
    name: str | None,
    fail_on: Severity | None,
    stop_on: Severity | None,
    mute: Sequence[str],
) -> None:
    """Run a training script unchanged, and say what is wrong while it trains.

    Pulse's options go before the script; all that follows it is the script's. The exit code is the script's too.
    """
    if words and words[0].startswith("-") and words[0] != "-m":
        raise click.NoSuchOption(words[0])
    invocation = open_project()
    project, settings = invocation.project, invocation.settings
    checked_mutes([*settings.mute, *mute])
    run = RunStore(project.runs_dir).create(build_command(words, project.root, python), Path.cwd(), name)
    if mute:
        context_of(run, settings.stall_seconds)
        set_muted(run, mute)
    trace = Trace(RUN_WATCHER, emit := with_signals(project, settings, ignore))
    with trace.phase("observe"):
        report = watch_in_terminal(run, Options(exact=exact, attended=True), settings, stop_on, emit)
    trace.ended(_convergence(report), findings=len(report.findings))
    sys.exit(1 if fails(report, fail_on) else report.exit_code or 0)


def watch_in_terminal(
    run: Run,
    options: Options,
    settings: Settings,
    stop_on: Severity | None = None,
    emit: Emit = ignore,
    on_poll: OnPoll | None = None,
) -> Report:
    """Watch with the script's output passed through, findings between its lines, and a summary at the end."""
    shared_channel = "stdout" if relay.same_place(1, 2) else "stderr"
    terminal, announcer = Interleaver(_write, shared_channel, draws=not is_plain(sys.stderr)), Announcer("pulse: ")

    def tell(event: Event) -> None:
        emit(event)
        if run.alive:  # Otherwise the summary is about to say it.
            terminal.say(announcer.lines(event))

    def tick(watcher: RunWatcher, job: Job) -> None:
        terminal.flush()
        if on_poll:
            on_poll(watcher, job)

    report = watch(run, options, settings, emit=tell, stop_on=stop_on, on_output=terminal.output, on_poll=tick)
    terminal.finish()
    with contextlib.suppress(OSError):
        show_summary(report)
    return report


def _convergence(report: Report) -> Convergence:
    if report.status == "failed" or report.reaches(Severity.CRITICAL):
        return "diverged"
    return "converged" if report.status == "finished" and not report.reaches(Severity.WARNING) else "partial"


def _write(channel: str, data: bytes) -> None:
    """A closed terminal or pipe is no reason to stop watching, nor to lose the exit code."""
    with contextlib.suppress(OSError):
        echo(channel, data)
