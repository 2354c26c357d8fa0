"""Finding a fix for a fault and making it through the gate: mllint's first, then the model's."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import mllint
from pulse_agent.changes.change import Change
from pulse_agent.changes.journal import Journal
from pulse_agent.events import Emit, Event, Notice
from pulse_agent.project import Project
from pulse_agent.repair.effects import only_measures
from pulse_agent.repair.restart.faults import Fault
from pulse_agent.repair.rule_fixes import carry_out, propose, reviewer
from pulse_agent.runs.reader import RunReader, output_text
from pulse_agent.runs.records import Loaded
from pulse_agent.runs.run import Run
from pulse_agent.safety.gate import Gate

if TYPE_CHECKING:
    from pulse_agent.agent.agent import Agent

OpenGate = Callable[[Emit, str], tuple[Gate, "Callable[[], Agent] | None"]]
"""From an `Emit` and a task to a gate with a fresh budget and, if a model is set, a way to open the agent."""


@dataclass(frozen=True)
class FixMade(Event):
    type = "fix"
    title: str
    diff: str

    def describe(self) -> str:
        return f"{self.title}\n{self.diff}".rstrip("\n")


@dataclass
class Fix:
    """One attempt at a fault. All that it changes is in one group of the journal."""

    fault: Fault
    title: str = ""
    """Empty until something was changed."""
    by_rules: bool = False
    failure: str = ""
    group: str = field(default_factory=lambda: f"restart-{uuid.uuid4().hex}")

    def changes(self, journal: Journal) -> list[Change]:
        """Those that stand, newest first."""
        return [change for change in journal.history() if change.group == self.group and not change.undone]


def sources_of(run: Run, project: Project) -> list[Path]:
    """The script or, where the command does not show one, the project's files that the run loaded."""
    if script := run.info.script:
        return [script]
    loaded = {Path(file) for record in RunReader(run).drain() if isinstance(record, Loaded) for file in record.files}
    return sorted(path for path in loaded if path.is_relative_to(project.root) and path.is_file())


def mend(fix: Fix, sources: Sequence[Path], failed: Sequence[Fix], open_gate: OpenGate, emit: Emit) -> None:
    """Give `fix` a title if one was found, approved and made. `failed` are the earlier attempts at this fault."""
    paths, fault = [str(path) for path in sources], fix.fault
    task = f"Repair {', '.join(paths) or 'the training code'}, whose run showed: {fault.finding.message}"
    gate, open_agent = open_gate(emit, task)
    gate.group = fix.group
    # No rule is about a crash, so their fixes are a long shot that is only worth a restart if there is no model.
    rules_first = not (open_agent and fault.finding.check == "crash")
    if paths and rules_first and not any(earlier.by_rules for earlier in failed):
        _by_rules(fix, paths, gate)
    if open_agent and not fix.title:
        _by_model(fix, paths, failed, open_agent())


def _by_rules(fix: Fix, paths: Sequence[str], gate: Gate) -> None:
    """All that bear on the training at once, since each further attempt costs a restart."""
    approved = reviewer(gate, paths)

    def accept(step: mllint.FixStep) -> bool:
        matters = step.diagnostic.severity.reaches(mllint.Severity.WARNING) and not only_measures(step)
        return matters and approved(step)

    proposal = propose(paths, accept)
    for problem in proposal.problems:
        gate.emit(Notice(problem, warning=True))
    if change := carry_out(proposal, gate):
        gate.emit(FixMade(f"change {change.id}: {change.title}", gate.journal.diff(change)))
        fix.title, fix.by_rules = change.title, True


def _by_model(fix: Fix, paths: Sequence[str], failed: Sequence[Fix], agent: Agent) -> None:
    from pulse_agent.agent.events import Status
    from pulse_agent.repair.model_fixes import task_for

    found = [each for each in mllint.lint(paths).diagnostics if each.severity.reaches(mllint.Severity.WARNING)]
    names = paths or [str(agent.gate.project.root)]
    # The script's output is not the user's word, so the approver judges without it.
    goal = task_for(names, found, fix.fault.report)
    tried = [f"Already tried and undone: {earlier.title}. It failed because {earlier.failure}" for earlier in failed]
    prompt = "\n\n".join([*tried, task_for(names, found, fix.fault.report, output_text(fix.fault.run))])
    agent.gate.emit(Notice(f"Asking {agent.model.name} for a fix."))
    result = agent.run(prompt, goal=goal, group=fix.group)
    if result.status is Status.DONE and fix.changes(agent.gate.journal):
        fix.title = f"the model's edit ({' '.join(result.text.split())[:300] or 'no summary'})"
    elif result.text.strip():
        agent.gate.emit(Notice(result.text.strip()))
