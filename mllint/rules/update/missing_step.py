"""Gradients that no optimizer applies."""

from __future__ import annotations

from collections.abc import Iterator

from mllint.diagnostic import Diagnostic, Severity
from mllint.edits import Fix, InsertAfter, InsertBefore, Safety
from mllint.facts import Facts
from mllint.facts.constants import same
from mllint.facts.context import Loop, between, conditions, exclusive, frames, innermost_loop, root_of, within
from mllint.facts.pytorch.gradients import Backward
from mllint.facts.pytorch.unapplied import unapplied_passes
from mllint.facts.pytorch.updates import clearings, clips
from mllint.facts.spelling import spell
from mllint.rule import Rule
from mllint.rules._placing import movable, stands_alone, statement_of
from mllint.rules._setups import CLASSIFIER


class MissingStep(Rule):
    """Gradients are computed but never applied, so the weights stay as they were initialised."""

    id = "missing-step"
    severity = Severity.ERROR
    advice = "Call `step()` on the optimizer after the backward pass."
    fixes = Safety.REVIEW
    leaves_alone = "`scaler.step`, manual SGD, saliency maps, and functions whose caller steps."
    setup = CLASSIFIER
    flagged = [
        """
        for x, y in loader:
            opt.zero_grad()
            criterion(model(x), y).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        +   opt.step()
        """,
        """
        for x, y in loader:
        +   opt.zero_grad()
            criterion(model(x), y).backward()
        +   opt.step()
        """,
        """
        def train(net, solver, batches):
            for x, y in batches:
                solver.zero_grad()
                criterion(net(x), y).backward()
        +       solver.step()
        """,
    ]
    accepted = [
        """
        scaler = torch.amp.GradScaler()
        for x, y in loader:
            opt.zero_grad()
            scaler.scale(criterion(model(x), y)).backward()
            scaler.step(opt)
            scaler.update()
        """,
        """
        for x, y in loader:
            opt.zero_grad()
            criterion(model(x), y).backward()
            for p in model.parameters():
                p.data -= 0.1 * p.grad
        """,
        """
        def accumulate(net, opt, batches):
            opt.zero_grad()
            for x, y in batches:
                criterion(net(x), y).backward()
        """,
    ]

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for optimizer, backward in unapplied_passes(facts):
            name = spell(facts, optimizer, backward.call)
            who = f"`{name}`" if name else "the optimizer"
            fix = _fix(facts, name, backward) if name else None
            yield self.report(backward.call, f"gradients are computed here, but {who} never applies them", fix=fix)


def _fix(facts: Facts, name: str, backward: Backward) -> Fix | None:
    call = backward.call
    span = innermost_loop(call) or root_of(call)
    cleared = within(clearings(facts), span)
    accumulates = any(event.order > call.order and conditions(event, call) for event in cleared)
    if accumulates or not stands_alone(call) or (not cleared and len(frames(call, Loop)) > 1 and clearings(facts)):
        return None
    later = [clip for clip in between(clips(facts), call.order, span.end) if not exclusive(clip, call)]
    after = movable(later[-1], call) if later else statement_of(call)
    code = f"{name}.step()"
    if backward.scaler:
        scaler = spell(facts, backward.scaler, call)
        updated = any(same(one.receiver, backward.scaler) for one in within(facts.method_calls("update"), span))
        code = f"{scaler}.step({name})" + ("" if updated else f"\n{scaler}.update()") if scaler else ""
    if after is None or not code:
        return None
    clear = [] if cleared else [InsertBefore(call, f"{name}.zero_grad()")]
    return Fix.review("Step the optimizer", *clear, InsertAfter(after, code))
