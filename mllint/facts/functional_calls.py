"""Library calls that run the project's own functions: JAX's transformations, and Keras calling a model."""

from __future__ import annotations

from mllint.facts.calls import BUILT, FUNCTIONS, METHODS, invoke
from mllint.facts.library import models
from mllint.facts.machine import Machine
from mllint.facts.values import Call, Function, Instance, Unknown, Value


@models(FUNCTIONS, "jax.jit", "jax.checkpoint", "equinox.filter_jit", "tensorflow.function")
def _compiled(machine: Machine, call: Call) -> Value | None:
    """A compiled function does what the plain one does."""
    function = call.argument(0, "fun")
    return function if isinstance(function, Function) else None


@models(BUILT, "jax.grad", "jax.value_and_grad")
def _differentiated(machine: Machine, call: Call) -> Value | None:
    function = call.callee.argument(0, "fun") if isinstance(call.callee, Call) else None
    if isinstance(function, Function):
        invoke(machine, call.node, function, call.args, call.kwargs, not call.spread)
    return None


@models(METHODS, "compile")
def _compile(machine: Machine, call: Call) -> Value | None:
    """Keras will call a subclassed model, so its output is worth knowing."""
    if isinstance(call.receiver, Instance) and call.receiver.cls.find("call"):
        invoke(machine, call.node, call.receiver, [Unknown("inputs")], {})
    return None
