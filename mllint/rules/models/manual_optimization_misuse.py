"""A Lightning training step that fights automatic optimization."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from mllint.diagnostic import Diagnostic, Severity
from mllint.edits import Fix, InsertAfter, Place, Safety
from mllint.facts import Facts
from mllint.facts.constants import constant, is_none
from mllint.facts.context import Root, within
from mllint.facts.pytorch.gradients import backwards, graph
from mllint.facts.pytorch.losses import loss_of
from mllint.facts.pytorch.networks import is_lightning
from mllint.facts.pytorch.updates import updates
from mllint.facts.values import Instance, Store
from mllint.rule import Rule


class ManualOptimizationMisuse(Rule):
    """Lightning runs the backward pass and the step on the loss that `training_step` returns. With nothing returned it
    skips the batch; with a step of your own it updates twice."""

    id = "manual-optimization-misuse"
    severity = Severity.ERROR
    advice = "Return the loss and leave the rest to Lightning, or set `self.automatic_optimization = False`."
    fixes = Safety.REVIEW
    leaves_alone = "Manual mode."
    setup = """
        import lightning as L
        import torch.nn.functional as F
        """
    flagged = [
        """
        class Task(L.LightningModule):
            def training_step(self, batch, index):
                loss = F.mse_loss(self(batch[0]), batch[1])
                self.log("loss", loss)
        +       return loss
        """,
        """
        class Task(L.LightningModule):
            def __init__(self):
                super().__init__()
        +       self.automatic_optimization = False

            def training_step(self, batch, index):
                opt = self.optimizers()
                opt.zero_grad()
                self.manual_backward(F.mse_loss(self(batch[0]), batch[1]))
                opt.step()
        """,
    ]
    accepted = [
        """
        class Task(L.LightningModule):
            automatic_optimization = False

            def training_step(self, batch, index):
                opt = self.optimizers()
                opt.zero_grad()
                self.manual_backward(F.mse_loss(self(batch[0]), batch[1]))
                opt.step()
        """,
        """
        class Base(L.LightningModule):
            def training_step(self, batch, index):
                raise NotImplementedError
        """,
    ]

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for root in facts.roots:
            function = root.function
            module = function.bound if function and function.name == "training_step" else None
            if not (function and isinstance(module, Instance) and is_lightning(module)) or _may_be_manual(module):
                continue
            manual = [
                *(one.call for one in within(backwards(facts), root)),
                *(one.step for one in within(updates(facts), root)),
            ]
            if manual:
                message = "this optimises by hand, but automatic optimization is on"
                yield self.report(manual[0], message, fix=_switch_to_manual(facts, module, root))
            elif is_none(root.result) and (loss := _last_loss(facts, root)):
                assert isinstance(function.node, ast.FunctionDef)
                ending = Place(loss.source, function.node.body[-1])
                fix = (
                    None
                    if isinstance(ending.node, ast.Return)
                    else Fix.review("Return the loss", InsertAfter(ending, f"return {loss.key}"))
                )
                yield self.report(
                    Place(loss.source, function.node), "`training_step` returns no loss, so nothing is trained", fix=fix
                )


def _may_be_manual(module: Instance) -> bool:
    setting = (module.attrs or {}).get("automatic_optimization") or module.cls.find("automatic_optimization")
    if setting is not None:
        return constant(setting) is not True
    texts = {cls.scope.module.source.text for cls in module.cls.lineage}
    return any(".automatic_optimization" in text and "self.automatic_optimization" not in text for text in texts)


def _last_loss(facts: Facts, root: Root) -> Store | None:
    stores = [
        store
        for store in within(facts.of_kind(Store), root)
        if store.base is None and store.scope.function is root.function
    ]
    found = [store for store in stores if store.key == "loss" or any(map(loss_of, graph(store.value)))]
    return next((store for store in reversed(found) if store.key == "loss"), found[-1] if found else None)


def _switch_to_manual(facts: Facts, module: Instance, root: Root) -> Fix | None:
    """Only where the step already does all of the update itself."""
    whole = any(update.clears and update.backwards for update in within(updates(facts), root))
    starts = (call for call in facts.named("__init__") if call.scope.function and call.scope.function.bound is module)
    start = next(starts, None)
    if not (whole and start and start.scope.function):
        return None
    owner = start.scope.function.node.args.args[0].arg
    return Fix.review("Switch to manual optimization", InsertAfter(start, f"{owner}.automatic_optimization = False"))
