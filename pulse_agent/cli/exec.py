"""`pulse exec`."""

from __future__ import annotations

import json
import sys
from typing import Any

import click

from pulse_agent.agent.conversation import Conversation
from pulse_agent.agent.events import Edited, Fragment, Result, Status
from pulse_agent.changes.wording import counted
from pulse_agent.cli.invocation import open_project, project_option
from pulse_agent.cli.model_options import model_options
from pulse_agent.errors import BadInput
from pulse_agent.events import Emit, Event
from pulse_agent.llm.library import litellm
from pulse_agent.system.signals import termination_as_interrupt
from pulse_agent.ui.terminal import say, say_diff, show


@click.command("exec")
@click.argument("words", metavar="TASK", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print events as JSON Lines; the last is `result`.")
@click.option("--resume", metavar="ID", help="Go on with a saved conversation.")
@model_options
@project_option
@click.pass_context
def command(ctx: click.Context, /, words: tuple[str, ...], as_json: bool, resume: str | None, **flags: Any) -> None:
    """Give the agent one task, or `-` to read it from standard input. It never prompts.

    The answer goes to standard output and progress to standard error. `pulse undo` takes back each change. Exits 0
    when done, 1 if the task failed, 3 if the model could not be reached, and 4 if a budget, three denials or the want
    of a person stopped it.
    """
    emit = _print_event if as_json else _show_event
    try:
        with termination_as_interrupt():
            result = _run(words, resume, emit, flags)
    except (Exception, KeyboardInterrupt) as error:
        if as_json and not isinstance(error, BrokenPipeError):
            emit(Result(Status.of(error), problem=str(error)))
        raise
    if as_json and result.problem:
        say(result.problem, err=True)
    ctx.exit(result.status.exit_code)


def _run(words: tuple[str, ...], resume: str | None, emit: Emit, flags: dict[str, Any]) -> Result:
    task = sys.stdin.buffer.read().decode(errors="replace") if words == ("-",) else " ".join(words)
    if not task.strip():
        raise BadInput('The task is empty. Say what to do, as in: pulse exec "find why the loss is flat"')
    invocation = open_project(emit=emit, **flags)
    from pulse_agent.agent.assembly import open_agent

    # What comes through a pipe is often a log or an issue that someone else wrote.
    agent = open_agent(invocation.project, invocation.settings, emit, typed_by_user=words != ("-",))
    if resume:
        agent.conversation = Conversation.load(invocation.project, resume)
    # The time budget is for the task, not for loading litellm.
    litellm()
    agent.budget.renew()
    return agent.run(task.strip())


def _print_event(event: Event) -> None:
    if not isinstance(event, Fragment):
        click.echo(json.dumps(event.to_json()))


def _show_event(event: Event) -> None:
    if isinstance(event, Edited):
        say_diff(event.diff, err=True)
        return
    if isinstance(event, Result) and event.text.strip():
        say(event.text.strip())
    show(event)
    if isinstance(event, Result) and event.usage.calls:
        changed = f" Changed {counted(len(event.changed), 'file')}; `pulse history` lists the changes."
        say(f"{event.usage.describe()}.{changed * bool(event.changed)}", err=True, dim=True)
