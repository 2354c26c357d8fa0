"""The `write` tool."""

from __future__ import annotations

from pathlib import Path

from pydantic import Field

from pulse_agent.agent.notebooks import CellEdit, Notebook, is_notebook
from pulse_agent.agent.task import Task
from pulse_agent.agent.tools.changing import change_file
from pulse_agent.agent.tools.tool import Arguments, Tool
from pulse_agent.changes.edit import FileEdit
from pulse_agent.changes.patcher import read_content, rewrite_file
from pulse_agent.errors import Refused


class WriteArguments(Arguments):
    path: str = Field(min_length=1)
    content: str
    cell: int | None = Field(
        default=None, ge=1, description="In a notebook, the cell to set; the next number adds one."
    )


class Write(Tool[WriteArguments]):
    """Create a file, or replace all of it. In a new notebook, `# %%` lines divide the cells."""

    name = "write"
    arguments = WriteArguments

    def run(self, arguments: WriteArguments, task: Task) -> str:
        def plan(path: Path, label: str) -> FileEdit:
            if is_notebook(path):
                return _write_notebook(path, label, arguments)
            return rewrite_file(path, arguments.content, label)

        return change_file(task, task.locate(arguments.path, to_write=True), plan)


def _write_notebook(path: Path, label: str, arguments: WriteArguments) -> FileEdit:
    before = read_content(path, label)
    notebook = Notebook.decode(before or b"", label)
    if arguments.cell:
        return CellEdit(path, before, notebook.with_source(arguments.cell, arguments.content))
    if notebook.cells:
        raise Refused(f"{label}: writing the whole notebook would lose its outputs. Give `cell`, or use `edit`.")
    if arguments.content.lstrip().startswith("{"):
        Notebook.decode(arguments.content.encode(), label)
        return rewrite_file(path, arguments.content, label)
    return CellEdit(path, before, notebook.filled(arguments.content))
