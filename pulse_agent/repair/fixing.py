"""`pulse fix` from start to end: rules first, then the model, with trials of both if there is a bench."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import mllint
from pulse_agent.errors import BadInput
from pulse_agent.repair.rule_fixes import Proposal, carry_out, propose, reviewer
from pulse_agent.safety.gate import Gate
from pulse_agent.tracing import RUN_WATCHER, Trace

if TYPE_CHECKING:
    from pulse_agent.agent.agent import Agent
    from pulse_agent.changes.change import Change
    from pulse_agent.repair.model_fixes import Attempt
    from pulse_agent.trials.trial import Bench, Trial
    from pulse_agent.trials.verdict import Comparison


@dataclass
class Repair:
    proposal: Proposal
    """The rule fixes that were made."""
    remaining: Sequence[mllint.Diagnostic]
    change: Change | None = None
    comparisons: list[Comparison] = field(default_factory=list)
    rolled_back: Sequence[tuple[mllint.Diagnostic, Comparison]] = ()
    attempts: Sequence[Attempt] = ()
    last_trial: Trial | None = None
    """Of the code as it now is."""

    @property
    def exit_code(self) -> int:
        if self.proposal.problems:
            return BadInput.exit_code
        if self.attempts and (stopped := self.attempts[-1].result.status.exit_code):
            return stopped
        unwell = self.last_trial and self.last_trial.is_unwell
        return int(bool(unwell) or any(found.severity.reaches(mllint.Severity.WARNING) for found in self.remaining))


def fix(
    paths: Sequence[str], select: Sequence[str] | None, gate: Gate, open_agent: Callable[[], Agent] | None
) -> Repair:
    proposal = propose(paths, reviewer(gate, paths), select)
    repair = Repair(proposal, proposal.remaining.diagnostics, carry_out(proposal, gate))
    if open_agent and repair.remaining:
        from pulse_agent.repair.model_fixes import left_for_the_agent, mend_by_reading

        if left_for_the_agent(proposal):
            repair.attempts = [mend_by_reading(open_agent(), proposal)]
            repair.remaining = mllint.lint(paths, select=select).diagnostics
    return repair


def fix_and_prove(
    paths: Sequence[str], select: Sequence[str] | None, gate: Gate, open_agent: Callable[[], Agent] | None, bench: Bench
) -> Repair:
    from pulse_agent.repair.model_fixes import left_for_the_agent, mend_by_trial

    trace = Trace(RUN_WATCHER, gate.emit)
    repair = _prove_rule_fixes(paths, select, gate, bench, trace)
    trial = repair.last_trial
    assert trial is not None
    if open_agent and not trial.blocked and (trial.is_unwell or left_for_the_agent(repair.proposal)):
        repair.attempts = mend_by_trial(open_agent(), repair.proposal, bench, trial, trace)
        repair.comparisons += [attempt.comparison for attempt in repair.attempts if attempt.comparison]
        if repair.attempts[-1].edits and repair.attempts[-1].kept:
            repair.last_trial = bench.run({}, "as it now is")
            repair.remaining = mllint.lint(paths, select=select).diagnostics
    _remember(repair, gate)
    trace.ended("partial" if repair.exit_code else "converged", [str(repair.change.id)] if repair.change else [])
    return repair


def _prove_rule_fixes(
    paths: Sequence[str], select: Sequence[str] | None, gate: Gate, bench: Bench, trace: Trace
) -> Repair:
    from pulse_agent.repair.proof import prove, signal_outcome, trial_of
    from pulse_agent.repair.rates import with_tried_rates
    from pulse_agent.trials.verdict import if_blocked

    with trace.phase("repair"):
        proposal = propose(paths, reviewer(gate, paths), select)
    if not proposal.steps:
        with trace.phase("observe"):
            trial = trial_of(proposal, bench, "as it is")
        unfair = [blocked] if (blocked := if_blocked(trial)) else []
        return Repair(proposal, proposal.remaining.diagnostics, comparisons=unfair, last_trial=trial)
    if outside := [edit.path for edit in proposal.edits if not edit.path.is_relative_to(bench.project.root)]:
        raise BadInput(
            f"{outside[0]} is outside the project ({bench.project.root}), so a trial cannot swap it.\n"
            "Nothing was changed. Name a folder that holds it with --project, or leave out --run."
        )
    with trace.phase("judge"):
        proof = prove(with_tried_rates(proposal, bench), bench)
        kept, trial = proof.kept, trial_of(proof.kept, bench, "as it now is")
        change = carry_out(kept, gate)
        for found, comparison in proof.rolled_back:
            signal_outcome(trace, f"fix {found.rule} at {found.location}", comparison, False, [found.rule])
        if change:
            signal_outcome(trace, kept.title, proof.comparison, True, [found.rule for found in kept.fixed])
    return Repair(kept, kept.remaining.diagnostics, change, [proof.comparison], proof.rolled_back, last_trial=trial)


def _remember(repair: Repair, gate: Gate) -> None:
    """Suggest each proved fix as a memory."""
    from pulse_agent.memory.memories import suggest_from_work
    from pulse_agent.trials.verdict import Verdict

    rules = ", ".join(dict.fromkeys(found.rule for found in repair.proposal.fixed))
    proved = [(f"Fixing {rules}", repair.comparisons[0])] if repair.change else []
    proved += [(f"An edit ({each.result.text[:200]})", each.comparison) for each in repair.attempts if each.comparison]
    for what, comparison in proved:
        if comparison.verdict is Verdict.BETTER:
            suggest_from_work(
                gate.project,
                gate.settings,
                f"{what} in {', '.join(map(os.path.basename, repair.proposal.paths))} helped: {comparison.summary}.",
                origin="a proved fix",
                title=f"A fix helped: {comparison.movement or comparison.reason}",
                changes=[str(change.id) for change in gate.journal.history(1)],
                emit=gate.emit,
            )
