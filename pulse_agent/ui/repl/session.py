"""The state of one chat. The gate, the agent and litellm are loaded when first needed, so the prompt is up at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pulse_agent.agent.conversation import Conversation
from pulse_agent.agent.events import Result
from pulse_agent.llm import library
from pulse_agent.llm.budget import Budget
from pulse_agent.project import Project
from pulse_agent.ui.repl.display import Display

if TYPE_CHECKING:
    from pulse_agent.agent.agent import Agent
    from pulse_agent.changes.journal import Journal
    from pulse_agent.config import Settings

RunPulse = Callable[[Sequence[str], dict[str, Any]], None]
"""Runs a `pulse` command in this process, with the given settings laid over the usual ones."""


@dataclass
class Session:
    project: Project
    settings: Settings
    display: Display
    run_pulse: RunPulse
    conversation: Conversation = field(default_factory=Conversation)
    finished: bool = False
    _agent: Agent | None = None

    def __post_init__(self) -> None:
        self.budget = Budget.from_settings(self.settings)

    def ask(self, prompt: str) -> Result:
        self.warm_up()
        self.display.wait("Loading")
        library.litellm()
        if self._agent is None:
            from pulse_agent.agent.assembly import open_agent

            self._agent = open_agent(
                self.project, self.settings, self.display.emit, self.display.ask, self.budget, typed_by_user=True
            )
        self._agent.conversation = self.conversation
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

    def save(self) -> None:
        """A chat in which the model was never asked anything is not worth resuming."""
        if self.conversation.tasks:
            self.conversation.save(self.project)

    @property
    def journal(self) -> Journal:
        from pulse_agent.changes.journal import Journal

        return Journal(self.project, self.settings, self.display.emit)

    @property
    def status(self) -> str:
        spent = self.budget.spent
        return f"{self.settings.model or 'no model'} | {spent.tokens:,} tokens | {spent.describe_cost()}"
