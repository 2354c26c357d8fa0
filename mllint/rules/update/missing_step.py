"""Gradients that no optimizer applies."""

from __future__ import annotations

from collections.abc import Iterator

from mllint.diagnostic import Diagnostic, Severity
from mllint.edits import Fix, InsertAfter, InsertBefore, Safety
from mllint.facts import Facts
from mllint.facts.constants import options, same
from mllint.facts.context import Loop, between, conditions, frames, root_of, within
from mllint.facts.pytorch.gradients import Backward, backwards, handles_gradients, reach
from mllint.facts.pytorch.networks import applied, forwards, is_model, overlap
from mllint.facts.pytorch.optimizers import is_scheduler, optimizers, owners
from mllint.facts.pytorch.updates import clearings, clips, may_act_unseen, updates
from mllint.facts.spelling import name_hint, receiver_text, spell
from mllint.facts.values import Attr, Call, Item, Value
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
        for optimizer, backward in _unapplied(facts):
            name = spell(facts, optimizer, backward.call)
            who = f"`{name}`" if name else "the optimizer"
            fix = _fix(facts, optimizer, name, backward) if name else None
            yield self.report(backward.call, f"gradients are computed here, but {who} never steps", fix=fix)


def _unapplied(facts: Facts) -> Iterator[tuple[Value, Backward]]:
    """Each optimizer that should apply a backward pass in a loop and does not, with the last such pass."""
    found: dict[tuple[Value, Loop], Backward] = {}
    stepped = {option for update in updates(facts) for option in options(update.optimizer)}
    idle = [built for built in optimizers(facts) if built not in stepped]
    for backward in backwards(facts):
        loops = frames(backward.call, Loop)
        if not loops or _updates_otherwise(facts, loops[0]):
            continue
        cleared = [call.receiver for call in within(clearings(facts), loops[-1]) if isinstance(call, Call)]
        candidates = [one for one in cleared if one and not is_model(facts, one) and not isinstance(one, Attr | Item)]
        candidates += [one for one in cleared if isinstance(one, Attr | Item) and "opt" in _label(one)]
        candidates += [
            built for built in between(idle, 0, backward.order)[-4:] if _is_meant_for(facts, built, backward)
        ]
        for optimizer in candidates:
            if not _is_applied(facts, optimizer, loops[0]):
                chosen = found.get((optimizer, loops[0]))
                if chosen is None or not between(updates(facts), backward.order, loops[-1].end):
                    found[optimizer, loops[0]] = backward
    seen: set[Call] = set()
    for (optimizer, _), backward in found.items():
        if backward.call not in seen:
            seen.add(backward.call)
            yield optimizer, backward


def _label(value: Attr | Item) -> str:
    return name_hint(value) or name_hint(value.base) or getattr(value.base, "name", "")


def _updates_otherwise(facts: Facts, loop: Loop) -> bool:
    """Manual updates, a look at the gradients, or a step of something that may be an optimizer."""
    known = {update.step for update in within(updates(facts), loop)}
    steps = within(facts.named("step", "first_step", "optimizer_step"), loop)
    unknown = (step for step in steps if step not in known and not step.target and not step.args)
    maybe = any(not is_scheduler(step.receiver) and "sched" not in receiver_text(step) for step in unknown)
    return maybe or handles_gradients(facts, loop)


def _is_meant_for(facts: Facts, optimizer: Call, backward: Backward) -> bool:
    if root_of(optimizer) is not root_of(backward.call) or may_act_unseen(facts, optimizer, root_of(optimizer)):
        return False
    reached = reach(facts, backward)
    models = [applied(call) for call in within(forwards(facts), root_of(optimizer)) if call in reached]
    return any(model and overlap(facts, owner, model) for owner in owners(optimizer) for model in models)


def _is_applied(facts: Facts, optimizer: Value, loop: Loop) -> bool:
    own = owners(optimizer)
    following = between(updates(facts), loop.end, loop.end + 200)[:1]
    after_loop = [update for update in following if update.loop is None]
    for update in (*within(updates(facts), loop), *after_loop):
        others = owners(update.optimizer)
        if same(update.optimizer, optimizer) or any(overlap(facts, one, other) for one in own for other in others):
            return True
        if not update.clears or bool(own) != bool(others):  # It may be this optimizer under another name.
            return True
    return may_act_unseen(facts, optimizer, loop)


def _fix(facts: Facts, optimizer: Value, name: str, backward: Backward) -> Fix | None:
    call = backward.call
    loop = frames(call, Loop)[-1]
    cleared = within(clearings(facts), loop)
    later_clears = [event for event in cleared if event.order > call.order and conditions(event, call)]
    if later_clears or not stands_alone(call):
        return None
    last = [call, *(clip for clip in between(clips(facts), call.order, loop.end) if clip.scope is call.scope)][-1]
    after = statement_of(call) if last is call else movable(last, call)
    code = f"{name}.step()"
    if backward.scaler:
        scaler = spell(facts, backward.scaler, call)
        updated = any(same(one.receiver, backward.scaler) for one in within(facts.method_calls("update"), loop))
        code = f"{scaler}.step({name})" + ("" if updated else f"\n{scaler}.update()") if scaler else ""
    if after is None or not code:
        return None
    clear = [] if cleared else [InsertBefore(call, f"{name}.zero_grad()")]
    return Fix.review("Step the optimizer", *clear, InsertAfter(after, code))
