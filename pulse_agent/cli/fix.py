"""`pulse fix`."""

from __future__ import annotations

import dataclasses

import click

import mllint
from pulse_agent.cli.gating import personal_gate, yes_option
from pulse_agent.cli.invocation import find_project, json_option, open_project, print_json, project_option
from pulse_agent.events import Event
from pulse_agent.repair.rule_fixes import Proposal, carry_out, propose, reviewer
from pulse_agent.safety.agent_log import Decided
from pulse_agent.ui.fixes import diff_of, show_fixed, show_remaining
from pulse_agent.ui.terminal import say, say_diff, show


@click.command("fix")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@yes_option
@click.option("--diff", "preview", is_flag=True, help="Print every fix as a diff, and write nothing.")
@click.option("--select", metavar="RULE,...", help="Fix only these rules.")
@json_option
@project_option
@click.pass_context
def command(
    ctx: click.Context, paths: tuple[str, ...], yes: bool, preview: bool, select: str | None, as_json: bool
) -> None:
    """Repair the training bugs in scripts, notebooks or folders.

    Safe fixes are made at once. The others show their diff and ask; with no terminal they are declined and listed.
    `pulse undo` takes it all back.
    """
    rules = select.split(",") if select else None
    proposal = _preview(paths, rules, as_json) if preview else _fix(paths, rules, yes, as_json)
    for problem in proposal.problems:
        say(problem, err=True)
    left = any(found.severity.reaches(mllint.Severity.WARNING) for found in proposal.remaining.diagnostics)
    ctx.exit(2 if proposal.problems else int(left))


def _preview(paths: tuple[str, ...], rules: list[str] | None, as_json: bool) -> Proposal:
    proposal = propose(paths, lambda step: True, rules)
    diff = diff_of(proposal, find_project())
    unchanged = dataclasses.replace(proposal, steps=[], remaining=mllint.lint(paths, select=rules))
    if as_json:
        print_json({**_result(unchanged), "diff": diff})
    else:
        say_diff(diff)
        say(
            f"Nothing was written. Would fix {len(proposal.steps)} and leave {len(proposal.remaining.diagnostics)}.",
            err=True,
        )
    return unchanged


def _fix(paths: tuple[str, ...], rules: list[str] | None, yes: bool, as_json: bool) -> Proposal:
    gate = personal_gate(open_project(), yes)
    gate.emit = _show_unless_listed_later
    proposal = propose(paths, reviewer(gate, paths), rules)
    change = carry_out(proposal, gate, paths)
    if as_json:
        print_json({**_result(proposal), "change": change and change.id})
    elif proposal.remaining.files > len(proposal.remaining.problems) or proposal.steps or not proposal.problems:
        show_fixed(proposal, gate.project)
        show_remaining(proposal)
    return proposal


def _show_unless_listed_later(event: Event) -> None:
    if not (isinstance(event, Decided) and event.decision.unanswered):
        show(event)


def _result(proposal: Proposal) -> dict[str, object]:
    return {
        "applied": [found.to_json() for found in proposal.fixed],
        "remaining": [found.to_json() for found in proposal.remaining.diagnostics],
        "trial": None,
    }
