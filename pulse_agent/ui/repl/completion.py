"""Completion of slash commands and of `@files`."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Iterator

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from pulse_agent.project import Project
from pulse_agent.ui.repl.commands import COMMANDS

_MOST_FILES, _MOST_OFFERED = 20_000, 50
_FRESH_FOR = 5
_COMMAND = re.compile(r"/(\w*)")
_MENTION = re.compile(r"(?<!\S)@(\S*)\Z")
_LAST_WORD = re.compile(r"\s([^\s-]\S*)\Z")


class ChatCompleter(Completer):
    def __init__(self, project: Project) -> None:
        self._project = project
        self._files: list[str] = []
        self._listed_at = -float("inf")

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor
        if found := _COMMAND.fullmatch(text):
            for name, command in COMMANDS.items():
                if name.startswith(found[1]):
                    yield Completion(f"/{name}", -len(text), display_meta=command.summary)
        elif found := _MENTION.search(text) or (_LAST_WORD.search(text) if _takes_paths(text) else None):
            for label in self._matching(found[1].lower())[:_MOST_OFFERED]:
                yield Completion(f'"{label}"' if " " in label else label, -len(found[1]), display=label)

    def _matching(self, typed: str) -> list[str]:
        """Paths that start with the text, then file names that do, then whatever contains it."""
        if time.monotonic() - self._listed_at > _FRESH_FOR:
            from pulse_agent.agent.files import project_files

            paths = itertools.islice(project_files(self._project, self._project.root), _MOST_FILES)
            self._files = [label for path in paths if (label := self._project.label(path)).isprintable()]
            self._listed_at = time.monotonic()
        return sorted(
            (label for label in self._files if typed in label.lower()),
            key=lambda label: (not label.lower().startswith(typed), f"/{typed}" not in label.lower()),
        )


def _takes_paths(text: str) -> bool:
    command = COMMANDS.get(text.partition(" ")[0].removeprefix("/")) if text.startswith("/") else None
    return command is not None and "PATH" in command.usage
