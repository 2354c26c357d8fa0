"""The chat's commands for changes: undo, redo, diff, fix, and the user's own shell commands."""

from __future__ import annotations

from collections.abc import Sequence

from pulse_agent.agent.tools.shell import describe_run
from pulse_agent.changes.reversal import Reversal
from pulse_agent.changes.wording import listed
from pulse_agent.errors import BadInput, Refused
from pulse_agent.llm.keys import redact
from pulse_agent.ui.commands import show_outcome, show_output
from pulse_agent.ui.history import show_change, show_reversals
from pulse_agent.ui.repl.session import Session
from pulse_agent.ui.terminal import say

_NOTED_OUTPUT, _NOTED_FILES = 4000, 20


def undo(session: Session, words: list[str]) -> None:
    _report(session, session.journal.undo(_change_id(words), whole_group=not words), "undid")


def redo(session: Session, words: list[str]) -> None:
    _report(session, session.journal.redo(_change_id(words)), "redid")


def diff(session: Session, words: list[str]) -> None:
    journal = session.journal
    if (wanted := _change_id(words)) is not None:
        changes = [journal.change(wanted)]
    else:
        standing = [change for change in journal.history() if not change.undone]
        group = standing[0].group if standing else None
        changes = [change for change in reversed(standing) if change.group == group] if group else standing[:1]
    if not changes:
        say("Pulse has no changes to show.")
    for change in changes:
        show_change(journal, change)


def fix(session: Session, words: list[str]) -> None:
    before = session.journal.history(1)
    session.pulse_on_paths("fix", words)
    if (after := session.journal.history(1)) != before:
        labels = [session.project.label(path) for path in after[0].paths]
        session.note(f"The user ran /fix, which changed {listed(labels, _NOTED_FILES)}.")


def shell(session: Session, command: str) -> None:
    if not command:
        raise BadInput("Put a command after the !, as in: !git status")
    outcome = session.users_gate.run(command, on_output=show_output)
    session.display.pause()
    if outcome.result is None:
        raise Refused("The command was not run.")
    if not outcome.result.output.endswith("\n") and outcome.result.output:
        say()
    show_outcome(outcome)
    if outcome.result.exit_code:
        say(f"Exit code {outcome.result.exit_code}.", err=True, fg="yellow")
    session.note(redact(f"The user ran: {command}\n{describe_run(outcome.result, _NOTED_OUTPUT)}", by_shape=True))


def _change_id(words: list[str]) -> int | None:
    if words and not words[0].isdecimal():
        raise BadInput(f"{words[0]}: not the number of a change. /history lists them.")
    return int(words[0]) if words else None


def _report(session: Session, reversals: Sequence[Reversal], verb: str) -> None:
    show_reversals(session.project, reversals)
    paths = dict.fromkeys(session.project.label(path) for reversal in reversals for path in reversal.change.paths)
    session.note(
        f"The user {verb} the changes to {listed(list(paths), _NOTED_FILES)}. Read them again before you edit them."
    )
