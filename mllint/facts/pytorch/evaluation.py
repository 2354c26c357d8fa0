"""The places where a model is applied in order to judge it, and not to train it."""

from __future__ import annotations

from collections.abc import Iterator

from mllint.facts.constants import constant
from mllint.facts.context import between, innermost_loop, root_of, within
from mllint.facts.flow import ancestors, descendants
from mllint.facts.index import Facts, derived
from mllint.facts.pytorch.gradients import backwards, handles_gradients, is_size, surely_builds_graph, trained
from mllint.facts.pytorch.losses import loss_of
from mllint.facts.pytorch.networks import applied, forwards, is_model, output_of, overlap
from mllint.facts.pytorch.optimizers import optimizers, owners
from mllint.facts.values import Call, Choice, Const, Dict, Event, Op, Seq, Value
from mllint.facts.vocabulary import words

_JUDGES = words("argmax max topk eq accuracy accuracy_score f1_score roc_auc_score mean_squared_error r2_score")


@derived
def untrained_forwards(facts: Facts) -> list[Call]:
    """The applications of a model that no backward pass runs through."""
    return [call for call in forwards(facts) if call not in trained(facts)]


def uses_of_output(facts: Facts, forward: Call) -> Iterator[Value]:
    """What is computed from a model's output, or from any part of it if it is a tuple or a dictionary."""
    holders = ancestors(output_of(forward), lambda value: not isinstance(value, Seq | Dict | Choice))
    for part in holders:
        if not isinstance(part, Const) and (not isinstance(part, Event) or part.order >= forward.order):
            yield from (
                user for user in descendants(facts, part, is_size) if getattr(user, "order", forward.end) >= forward.end
            )


def wastes_graphs(facts: Facts, forward: Call) -> bool:
    """Whether a loop that needs no gradients builds a graph in each round."""
    loop = innermost_loop(forward)
    if not loop or not surely_builds_graph(facts, forward) or within(backwards(facts), loop):
        return False
    may_be_frozen = "requires_grad" in forward.source.text or "volatile" in forward.source.text
    return not may_be_frozen and not handles_gradients(facts, loop)


def is_evaluation(facts: Facts, forward: Call) -> bool:
    """Whether the output is scored or turned into predictions, and is no target or input for training."""
    judged = forward.kwargs.get("labels") is not None
    root = root_of(forward)
    for user in uses_of_output(facts, forward):
        if user in trained(facts):
            return False
        other = applied(user) if isinstance(user, Call) else None
        if other and is_model(facts, other) and not _is_judged_with(facts, other, forward):
            return False
        judged = judged or (_judges(user) and getattr(user, "context", (root,))[0] is root)
    return judged or _computes_own_loss(facts, forward)


def _is_judged_with(facts: Facts, other: Value, forward: Call) -> bool:
    """Whether a model that takes the output is a part of the same one, or is trained by the same optimizer."""
    model = applied(forward) or other
    together = (owners(optimizer) for optimizer in optimizers(facts))
    return overlap(facts, model, other) or any(model in group and other in group for group in together)


def _judges(user: Value) -> bool:
    if isinstance(user, Op):
        return user.op in ("Eq", "Gt", "GtE") and not isinstance(constant(user.operands[1]), str)
    if not isinstance(user, Call):
        return False
    is_criterion = not user.name and not user.target and len(user.args) == 2 and user.method in ("", "criterion")
    return user.method in _JUDGES or loss_of(user) is not None or is_criterion


def _computes_own_loss(facts: Facts, forward: Call) -> bool:
    return any(loss_of(call) for call in between(facts.calls, forward.order, forward.end))
