"""What `edit` and `write` share: passing one change through the gate, and reporting on it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from pulse_agent.agent.events import Edited
from pulse_agent.agent.feedback import after_change
from pulse_agent.agent.task import Task
from pulse_agent.changes.edit import FileEdit
from pulse_agent.changes.patcher import AlreadyApplied
from pulse_agent.errors import Refused
from pulse_agent.llm.keys import HIDDEN
from pulse_agent.safety.risk.places import is_secret


def change_file(task: Task, path: Path, plan: Callable[[Path, str], FileEdit], *, quotes: bool = False) -> str:
    """`plan` makes the edit from the file's real path and its label, or refuses, which `quotes` lines of the file."""
    real = task.project.resolve(path)
    label = task.project.label(real)
    secret = is_secret(path) or is_secret(real)
    # The gate sees only the real path of an edit, so it would miss a link that is named .env.
    if secret and (quotes or not is_secret(real)):
        task.require(task.gate.read(path))
    try:
        edit = plan(real, label)
        if HIDDEN.encode() in (edit.after or b"") and HIDDEN.encode() not in (edit.before or b""):
            raise Refused(f"{label}: {HIDDEN} stands for a key that you were not shown. Leave that line as it is.")
        if edit.before == edit.after:
            raise AlreadyApplied(f"{label}: it already has this content.")
    except AlreadyApplied as applied:
        return str(applied)
    except Refused:
        task.refused_edits[real] += 1
        raise
    # The title reaches the approver, so it holds none of the model's words.
    task.require(task.gate.edit([edit], f"{'create' if edit.before is None else 'edit'} {label}").decision)
    del task.refused_edits[real]
    task.gate.emit(Edited(label, "" if secret else edit.diff(label)))
    return "\n".join([f"{'Created' if edit.before is None else 'Edited'} {label}.", *after_change(task, [real])])
