"""Judging edits that are already on disk, against the code as it was before them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from pulse_agent.changes import names
from pulse_agent.changes.change import Change
from pulse_agent.changes.edit import FileEdit
from pulse_agent.changes.states import Entry
from pulse_agent.changes.store import Store
from pulse_agent.errors import Refused
from pulse_agent.project import Project
from pulse_agent.trials.redefinition import unchanged_metrics
from pulse_agent.trials.trial import Bench, Trial
from pulse_agent.trials.verdict import Comparison, Verdict, compare


def try_edits(edits: Sequence[FileEdit], bench: Bench, earlier: Trial | None = None) -> tuple[Comparison, Trial]:
    """The verdict, and the trial of the code as it is now. `earlier` spares the first trial of the old code."""
    bench.forget()
    old = {edit.path: edit.before for edit in edits}
    comparison = compare(
        lambda seed: earlier if earlier and not seed else bench.run(old, "before the edit", seed),
        lambda seed: bench.run({}, "after the edit", seed),
        list(old),
        unchanged_metrics(edits),
    )
    after = bench.run({}, "after the edit")
    if after.crashed and not after.blocked:
        comparison = dataclasses.replace(comparison, verdict=Verdict.CRASHED, reason=after.failure)
    return comparison, after


def edits_of(changes: Sequence[Change], project: Project) -> list[FileEdit]:
    """The code and configuration that `changes` (newest first) touched, from before the oldest to how it is now."""
    oldest = {path: entry for change in changes for path, entry in zip(change.paths, change.shown, strict=True)}
    edits = (
        FileEdit(path, _content_before(entry, project), path.read_bytes() if path.is_file() else None)
        for path, entry in sorted(oldest.items())
        if path.is_relative_to(project.root) and _is_written_by_hand(project.label(path), entry)
    )
    return [edit for edit in edits if edit.before != edit.after]


def _is_written_by_hand(label: str, entry: Entry) -> bool:
    is_small_file = all(state.hashed for state in (entry.before, entry.after) if state)
    return is_small_file and (names.is_code(label) or (names.is_source(label) and not names.is_output(label)))


def _content_before(entry: Entry, project: Project) -> bytes | None:
    content = Store(project).objects.get(entry.before) if entry.before else None
    if entry.before and content is None:
        raise Refused(f"{entry.path}: the undo store no longer has the earlier version to compare with.")
    return content
