"""Handing the agent what no rule could fix, and keeping its edit only if a trial bears it out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import mllint
from pulse_agent.agent.agent import Agent
from pulse_agent.agent.events import Result, Status
from pulse_agent.brain.report import Report
from pulse_agent.brain.wording import headline
from pulse_agent.changes.edit import FileEdit
from pulse_agent.events import Notice
from pulse_agent.repair.proof import signal_outcome
from pulse_agent.repair.rule_fixes import Proposal
from pulse_agent.tracing import Trace
from pulse_agent.trials.edits import try_edits
from pulse_agent.trials.trial import Bench, Trial
from pulse_agent.trials.verdict import Comparison, Verdict
from pulse_agent.trials.view import read_sources

ATTEMPTS = 3
_OUTPUT_SHOWN = 4000
_INSTRUCTION = (
    "Find the cause, and make the smallest edit that removes it. Do not change how the model is measured, and do not "
    "hide a symptom. Pulse checks the result itself, so do not start the training."
)


@dataclass(frozen=True)
class Attempt:
    result: Result
    edits: tuple[FileEdit, ...] = ()
    comparison: Comparison | None = None
    kept: bool = True


def task_for(paths: Sequence[str], found: Sequence[mllint.Diagnostic], report: Report | None, output: str = "") -> str:
    """The evidence, as a task for the agent."""
    sections = [f"Repair the training code in {', '.join(paths)}."]
    if found:
        sections.append("mllint reports:\n" + "\n".join(map(str, found)))
    if report:
        findings = "\n".join(headline(finding) for finding in report.findings if finding.active)
        curves = [f"{curve.name}: from {curve.first:.4g} to {curve.last:.4g}" for curve in report.main_curves()[:8]]
        sections.append("\n".join(filter(None, ["Training it showed:", findings, *curves])))
        sections.append(f"The end of its output:\n{output[-_OUTPUT_SHOWN:]}")
    return "\n\n".join([*sections, _INSTRUCTION])


def left_for_the_agent(proposal: Proposal) -> list[mllint.Diagnostic]:
    """As the files are now. A finding with a sound fix of its own was offered already, and turned down."""
    unsound = {found.rule for found, _ in proposal.refused}
    return [
        found
        for found in mllint.lint(proposal.paths, select=proposal.select).diagnostics
        if found.severity.reaches(mllint.Severity.WARNING) and (not found.fix or found.rule in unsound)
    ]


def mend_by_reading(agent: Agent, proposal: Proposal) -> Attempt:
    before = read_sources(agent.gate.project.root)
    result = agent.run(task_for(proposal.paths, left_for_the_agent(proposal), None), group=agent.gate.group)
    return Attempt(result, _edits_since(before, agent.gate.project.root))


def mend_by_trial(agent: Agent, proposal: Proposal, bench: Bench, trial: Trial, trace: Trace) -> list[Attempt]:
    """`trial` is of the code as it is on disk."""
    attempts: list[Attempt] = []
    paths, found = proposal.paths, left_for_the_agent(proposal)
    goal = prompt = task_for(paths, found, trial.report, trial.output)
    for number in range(ATTEMPTS):
        before = read_sources(bench.project.root)
        group = f"{trace.id}-{number}"
        with trace.phase("repair"):
            result = agent.run(prompt, goal=goal, group=group)
        edits = _edits_since(before, bench.project.root)
        if not edits:
            return [*attempts, Attempt(result)]
        with trace.phase("judge"):
            comparison, after = try_edits(edits, bench, trial)
            resolved = len(after.findings) + len(left_for_the_agent(proposal)) < len(trial.findings) + len(found)
            kept = comparison.verdict is Verdict.BETTER or (resolved and not comparison.verdict.is_harmful)
            signal_outcome(trace, group, comparison, kept, [finding.check for finding in trial.findings])
        attempts.append(Attempt(result, edits, comparison, kept))
        if not kept:
            made = [change.id for change in agent.gate.journal.history() if change.group == group]
            for change_id in made[:1]:
                agent.gate.journal.undo(change_id, whole_group=True)
            agent.gate.emit(Notice(f"Rolled back the edit: {comparison.verdict}, {comparison.reason}.", warning=True))
        if kept or result.status is not Status.DONE:
            break
        prompt = (
            f"That edit was rolled back. The trial's verdict was {comparison.verdict}: {comparison.reason}.\n\n"
            + task_for(paths, found, after.report, after.output)
        )
    return attempts


def _edits_since(before: dict[Path, bytes], root: Path) -> tuple[FileEdit, ...]:
    now = read_sources(root)
    edits = (FileEdit(path, before.get(path), now.get(path)) for path in sorted({*before, *now}))
    return tuple(edit for edit in edits if edit.before != edit.after)
