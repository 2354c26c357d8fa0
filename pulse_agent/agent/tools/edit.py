"""The `edit` tool."""

from __future__ import annotations

from pathlib import Path

from pydantic import Field

from pulse_agent.agent.notebooks import CellEdit, Notebook, is_notebook
from pulse_agent.agent.task import Task
from pulse_agent.agent.tools.changing import change_file
from pulse_agent.agent.tools.tool import Arguments, Tool
from pulse_agent.changes.edit import FileEdit
from pulse_agent.changes.patcher import read_content, replace_in_file


class EditArguments(Arguments):
    path: str = Field(min_length=1)
    old: str = Field(description="The text to replace, without line numbers, and with enough lines to be unique.")
    new: str
    cell: int | None = Field(default=None, ge=1, description="In a notebook, the cell to change.")


class Edit(Tool[EditArguments]):
    """Replace one piece of a file, or of a notebook's cell. `old` must match exactly one place."""

    name = "edit"
    arguments = EditArguments

    def run(self, arguments: EditArguments, task: Task) -> str:
        def plan(path: Path, label: str) -> FileEdit:
            if not is_notebook(path) or (before := read_content(path, label)) is None:
                return replace_in_file(path, arguments.old, arguments.new, label)
            after = Notebook.decode(before, label).replace(arguments.old, arguments.new, arguments.cell)
            return CellEdit(path, before, after)

        return change_file(task, task.locate(arguments.path, to_write=True), plan, quotes=True)
