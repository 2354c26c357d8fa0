"""The fix for a step that has slipped out of the loop over batches."""

from __future__ import annotations

import ast
from operator import attrgetter

from mllint.edits import Fix, MoveAfter, Place
from mllint.facts import Facts
from mllint.facts.context import Loop, between, conditions, innermost_loop
from mllint.facts.pytorch.updates import Update, clips
from mllint.facts.values import Call
from mllint.rules._placing import movable


def into_loop(facts: Facts, update: Update, loop: Loop) -> Fix | None:
    """Move the step back, with the backward pass, clipping, scaling and clearing that left the loop with it."""
    backward, step = update.backwards[-1].call, update.step
    if not isinstance(loop.node, ast.For | ast.While) or not (loop.scope is step.scope is backward.scope):
        return None
    if conditions(step, backward) or update.peers:
        return None
    preparing = (between(calls, backward.order, step.order) for calls in (facts.named("unscale_"), clips(facts)))
    parts = [backward, *sorted((call for calls in preparing for call in calls), key=attrgetter("order")), step]
    later = between(facts.method_calls("update"), step.order, update.span.end)
    parts += [call for call in later if call.receiver is update.scaler][:1]
    if not any(clearing in loop for clearing in update.clears):
        beside = (one for one in update.clears if innermost_loop(one) is innermost_loop(step))
        parts += [clearing for clearing in beside if isinstance(clearing, Call)][-1:]
    inside = [call for call in parts if call in loop]
    anchor = movable(inside[-1], backward) if inside else Place(step.source, loop.node.body[-1])
    moved = [movable(call, step) for call in parts if call not in loop]
    if not anchor or not all(moved):
        return None
    return Fix.review("Step at every batch", *(MoveAfter(place, anchor) for place in moved if place))
