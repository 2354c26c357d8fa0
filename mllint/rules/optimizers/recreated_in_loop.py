"""An optimizer or model that is built anew at every step."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from mllint.diagnostic import Diagnostic, Severity
from mllint.edits import Fix, MoveBefore, Place, Safety
from mllint.facts import Facts
from mllint.facts.constants import number
from mllint.facts.context import Loop, conditions, frames, within
from mllint.facts.flow import ancestors
from mllint.facts.pytorch.networks import is_module
from mllint.facts.pytorch.optimizers import is_optimizer, owners
from mllint.facts.pytorch.updates import Update, updates
from mllint.facts.values import Call, Dict, Event, Instance, Seq
from mllint.rule import Rule
from mllint.rules._placing import statement_of
from mllint.rules._setups import IMPORTS


class RecreatedInLoop(Rule):
    """A new optimizer has lost its momentum and its statistics, and a new model all that it had learned."""

    id = "recreated-in-loop"
    severity = Severity.ERROR
    advice = "Build it once, before the training loop."
    fixes = Safety.REVIEW
    leaves_alone = "Folds, sweeps and federated rounds, which train in an inner loop; plain SGD, which has no state."
    setup = IMPORTS
    flagged = [
        """
          model = nn.Linear(8, 3)
        + opt = torch.optim.Adam(model.parameters(), lr=1e-3)
          for epoch in range(3):
              for x, y in loader:
        -         opt = torch.optim.Adam(model.parameters(), lr=1e-3)
                  opt.zero_grad()
                  F.cross_entropy(model(x), y).backward()
                  opt.step()
        """,
        """
        + model = nn.Linear(8, 3)
        + opt = torch.optim.SGD(model.parameters(), lr=0.1)
          for x, y in loader:
        -     model = nn.Linear(8, 3)
        -     opt = torch.optim.SGD(model.parameters(), lr=0.1)
              opt.zero_grad()
              F.cross_entropy(model(x), y).backward()
              opt.step()
        """,
    ]
    accepted = [
        """
        for fold in folds:
            model = nn.Linear(8, 3)
            opt = torch.optim.Adam(model.parameters())
            for x, y in fold:
                opt.zero_grad()
                F.cross_entropy(model(x), y).backward()
                opt.step()
        """,
    ]

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for update in updates(facts):
            loop, optimizer = update.loop, update.optimizer
            if not (loop and isinstance(optimizer, Call) and optimizer in loop and is_optimizer(optimizer)):
                continue
            own = owners(optimizer)
            if (
                not own
                or conditions(optimizer, update.step)
                or update.has_closure
                or not _is_training(facts, update, loop)
            ):
                continue
            built = [one.call if isinstance(one, Instance) else one for one in own]
            inside = [call for call in built if isinstance(call, Call) and call in loop]
            if inside and all(map(is_module, own)) and not _varies(inside[0], loop, loop):
                yield self.report(
                    inside[0], "the model is built anew at every step", fix=_fix(update, [*inside, optimizer])
                )
            elif (
                not inside and not any(isinstance(one, Event) and one in loop for one in own) and _has_state(optimizer)
            ):
                yield self.report(optimizer, "the optimizer is built anew at every step", fix=_fix(update, [optimizer]))


def _is_training(facts: Facts, update: Update, loop: Loop) -> bool:
    """A loop over a literal list compares settings, one step each."""
    steps = [other for other in within(updates(facts), loop) if other.optimizer is update.optimizer]
    return len(steps) == 1 and not isinstance(loop.iterable, Seq | Dict)


def _has_state(optimizer: Call) -> bool:
    return optimizer.method != "SGD" or bool(number(optimizer.argument(2, "momentum")))


def _varies(call: Call, loop: Loop, outermost: Loop) -> bool:
    """Whether its arguments may differ between rounds, or are only computed inside the loop."""
    for given in call.inputs:
        for value in ancestors(given, lambda one: getattr(one, "method", "") == "parameters"):
            if loop.hands_out(value) or (
                isinstance(value, Event) and value in outermost and value.statement is not call.statement
            ):
                return True
    return False


def _fix(update: Update, built: list[Call]) -> Fix | None:
    loops = [loop for loop in frames(update.step, Loop) if loop.scope is built[0].scope][-2:]
    own = [one.call if isinstance(one, Instance) else one for one in owners(update.optimizer)]
    loops = [
        loop for loop in loops if not any(isinstance(one, Event) and one in loop and one not in built for one in own)
    ]
    if not loops or any(_varies(call, loops[0], loops[0]) or call.scope is not loops[0].scope for call in built):
        return None
    if not all(isinstance(call.statement, ast.Assign) for call in built):
        return None
    before = Place(built[0].source, loops[0].node)
    return Fix.review("Build it before the loop", *(MoveBefore(statement_of(call), before) for call in built))
