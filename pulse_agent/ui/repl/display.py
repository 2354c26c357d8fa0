"""Showing the agent's events in a chat, as plain lines or with a live view of the reply."""

from __future__ import annotations

import sys
from functools import cached_property
from typing import TYPE_CHECKING

import click

from pulse_agent.agent.clipping import one_line
from pulse_agent.agent.events import (
    Edited,
    OutputFragment,
    Replied,
    ReplyFragment,
    Result,
    Started,
    ToolCalled,
    ToolReturned,
)
from pulse_agent.changes.wording import counted
from pulse_agent.events import Event, Notice, Question
from pulse_agent.llm.keys import redact
from pulse_agent.ui import terminal
from pulse_agent.ui.terminal import inert, say, say_diff

if TYPE_CHECKING:
    from pulse_agent.ui.repl.live import LiveReply

_OUTPUT_LINES = 8
_TOLD_AT_THE_PROMPT = ("finding", "finding_cleared")


class Display:
    """Plain lines: replies go to standard output, and all else to standard error."""

    def __init__(self) -> None:
        self._streamed = False

    def emit(self, event: Event) -> None:
        match event:
            case ReplyFragment():
                self._reply_grew(inert(event.text))
            case OutputFragment():
                self._output_grew(event.text)
            case Replied():
                self._reply_ended(event.text)
            case Result():
                self.pause()
                _show_result(event)
            case Started() | ToolReturned() | Edited():
                self._show_and_wait(event)
            case _ if event.describe() and event.type not in _TOLD_AT_THE_PROMPT:
                self._show_and_wait(event)

    def ask(self, question: Question) -> bool | None:
        self.pause()
        try:
            return terminal.ask(question)
        except click.Abort:
            raise KeyboardInterrupt from None

    def prepare(self) -> None:
        """Load what drawing needs."""

    def wait(self, label: str = "") -> None:
        """Show that work is going on."""

    def pause(self) -> None:
        """Leave the cursor at the start of a free line."""
        if self._streamed:
            click.echo()
        self._streamed = False

    def _show_and_wait(self, event: Event) -> None:
        self.pause()
        _show(event)
        self.wait()

    def _reply_grew(self, text: str) -> None:
        # A pipe gets whole replies only, because a request that is retried takes its text back.
        if sys.stdout.isatty():
            self._streamed = True
            click.echo(text, nl=False)

    def _reply_ended(self, text: str) -> None:
        if not self._streamed and text.strip():
            say(text.strip())
        self.pause()

    def _output_grew(self, text: str) -> None:
        """Its last lines are shown when the command ends."""


class LiveDisplay(Display):
    """Markdown as it streams, and a spinner with a command's latest line."""

    _below_steps = False

    @cached_property
    def _live(self) -> LiveReply:
        from pulse_agent.ui.repl.live import LiveReply

        return LiveReply()

    def prepare(self) -> None:
        self._live.stop()

    def wait(self, label: str = "") -> None:
        self._live.wait(label)

    def pause(self) -> None:
        if "_live" in vars(self):
            self._live.stop()

    def _show_and_wait(self, event: Event) -> None:
        super()._show_and_wait(event)
        self._below_steps = not isinstance(event, Started)

    def _reply_grew(self, text: str) -> None:
        if self._below_steps and text.strip():
            self._below_steps = False
            self.pause()
            say()
        self._streamed = True
        self._live.add(text)

    def _reply_ended(self, text: str) -> None:
        if not self._streamed:
            self._reply_grew(inert(text))
        self._streamed = False
        self.pause()

    def _output_grew(self, text: str) -> None:
        if lines := text.strip().splitlines():
            self._live.wait(inert(redact(lines[-1])))


def _show(event: Event) -> None:
    match event:
        case Edited():
            say_diff(event.diff, err=True)
        case ToolCalled():
            say(event.describe(), err=True, fg="cyan")
        case ToolReturned(outcome="ok"):
            for line in _gist(event):
                say(f"  {line}", err=True, dim=True)
        case Event(type="verdict"):
            _show_trial(event)
        case Event(type="trial" | "run_started"):
            say(event.describe(), err=True, dim=True)
        case Notice():
            terminal.show(event)
        case _ if text := event.describe():
            say(text, err=True, fg="green" if text.startswith("Approved") else "yellow")


def _show_trial(event: Event) -> None:
    """Both curves. A pipe's standard output is for replies, so there the tool's own words have to do."""
    from pulse_agent.agent.tools.trial import TrialJudged
    from pulse_agent.ui.fixes import show_comparison

    if isinstance(event, TrialJudged) and sys.stdout.isatty():
        show_comparison(event.comparison)


def _gist(event: ToolReturned) -> list[str]:
    """What a person wants of a result: a command's last lines, a check's verdict, and no file's content."""
    lines = event.output.splitlines()
    if event.name in ("read", "search", "list"):
        return [f"{len(lines):,} lines"] if len(lines) > 1 else [one_line(event.output, 100)]
    if event.name in ("edit", "write", "lint") and len(joined := " ".join(lines)) <= 78:
        return [joined]
    if event.name == "trial" and lines[0].startswith("Verdict:") and sys.stdout.isatty():
        return []
    if len(lines) > _OUTPUT_LINES + 1:
        lines = [lines[0], f"... {len(lines) - _OUTPUT_LINES:,} lines ...", *lines[1 - _OUTPUT_LINES :]]
    return [line[:200] for line in lines]


def _show_result(result: Result) -> None:
    if result.problem:
        say(result.problem, err=True, fg="yellow")
    if result.changed:
        changed = counted(len(result.changed), "file")
        say(f"Changed {changed}. /diff shows how, and /undo takes it back.", err=True, dim=True)
