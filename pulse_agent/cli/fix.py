"""`pulse fix`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import mllint
from pulse_agent.cli.gating import yes_option
from pulse_agent.cli.invocation import Invocation, find_project, json_option, open_project, print_json, project_option
from pulse_agent.cli.model_options import model_options
from pulse_agent.cli.trial_options import TrialOptions, trial_options
from pulse_agent.events import Event
from pulse_agent.manifest.signalling import with_signals
from pulse_agent.repair import fixing
from pulse_agent.repair.access import open_gate
from pulse_agent.repair.rule_fixes import propose
from pulse_agent.safety.agent_log import Decided
from pulse_agent.safety.gate import Gate
from pulse_agent.system.signals import termination_as_interrupt
from pulse_agent.ui.fixes import diff_of, show_repair
from pulse_agent.ui.terminal import ask, say, say_diff, show

if TYPE_CHECKING:
    from pulse_agent.agent.agent import Agent


@click.command("fix")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@yes_option
@click.option("--diff", "preview", is_flag=True, help="Print every fix as a diff, and write nothing.")
@click.option("--select", metavar="RULE,...", help="Fix only these rules.")
@trial_options
@json_option
@model_options
@project_option
def command(paths: tuple[str, ...], yes: bool, preview: bool, select: str | None, as_json: bool, **flags: Any) -> None:
    """Repair the training bugs in scripts, notebooks or folders. `pulse undo` takes it back.

    Safe fixes are made at once. The others show their diff and ask; with no terminal they are declined and listed.
    With a model set, the approver answers instead, and the agent gets what no rule can fix.
    """
    rules, trials = select.split(",") if select else None, TrialOptions.take(flags)
    if preview and trials:
        raise click.UsageError("--diff writes and runs nothing, so it cannot go with a trial's options.")
    if preview:
        repair = _preview(paths, rules, as_json)
    else:
        gate, open_agent = _open(open_project(**flags), paths, yes)
        if trials:
            with termination_as_interrupt():
                repair = fixing.fix_and_prove(paths, rules, gate, open_agent, trials.bench(paths, gate, yes))
        else:
            repair = fixing.fix(paths, rules, gate, open_agent)
        if as_json:
            print_json(_as_json(repair))
        else:
            show_repair(repair, gate.project)
    for problem in repair.proposal.problems:
        say(problem, err=True)
    click.get_current_context().exit(repair.exit_code)


def _preview(paths: tuple[str, ...], rules: list[str] | None, as_json: bool) -> fixing.Repair:
    proposal = propose(paths, lambda step: True, rules)
    diff = diff_of(proposal, find_project())
    repair = fixing.Repair(proposal, mllint.lint(paths, select=rules).diagnostics)
    if as_json:
        print_json({**_as_json(repair), "applied": [], "diff": diff})
    else:
        say_diff(diff)
        left = len(proposal.remaining.diagnostics)
        say(f"Nothing was written. This would fix {len(proposal.steps)} and leave {left}.", err=True)
    return repair


def _open(invocation: Invocation, paths: tuple[str, ...], yes: bool) -> tuple[Gate, Callable[[], Agent] | None]:
    project, settings = invocation.project, invocation.settings
    task = f"Repair the training bugs that mllint finds in {', '.join(paths)}"
    return open_gate(project, settings, with_signals(project, settings, _show_progress), task, ask=ask, yes=yes)


def _show_progress(event: Event) -> None:
    """A review fix that nobody could answer for is listed at the end instead."""
    if event.type == "edit":
        say_diff(event.to_json()["diff"], err=True)
    elif not (isinstance(event, Decided) and event.decision.unanswered and not event.request.reasons):
        show(event)


def _as_json(repair: fixing.Repair) -> dict[str, object]:
    return {
        "applied": [found.to_json() for found in repair.proposal.fixed],
        "remaining": [found.to_json() for found in repair.remaining],
        "trial": repair.comparisons[-1].to_json() if repair.comparisons else None,
        "rolled_back": [{**found.to_json(), "trial": why.to_json()} for found, why in repair.rolled_back],
        "edited": sorted({name for attempt in repair.attempts if attempt.kept for name in attempt.result.changed}),
        "findings": [finding.to_json() for finding in repair.last_trial.findings] if repair.last_trial else [],
        "change": repair.change and repair.change.id,
    }
