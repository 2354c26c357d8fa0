"""The Keras and TensorFlow optimizers that train a model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mllint.facts.context import by_default
from mllint.facts.index import Facts
from mllint.facts.keras_models import chosen, is_keras, is_passive, models, uses_keras
from mllint.facts.values import Call

_NOT_TRAINED = ("Normalization", "Rescaling", "Activation", "Softmax")


class Optimizer(NamedTuple):
    call: Call
    kind: str
    """In lower case: `adam`, `sgd`."""
    is_for_one_layer: bool
    """A linear model has no bad minima, and takes much larger steps than a network."""


def model_optimizers(facts: Facts) -> Iterator[Optimizer]:
    if not uses_keras(facts):
        return
    compiled = {chosen(call.argument(0, "optimizer")): call for call in facts.method_calls("compile")}
    layers = {call.node for call in facts.calls if is_keras(call) and ".layers." in call.name and _is_trained(call)}
    for call in facts.calls:
        is_optimizer = is_keras(call) and (".optimizers." in call.name or call.method.endswith("Optimizer"))
        if not is_optimizer or ".schedules." in call.name or not (call in compiled or layers) or not by_default(call):
            continue
        stacks = models(facts).outputs(compiled[call].receiver, compiled[call]) if call in compiled else {}
        if stacks and all(stack.complete for stack in stacks.values()):
            depth = max(sum(map(_is_trained, stack.layers)) for stack in stacks.values())
        else:
            depth = len(layers)
        kind = call.method.removesuffix("Optimizer").lower()
        yield Optimizer(call, "sgd" if kind in ("gradientdescent", "momentum") else kind, depth == 1)


def _is_trained(layer: Call) -> bool:
    return not is_passive(layer) and layer.method not in _NOT_TRAINED
