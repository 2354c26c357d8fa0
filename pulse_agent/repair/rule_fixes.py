"""Choosing among mllint's verified fixes, and making the chosen ones as one change."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import mllint
from pulse_agent.changes.change import Change
from pulse_agent.changes.edit import FileEdit
from pulse_agent.errors import BadInput, Refused
from pulse_agent.safety.gate import Gate


@dataclass(frozen=True)
class Proposal:
    """Fixes stacked in memory. Nothing has been written."""

    paths: Sequence[str]
    select: Sequence[str] | None
    steps: list[mllint.FixStep]
    remaining: mllint.Report
    refused: list[tuple[mllint.Diagnostic, str]]
    """Findings whose fix failed verification, and why."""
    problems: list[str]
    """One line for each file that could not be read or cannot be written."""
    retouched: Mapping[bytes, bytes] = field(default_factory=dict)
    """For lines that the fixes wrote, what a trial found to be better."""

    @property
    def edits(self) -> list[FileEdit]:
        after = {path: content for step in self.steps for path, content in step.after.items()}
        return [FileEdit(path, before, self._retouch(after[path])) for path, before in self._originals().items()]

    @property
    def fixed(self) -> list[mllint.Diagnostic]:
        """The findings, each at the line that it has in the user's file, before earlier fixes moved it."""
        originals = self._originals()
        return [_at_original_line(step, originals) for step in self.steps]

    @property
    def title(self) -> str:
        rules = dict.fromkeys(step.diagnostic.rule for step in self.steps)
        names = dict.fromkeys(path.name for step in self.steps for path in step.after)
        return f"fix {', '.join(rules)} in {', '.join(names)}"

    def only(self, indexes: Collection[int]) -> Proposal:
        """Some of the fixes, stacked and verified anew. One that needed another is left out with it."""
        if len(indexes) == len(self.steps):
            return self
        fixed, originals = self.fixed, self._originals()
        wanted = {_identity(fixed[index]) for index in indexes}
        part = propose(self.paths, lambda step: _identity(_at_original_line(step, originals)) in wanted, self.select)
        return replace(part, problems=self.problems, retouched=self.retouched)

    def _retouch(self, content: bytes) -> bytes:
        return re.sub(rb"[^\r\n]+", lambda line: self.retouched.get(line[0], line[0]), content)

    def _originals(self) -> dict[Path, bytes]:
        originals: dict[Path, bytes] = {}
        for step in self.steps:
            originals = {**step.before, **originals}
        return originals


def propose(
    paths: Sequence[str], accept: Callable[[mllint.FixStep], bool], select: Sequence[str] | None = None
) -> Proposal:
    unwritable: dict[Path, None] = {}

    def acceptable(step: mllint.FixStep) -> bool:
        blocked = [path for path in step.after if not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))]
        unwritable.update(dict.fromkeys(blocked))
        return not blocked and accept(step)

    try:
        result = mllint.fix_all(paths, accept=acceptable, select=select)
    except mllint.ConfigError as error:
        raise BadInput(str(error)) from error
    problems = [str(problem) for problem in result.remaining.problems]
    problems += [f"{path}: cannot be fixed, because it or its folder is read-only" for path in unwritable]
    return Proposal(paths, select, list(result.steps), result.remaining, list(result.refused), problems)


def reviewer(gate: Gate, paths: Sequence[str]) -> Callable[[mllint.FixStep], bool]:
    """Accepts safe fixes, and puts the others to the gate's approver."""

    def accept(step: mllint.FixStep) -> bool:
        found, fix = step.diagnostic, step.diagnostic.fix
        assert fix is not None
        if fix.safety is mllint.Safety.SAFE:
            return True
        edits = [FileEdit(path, step.before[path], after) for path, after in step.after.items()]
        return gate.review(edits, f"{found}\n  Fix: {fix.title}", _named(paths)).approved

    return accept


def carry_out(proposal: Proposal, gate: Gate) -> Change | None:
    if not proposal.steps:
        return None
    outcome = gate.edit(proposal.edits, proposal.title, review=False, named=_named(proposal.paths))
    if not outcome.decision.approved:
        raise Refused(f"Nothing was changed: {outcome.decision.reason}.")
    return outcome.change


def _named(paths: Sequence[str]) -> list[Path]:
    """Naming a script also names the modules beside it, where its fault may lie."""
    return [real if real.is_dir() else real.parent for path in paths if (real := Path(path).resolve())]


def _identity(found: mllint.Diagnostic) -> tuple[object, ...]:
    return found.rule, found.path, found.cell, found.line


def _at_original_line(step: mllint.FixStep, originals: dict[Path, bytes]) -> mllint.Diagnostic:
    found, place = step.diagnostic, step.diagnostic.location
    path = Path(found.path).resolve()
    if path not in step.before or place.cell:
        return found
    matcher = difflib.SequenceMatcher(None, step.before[path].splitlines(), originals[path].splitlines())
    shift = next((old - now for _, now, stop, old, _ in matcher.get_opcodes() if now < place.line <= stop), 0)
    return found._replace(location=place._replace(line=place.line + shift, end_line=place.end_line + shift))
