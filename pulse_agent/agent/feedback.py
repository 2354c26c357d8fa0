"""What the model is told after a change: whether it compiles, what mllint finds, and where it strayed."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import mllint
from mllint import rules
from mllint.discovery import SUFFIXES
from pulse_agent.agent.task import Task
from pulse_agent.changes.names import is_source
from pulse_agent.changes.wording import counted, listed

MOST_LISTED = 20


def after_change(task: Task, paths: Sequence[Path], *, by_command: bool = False) -> list[str]:
    """Also records the paths as changed by the task. A run's checkpoints are no straying, to be tidied away."""
    labels = [task.project.label(path) for path in paths]
    task.changed.update(dict.fromkeys(labels))
    code = [path for path in paths if path.suffix.lower() in SUFFIXES and path.is_file()]
    lines = [lint_report(task, code[:MOST_LISTED])] if code else []
    if strayed := task.outside_its_files([label for label in labels if not by_command or is_source(label)]):
        lines.append(f"Changed outside the task's files: {listed(strayed, MOST_LISTED)}. Is that needed?")
    return lines


def lint_report(task: Task, paths: Sequence[Path]) -> str:
    try:
        report = mllint.lint(paths)
    except mllint.ConfigError as error:
        return f"mllint could not run: {error}"
    if not report.files:
        return "mllint: there are no Python files or notebooks here."
    failures = [f"Compile check FAILED: {problem}" for problem in report.problems]
    found = f"mllint: {counted(len(report.diagnostics), 'finding')}:" if report.diagnostics else "mllint: no findings."
    return "\n".join([*(failures or ["Compiles."]), found, *(_finding(task, each) for each in report.diagnostics)])


def _finding(task: Task, found: mllint.Diagnostic) -> str:
    """mllint names files from the working folder, and the model from the project's root."""
    place = found.location._replace(path=task.project.label(Path(found.path).resolve()))
    advice = found.fix.title if found.fix else rules.load(found.rule).advice
    return f"{found._replace(location=place)}\n  What to do: {advice}"
