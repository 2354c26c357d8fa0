"""Steps that apply the gradients of several batches at once."""

from __future__ import annotations

import ast
from typing import NamedTuple

from mllint.facts.constants import constant, number
from mllint.facts.context import Branch, Loop, between, conditions, exclusive, innermost_loop, within
from mllint.facts.flow import ancestors
from mllint.facts.index import Facts
from mllint.facts.pytorch.gradients import Backward
from mllint.facts.pytorch.updates import Update, updates
from mllint.facts.scopes import Scope
from mllint.facts.values import Call, Op, Store, Value


class Period(NamedTuple):
    """The number of batches that make one step, and where that is written."""

    batches: Value
    node: ast.expr
    scope: Scope

    @property
    def text(self) -> str:
        return self.scope.module.source.segment(self.node)


def period(facts: Facts, update: Update) -> Period | None:
    """The `k` of the `i % k` or `count == k` that makes a step follow only every k-th of its backward passes."""
    if not update.backwards or update.has_closure:
        return None
    last = update.backwards[-1].call
    if any(not exclusive(other.step, update.step) for other in between(updates(facts), last.order, update.order)):
        return None
    for branch in conditions(update.step, last):
        for op in ancestors(branch.test, lambda value: not isinstance(value, Op)):
            if not isinstance(op, Op):
                continue
            if op.op == "Mod" and isinstance(op.node, ast.BinOp) and not isinstance(constant(op.operands[0]), str):
                return Period(op.operands[1], op.node.right, op.scope)
            if isinstance(op.node, ast.Compare) and _is_counter(facts, op.operands[0], branch):
                return Period(op.operands[1], op.node.comparators[0], op.scope)
    return None


def _is_counter(facts: Facts, value: Value, branch: Branch) -> bool:
    """Whether it goes up by one, and starts again in the branch."""
    if not (isinstance(value, Op) and isinstance(value.node, ast.AugAssign) and number(value.operands[1]) == 1):
        return False
    name = value.source.segment(value.node.target)
    resets = (store for store in within(facts.of_kind(Store), branch) if number(store.value) == 0)
    return any(store.source.segment(store.node) == name for store in resets)


def inner_loop(update: Update) -> Loop | None:
    """The loop that holds a step's backward passes, if the step only comes after it."""
    loop = innermost_loop(update.backwards[-1].call) if update.backwards and not update.has_closure else None
    return loop if loop and update.step not in loop else None


def inner_rounds(update: Update) -> Period | None:
    """The `k` of an inner loop that is written `for _ in range(k)`."""
    counting = getattr(inner_loop(update), "iterable", None)
    if not (isinstance(counting, Call) and counting.name == "builtins.range" and len(counting.args) == 1):
        return None
    node = counting.argument_node(0)
    return Period(counting.args[0], node, counting.scope) if node else None


def is_divided(backward: Backward) -> bool:
    return isinstance(backward.loss, Op) and backward.loss.op == "Div"
