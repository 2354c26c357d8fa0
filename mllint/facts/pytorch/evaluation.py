"""The places where a model is applied in order to judge it, and not to train it."""

from __future__ import annotations

from mllint.facts.constants import constant
from mllint.facts.context import between, root_of
from mllint.facts.flow import descendants
from mllint.facts.index import Facts, derived
from mllint.facts.pytorch.gradients import is_size, trained
from mllint.facts.pytorch.losses import loss_of
from mllint.facts.pytorch.networks import applied, forwards, is_model, output_of
from mllint.facts.values import Call, Op, Value
from mllint.facts.vocabulary import words

_JUDGES = words("argmax max topk eq accuracy accuracy_score f1_score roc_auc_score mean_squared_error r2_score")


@derived
def untrained_forwards(facts: Facts) -> list[Call]:
    """The applications of a model that no backward pass runs through."""
    return [call for call in forwards(facts) if call not in trained(facts)]


def is_evaluation(facts: Facts, forward: Call) -> bool:
    """Whether the output is scored or turned into predictions, and is no target or input for training."""
    judged = forward.kwargs.get("labels") is not None
    root = root_of(forward)
    for user in descendants(facts, output_of(forward), is_size):
        if user in trained(facts):
            return False
        if isinstance(user, Call) and is_model(facts, applied(user)):
            return False
        judged = judged or (_judges(user) and getattr(user, "context", (root,))[0] is root)
    return judged or _computes_own_loss(facts, forward)


def _judges(user: Value) -> bool:
    if isinstance(user, Op):
        return user.op in ("Eq", "Gt", "GtE") and not isinstance(constant(user.operands[1]), str)
    if not isinstance(user, Call):
        return False
    is_criterion = not user.name and not user.target and len(user.args) == 2 and user.method in ("", "criterion")
    return user.method in _JUDGES or loss_of(user) is not None or is_criterion


def _computes_own_loss(facts: Facts, forward: Call) -> bool:
    return any(loss_of(call) for call in between(facts.calls, forward.order, forward.end))
