"""The `search` tool."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from pathlib import Path

import regex
from pydantic import Field

from pulse_agent.agent.files import project_files
from pulse_agent.agent.notebooks import Notebook, is_notebook
from pulse_agent.agent.task import Task
from pulse_agent.agent.tools.tool import Arguments, Tool
from pulse_agent.changes.patcher import Document, read_content
from pulse_agent.changes.patcher.text import split_lines
from pulse_agent.errors import BadInput
from pulse_agent.safety.risk.places import is_secret

MOST_MATCHES = 200
MOST_SECONDS = 20
_LARGEST_UNNAMED = 2_000_000
_AROUND = 150


class SearchArguments(Arguments):
    pattern: str = Field(min_length=1, description="A regular expression; start it with (?i) to ignore case.")
    path: str = Field(default=".", description="A file or folder to search.")
    glob: str | None = Field(default=None, description="Only files that match this, such as *.py.")


class Search(Tool[SearchArguments]):
    """Find the lines that match a pattern. Files that git ignores are searched only if `path` names their folder."""

    name = "search"
    arguments = SearchArguments

    def run(self, arguments: SearchArguments, task: Task) -> str:
        try:
            pattern, found = regex.compile(arguments.pattern), []
        except regex.error as error:
            pattern = regex.compile(regex.escape(arguments.pattern))
            found = [f"The pattern is not a valid regular expression ({error}), so it was taken as plain text."]
        deadline, preface = time.monotonic() + MOST_SECONDS, len(found)
        try:
            for path in _files(arguments, task):
                for match in _matches(pattern, path, task.project.label(path), deadline):
                    if len(found) >= MOST_MATCHES:
                        return "\n".join([*found, "There are more matches. Narrow the pattern or the path."])
                    found.append(match)
        except TimeoutError:
            found.append(f"The search was stopped after {MOST_SECONDS} s. Simplify the pattern, or narrow the path.")
        return "\n".join(found if len(found) > preface else [*found, "No matches."])


def _files(arguments: SearchArguments, task: Task) -> Iterator[Path]:
    top = task.locate(arguments.path)
    if not top.exists():
        raise BadInput(f"{arguments.path}: no such file or folder.")
    if not top.is_dir():
        task.require(task.gate.read(top))
        yield top
        return
    glob = (arguments.glob or "*").removeprefix("**/")
    for path in project_files(task.project, task.project.resolve(top)):
        secret = is_secret(path) or (path.is_symlink() and is_secret(task.project.resolve(path)))
        if not secret and path.match(glob) and (is_notebook(path) or os.path.getsize(path) <= _LARGEST_UNNAMED):
            yield path


def _matches(pattern: regex.Pattern[str], path: Path, label: str, deadline: float) -> Iterator[str]:
    """`regex` is used for its timeout: with `re`, one careless pattern would hang the agent."""
    for place, text in _texts(path, label):
        for number, line in enumerate(split_lines(text), 1):
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            if match := pattern.search(line, timeout=left):
                yield f"{place}:{number}: {line[max(match.start() - _AROUND, 0) : match.start() + _AROUND]}"


def _texts(path: Path, label: str) -> list[tuple[str, str]]:
    """Nothing for a file that is binary or cannot be read."""
    try:
        content = read_content(path, label) or b""
        if is_notebook(path):
            return [(f"{label}:cell {cell.number}", cell.source) for cell in Notebook.decode(content, label).cells]
        return [(label, Document.decode(content, label).text)]
    except BadInput:
        return []
