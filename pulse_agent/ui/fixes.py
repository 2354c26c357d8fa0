"""Showing what `pulse fix` did, what its trials measured, and what it left."""

from __future__ import annotations

import shutil
from typing import TYPE_CHECKING

import click

import mllint
from mllint.formats.text import render
from pulse_agent.project import Project
from pulse_agent.repair.fixing import Repair
from pulse_agent.repair.rule_fixes import Proposal
from pulse_agent.ui.terminal import is_plain, say, say_diff

if TYPE_CHECKING:
    from pulse_agent.trials.trial import Trial
    from pulse_agent.trials.verdict import Comparison

_COLOURS = {"better": "green", "worse": "red", "crashed": "red", "inconclusive": "yellow"}


def diff_of(proposal: Proposal, project: Project) -> str:
    return "".join(edit.diff(project.label(edit.path)) for edit in proposal.edits)


def show_repair(repair: Repair, project: Project) -> None:
    proposal = repair.proposal
    for found in sorted(proposal.fixed, key=lambda found: (found.path, found.cell or 0, found.line)):
        say(f"Fixed {found.location}: [{found.rule}] {found.message}", fg="green")
    if proposal.steps:
        say_diff(f"\n{diff_of(proposal, project)}\n")
    for attempt in repair.attempts:
        if attempt.kept and attempt.result.text.strip():
            say(f"{attempt.result.text.strip()}\n")
    for comparison in repair.comparisons:
        show_comparison(comparison)
    for found, comparison in repair.rolled_back:
        say(f"Rolled back the fix for {found.rule} at {found.location}: {comparison.summary}", fg="red")
    if repair.last_trial:
        _show_what_still_ails(repair.last_trial)
    if repair.remaining:
        click.echo(render(repair.remaining, color=not is_plain()))
    for found, why in proposal.refused:
        say(f"{found.location}: the fix for {found.rule} was not kept: {why}", fg="yellow")
    if summary := _summary(repair):
        say(summary)


def show_comparison(comparison: Comparison) -> None:
    from pulse_agent.ui.plots import plot

    for pair in comparison.seeds[:1]:
        if len(pair.after.points) > 1:
            curves = {"before": pair.before.points} if pair.before != pair.after else {}
            width = min(shutil.get_terminal_size().columns, 88)
            click.echo(plot({**curves, "after": pair.after.points}, pair.curve.variable, width, 15, not is_plain()))
    say(f"{comparison.verdict.capitalize()}: {comparison.summary}\n", fg=_COLOURS.get(comparison.verdict), bold=True)


def _show_what_still_ails(trial: Trial) -> None:
    from pulse_agent.brain.wording import headline

    if trial.crashed and not trial.blocked:
        say("The script crashes. The end of its output:", fg="red")
        say("\n".join(f"  {line}" for line in trial.output.splitlines()[-8:]))
    for finding in trial.findings:
        if finding.check != "crash":
            say(f"Training still shows: {headline(finding)}", fg="yellow")


def _summary(repair: Repair) -> str:
    settled = {found.rule for found, _ in (*repair.proposal.refused, *repair.rolled_back)}
    waiting = [
        found
        for found in repair.remaining
        if found.fix and found.fix.safety is mllint.Safety.REVIEW and found.rule not in settled
    ]
    by_the_agent = any(attempt.kept and attempt.edits for attempt in repair.attempts)
    sentences = {
        f"Fixed {len(repair.proposal.steps)}; `pulse undo` takes it back.": repair.change and not by_the_agent,
        "`pulse history` lists the changes, and `pulse undo` takes back the last.": by_the_agent,
        f"{len(repair.remaining)} left.": repair.remaining,
        f"{len(waiting)} can be fixed after review: answer at a terminal, or pass --yes.": waiting,
    }
    trained = " It also trained without a finding." if repair.last_trial and not repair.comparisons else ""
    quiet = f"Nothing to fix.{trained}" if not repair.exit_code else ""
    return " ".join(sentence for sentence, applies in sentences.items() if applies) or quiet
