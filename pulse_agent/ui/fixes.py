"""Showing what `pulse fix` did and what it left."""

from __future__ import annotations

import click

import mllint
from mllint.formats.text import render
from pulse_agent.project import Project
from pulse_agent.repair.rule_fixes import Proposal
from pulse_agent.ui.terminal import is_plain, say, say_diff


def diff_of(proposal: Proposal, project: Project) -> str:
    return "".join(edit.diff(project.label(edit.path)) for edit in proposal.edits)


def show_fixed(proposal: Proposal, project: Project) -> None:
    for found in proposal.fixed:
        say(f"Fixed {found.location}: [{found.rule}] {found.message}", fg="green")
    if proposal.steps:
        say()
        say_diff(diff_of(proposal, project))
        say()


def show_remaining(proposal: Proposal) -> None:
    remaining = proposal.remaining.diagnostics
    if remaining:
        click.echo(render(remaining, color=not is_plain()))
    for found, why in proposal.refused:
        say(f"{found.location}: the fix for {found.rule} was not kept: {why}", fg="yellow")
    say(_summary(proposal))


def _summary(proposal: Proposal) -> str:
    remaining = proposal.remaining.diagnostics
    refused = [found for found, _ in proposal.refused]
    waiting = [
        found for found in remaining if found.fix and found.fix.safety is mllint.Safety.REVIEW and found not in refused
    ]
    sentences = []
    if proposal.steps:
        sentences.append(f"Fixed {len(proposal.steps)}; `pulse undo` takes it back.")
    if remaining:
        sentences.append(f"{len(remaining)} left.")
    if waiting:
        sentences.append(f"{len(waiting)} can be fixed after review: answer at a terminal, or pass --yes.")
    return " ".join(sentences) or "Nothing to fix."
