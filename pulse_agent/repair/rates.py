"""Choosing a learning rate by trial. A rule can only offer the optimizer's default, which is often too timid."""

from __future__ import annotations

import dataclasses
import re

import mllint
from pulse_agent.repair.proof import trial_of
from pulse_agent.repair.rule_fixes import Proposal
from pulse_agent.trials.trial import Bench
from pulse_agent.trials.verdict import Verdict, compare

BOLDER = 10
_NUMBER = re.compile(rb"(?<![\w.])\d*\.?\d+(?:e-?\d+)?")


def with_tried_rates(proposal: Proposal, bench: Bench) -> Proposal:
    """Take ten times the offered rate where that lints clean and trains clearly better."""
    lines = dict(filter(None, (_bolder(step) for step in proposal.steps if step.diagnostic.rule == "lr-extreme")))
    bolder = dataclasses.replace(proposal, retouched=lines)
    overlay = {edit.path: edit.after for edit in bolder.edits if edit.after}
    left = len(proposal.remaining.diagnostics)
    if not lines or len(mllint.lint(proposal.paths, overlay=overlay, select=proposal.select).diagnostics) > left:
        return proposal
    comparison = compare(
        lambda seed: trial_of(proposal, bench, "after the fix", seed),
        lambda seed: trial_of(bolder, bench, "with a higher rate", seed),
        list(overlay),
        lambda curve: True,
    )
    return bolder if comparison.verdict is Verdict.BETTER else proposal


def _bolder(step: mllint.FixStep) -> tuple[bytes, bytes] | None:
    """The line that the fix wrote, and the same with a higher rate."""
    for path, after in step.after.items():
        for old, new in zip(step.before[path].splitlines(), after.splitlines(), strict=False):
            changed_at = next(
                (at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), len(old)
            )
            rate = next((number for number in _NUMBER.finditer(new) if number.end() >= changed_at), None)
            if old != new and rate:
                return new, b"%b%g%b" % (new[: rate.start()], float(rate[0]) * BOLDER, new[rate.end() :])
    return None
