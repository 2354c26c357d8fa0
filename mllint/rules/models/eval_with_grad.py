"""An evaluation loop that builds graphs."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from mllint.diagnostic import Diagnostic, Severity
from mllint.edits import Fix, Place, Safety, Wrap
from mllint.facts import Facts
from mllint.facts.context import innermost_loop, lift, within
from mllint.facts.pytorch.evaluation import is_evaluation, untrained_forwards
from mllint.facts.pytorch.gradients import backwards, handles_gradients, surely_builds_graph
from mllint.facts.pytorch.modes import reaching
from mllint.facts.spelling import spell_library
from mllint.facts.values import Call
from mllint.rule import Rule
from mllint.rules._setups import CLASSIFIER


class EvalWithGrad(Rule):
    """Every pass stores what a backward pass would need, which costs memory and time for nothing."""

    id = "eval-with-grad"
    severity = Severity.INFO
    advice = "Evaluate under `torch.no_grad()`."
    fixes = Safety.REVIEW
    leaves_alone = "Loops that use gradients, and frozen models."
    setup = CLASSIFIER
    flagged = [
        """
          model.eval()
        - for x, y in loader:
        -     correct = model(x).argmax(1) == y
        + with torch.no_grad():
        +     for x, y in loader:
        +         correct = model(x).argmax(1) == y
        """,
    ]
    accepted = [
        """
        model.eval()
        for x, y in loader:
            x.requires_grad = True
            criterion(model(x), y).backward()
            correct = model(x + 0.1 * x.grad.sign()).argmax(1) == y
        """,
        """
        @torch.inference_mode()
        def evaluate():
            model.eval()
            for x, y in loader:
                correct = model(x).argmax(1) == y
        """,
    ]

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for forward in untrained_forwards(facts):
            loop = innermost_loop(forward)
            if not loop or not surely_builds_graph(facts, forward) or within(backwards(facts), loop):
                continue
            latest = reaching(facts, forward)
            if not latest or latest[0].training is not False or handles_gradients(facts, loop):
                continue
            if _may_be_frozen(forward) or not is_evaluation(facts, forward):
                continue
            header = spell_library("torch.no_grad", lift(forward, loop.scope) or forward)
            fix = None
            if header and isinstance(loop.node, ast.For | ast.While) and loop.scope.yields is None:
                fix = Fix.review(
                    "Evaluate without gradients", Wrap(Place(loop.scope.module.source, loop.node), f"with {header}():")
                )
            yield self.report(forward, "this evaluation builds a graph for every batch", fix=fix)


def _may_be_frozen(forward: Call) -> bool:
    return "requires_grad" in forward.source.text or "volatile" in forward.source.text
