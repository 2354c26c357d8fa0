"""The state of one chat. The gate, the agent and litellm are loaded when first needed, so the prompt is up at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pulse_agent.agent.conversation import Conversation
from pulse_agent.agent.events import Result
from pulse_agent.llm import library
from pulse_agent.llm.budget import Budget
from pulse_agent.llm.keys import redact
from pulse_agent.project import Project
from pulse_agent.ui.repl.display import Display
from pulse_agent.ui.repl.news import RunNews
from pulse_agent.ui.terminal import say, show

if TYPE_CHECKING:
    from pulse_agent.agent.agent import Agent
    from pulse_agent.agent.training import StartedRuns
    from pulse_agent.changes.journal import Journal
    from pulse_agent.config import Settings
    from pulse_agent.safety.gate import Gate

RunPulse = Callable[[Sequence[str], dict[str, Any]], None]
"""Runs a `pulse` command in this process, with the given settings laid over the usual ones."""

_NOTED_LINES = 30


@dataclass
class Session:
    project: Project
    settings: Settings
    display: Display
    run_pulse: RunPulse
    conversation: Conversation = field(default_factory=Conversation)
    finished: bool = False
    _agent: Agent | None = None
    _runs: StartedRuns | None = None

    def __post_init__(self) -> None:
        self.budget = Budget.from_settings(self.settings)
        self.news = RunNews(self.project, lambda: self.settings)

    def ask(self, prompt: str) -> Result:
        self.warm_up()
        self.display.wait("Loading")
        library.litellm()
        if self._agent is None:
            from pulse_agent.agent.assembly import open_agent

            self._agent = open_agent(
                self.project, self.settings, self.display.emit, self.display.ask, self.budget, typed_by_user=True
            )
        self._agent.conversation, self._agent.runs = self.conversation, self.runs
        self.budget.renew()
        return self._agent.run(prompt)

    def warm_up(self) -> None:
        """Load litellm while the user types. Drawing loads first: two threads must not import one package at once."""
        if self.settings.model:
            self.display.prepare()
            library.preload()

    def change(self, **settings: Any) -> None:
        """For this chat only. The conversation goes on."""
        self.settings = self.settings.model_copy(update=settings)
        self._agent = None

    def pulse(self, *words: str) -> None:
        chosen = self.settings.model_dump(include={"model", "approver", "api_base"})
        self.run_pulse(words, chosen)

    def pulse_on_paths(self, name: str, words: list[str]) -> None:
        """With nothing but options, the command works on the folder that the user is in."""
        self.pulse(name, *words, *(["."] if all(word.startswith("-") for word in words) else []))

    def note(self, text: str) -> None:
        self.conversation.note(text)
        self.save()

    def catch_up(self) -> None:
        """Tell the user and the model what the runs have done since last time."""
        lines = self.news.take()
        for text, style in lines:
            say(text, err=True, **style)
        if lines:
            told = ["Pulse showed the user this news of their runs:", *(text for text, _ in lines[-_NOTED_LINES:])]
            self.note(redact("\n".join(told), by_shape=True))
        if self._runs:
            self._runs.relay(show)

    def save(self) -> None:
        """A chat in which the model was never asked anything is not worth resuming."""
        if self.conversation.tasks:
            self.conversation.save(self.project)

    @property
    def journal(self) -> Journal:
        from pulse_agent.changes.journal import Journal

        return Journal(self.project, self.settings, self.display.emit)

    @property
    def users_gate(self) -> Gate:
        """What the user types passes the gate like all else, so that it can be undone, but they answer for it."""
        from pulse_agent.safety.approval import HumanApprover
        from pulse_agent.safety.gate import Gate

        return Gate(self.project, self.settings, HumanApprover(self.display.ask), self.display.emit, self.display.ask)

    @property
    def runs(self) -> StartedRuns:
        from pulse_agent.agent.training import StartedRuns

        self._runs = self._runs or StartedRuns(outlive_tasks=True)
        return self._runs

    @property
    def is_training(self) -> bool:
        """Whether a run that was started in this chat is still going."""
        return bool(self._runs and self._runs.live)

    @property
    def status(self) -> str:
        spent = self.budget.spent
        parts = (self.settings.model or "no model", f"{spent.tokens:,} tokens", spent.describe_cost(), self.news.status)
        return " | ".join(filter(None, parts))
