"""An accumulated loss that is not divided by the number of batches."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from mllint.diagnostic import Diagnostic, Severity
from mllint.edits import Fix, Place, Replace, Safety
from mllint.facts import Facts
from mllint.facts.constants import number
from mllint.facts.context import within
from mllint.facts.flow import ancestors
from mllint.facts.pytorch.gradients import Backward
from mllint.facts.pytorch.losses import loss_of
from mllint.facts.pytorch.updates import updates
from mllint.facts.values import Attr, Choice, GradientRead, Op, Value
from mllint.rule import Rule
from mllint.rules._setups import CLASSIFIER


class AccumLossUnscaled(Rule):
    """Adding up the gradients of k mean losses makes the update k times that of one large batch."""

    id = "accum-loss-unscaled"
    severity = Severity.WARNING
    advice = "Divide the loss by the number of accumulated batches before the backward pass."
    fixes = Safety.REVIEW
    leaves_alone = "Losses with `reduction='sum'`, gradients divided by hand, and Accelerate, which divides for you."
    setup = CLASSIFIER
    flagged = [
        """
        every = 4
        for i, (x, y) in enumerate(loader):
            loss = criterion(model(x), y)
        -   loss.backward()
        +   (loss / every).backward()
            if (i + 1) % every == 0:
                opt.step()
                opt.zero_grad()
        """,
    ]
    accepted = [
        """
        for i, (x, y) in enumerate(loader):
            F.cross_entropy(model(x), y, reduction="sum").backward()
            if (i + 1) % 4 == 0:
                opt.step()
                opt.zero_grad()
        """,
        """
        def train(args):
            for i, (x, y) in enumerate(loader):
                loss = criterion(model(x), y)
                if args.every > 1:
                    loss /= args.every
                loss.backward()
                if (i + 1) % args.every == 0:
                    opt.step()
                    opt.zero_grad()
        """,
    ]

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for update in updates(facts):
            period = update.period
            if not period or number(period.operands[1]) == 1 or within(facts.of_kind(GradientRead), update.span):
                continue
            for backward in update.backwards:
                if not backward.driver and _is_plain_mean(backward.loss) and isinstance(period.node, ast.BinOp):
                    count = period.source.segment(period.node.right)
                    message = f"gradients add up over `{count}` batches, but the loss is not divided by it"
                    yield self.report(backward.call, message, fix=_fix(facts, backward, period, period.node.right))


def _is_mean(value: Value) -> bool:
    loss = loss_of(value)
    return loss.reduction == "mean" if loss else isinstance(value, Attr) and value.name == "loss"


def _is_plain_mean(loss: Value) -> bool:
    """Whether the loss is a mean over the batch, or a sum of such means, and was scaled by nothing since."""
    for value in ancestors(loss, _is_mean):
        if not (_is_mean(value) or isinstance(value, Choice) or (isinstance(value, Op) and value.op == "Add")):
            return False
    return True


def _fix(facts: Facts, backward: Backward, period: Op, count: ast.expr) -> Fix | None:
    node = getattr(getattr(backward.call.node, "func", None), "value", None)
    if backward.scaler and isinstance(node, ast.Call) and node.args:
        node = node.args[0]
    if node is None or period.scope is not backward.call.scope:
        return None
    written = period.source.segment(count)
    divisor = written if isinstance(count, ast.Name | ast.Attribute | ast.Constant | ast.Subscript) else f"({written})"
    return Fix.review("Divide the loss", Replace(Place(period.source, node), f"$ / {divisor}"))
