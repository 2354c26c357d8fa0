"""Clipping gradients that mixed precision has scaled up."""

from __future__ import annotations

from collections.abc import Iterator

from mllint.diagnostic import Diagnostic, Severity
from mllint.edits import Fix, InsertBefore, Safety
from mllint.facts import Facts
from mllint.facts.constants import constant, options
from mllint.facts.context import between, conditions, exclusive, innermost_loop
from mllint.facts.pytorch.updates import Update, clips, updates
from mllint.facts.spelling import receiver_text, spell
from mllint.facts.values import Call, Value
from mllint.rule import Rule
from mllint.rules._setups import CLASSIFIER


class ClipWithoutUnscale(Rule):
    """The scaler multiplies gradients by about 65,000, so clipping them first shrinks the real ones almost to zero."""

    id = "clip-without-unscale"
    severity = Severity.ERROR
    advice = "Call `scaler.unscale_(optimizer)` before clipping."
    fixes = Safety.SAFE
    leaves_alone = "Accelerate and Fabric, which unscale for you, and a disabled scaler."
    setup = CLASSIFIER
    flagged = [
        """
        scaler = torch.cuda.amp.GradScaler()
        for x, y in loader:
            opt.zero_grad()
            scaler.scale(criterion(model(x), y)).backward()
        +   scaler.unscale_(opt)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(opt)
            scaler.update()
        """,
    ]
    accepted = [
        """
        scaler = torch.amp.GradScaler(enabled=False)
        for x, y in loader:
            opt.zero_grad()
            scaler.scale(criterion(model(x), y)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(opt)
            scaler.update()
        """,
        """
        def step(x, y, scaler, amp):
            loss = criterion(model(x), y)
            if amp:
                scaler.scale(loss).backward()
                scaler.step(opt)
                scaler.update()
            else:
                loss.backward()
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                opt.step()
        """,
    ]

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for update in updates(facts):
            scaled = [backward for backward in update.backwards if backward.scaler]
            if not (update.scaler and scaled) or _is_disabled(update.scaler):
                continue
            start = scaled[-1].order
            unscaled = between(facts.named("unscale_", "get_scale"), start, update.order)
            for clip in between(clips(facts), start, update.order):
                if clip.name and not exclusive(clip, update.step) and not exclusive(clip, scaled[-1].call):
                    if not any(call.order < clip.order for call in unscaled):
                        fix = None if unscaled or update.peers else _fix(facts, update, clip)
                        yield self.report(clip, "the gradients are still scaled when they are clipped", fix=fix)
                    break


def _is_disabled(scaler: Value) -> bool:
    built = options(scaler)
    return all(isinstance(one, Call) and constant(one.kwargs.get("enabled"), firm=True) is False for one in built)


def _fix(facts: Facts, update: Update, clip: Call) -> Fix | None:
    if conditions(update.step, clip) or innermost_loop(clip) is not innermost_loop(update.step):
        return None  # Unscaling twice before one step raises an error.
    if clip.scope is update.step.scope:
        return Fix.safe("Unscale first", InsertBefore(clip, f"{receiver_text(update.step)}.unscale_({update.name})"))
    scaler, optimizer = spell(facts, update.scaler, clip), spell(facts, update.optimizer, clip)
    if scaler and optimizer:
        return Fix.review("Unscale first", InsertBefore(clip, f"{scaler}.unscale_({optimizer})"))
    return None
