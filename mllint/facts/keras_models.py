"""The layers of a Keras model, whether sequential, functional or subclassed, and what it ends in."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from mllint.facts.constants import constant, is_none, number, text, truth
from mllint.facts.context import by_default, conditions, exclusive
from mllint.facts.index import Facts, derived
from mllint.facts.values import Call, Choice, Dict, Event, Instance, Item, Ref, Seq, Store, Value
from mllint.facts.vocabulary import words

LINEAR = "linear"
RECTIFIERS = frozenset({"relu", "relu6"})
_ACTIVATIONS = words(
    "linear softmax log_softmax sigmoid hard_sigmoid tanh relu relu6 elu selu gelu swish silu softplus "
    "softsign leaky_relu exponential"
)
_ACTIVATION_LAYERS = {"Softmax": "softmax", "ReLU": "relu", "LeakyReLU": "leaky_relu", "ELU": "elu", "PReLU": "prelu"}
_UNCHANGING = ("Dropout", "SpatialDropout", "Identity", "ActivityRegularization")
_RESHAPING = ("Flatten", "Reshape", "Permute")
_ONLY_READING = ("builtins.", "keras.", "tensorflow.", "logging.")
_LONGEST_STACK = 300


class Stack(NamedTuple):
    """The layers that lead to one output, in order. Unless it is `complete`, unknown ones come before them."""

    layers: list[Call]
    complete: bool


class Head(NamedTuple):
    """How a model's output is made."""

    activation: str
    written: Call
    """The layer or function that names the activation; for a linear output, the last layer."""
    layer: Call | None = None
    """The dense or convolutional layer under the activation."""
    units: int | None = None
    under: Head | None = None
    """An activation that is applied straight before this one."""


def uses_keras(facts: Facts) -> bool:
    return "keras" in facts.libraries or "tensorflow" in facts.libraries


def is_keras(value: Value | None) -> bool:
    return isinstance(value, Call | Ref) and value.name.startswith(("keras.", "tensorflow."))


def has_weights(layer: Call) -> bool:
    return layer.method.startswith(("Dense", "Conv", "SeparableConv", "Deconv")) and "LSTM" not in layer.method


def is_passive(layer: Call) -> bool:
    """Whether the layer hands on the numbers that it is given."""
    return layer.method.startswith((*_UNCHANGING, *_RESHAPING, "Input", "ZeroPadding"))


def chosen(value: Value | None) -> Value | None:
    """What a choice is with every setting at its default, or None if that cannot be told."""
    while isinstance(value, Choice):
        taken = truth(value.test)
        value = None if taken is None else value.options[0 if taken else 1]
    return value


def activation_of(layer: Call) -> str | None:
    """The activation that a layer or function applies: `LINEAR` for none, and None if it is not known."""
    if layer.method in _ACTIVATIONS:
        return layer.method
    if layer.method in _ACTIVATION_LAYERS:
        return _ACTIVATION_LAYERS[layer.method]
    if layer.method != "Activation" and not has_weights(layer):
        return None
    given = layer.argument(activation_position(layer), "activation", "activation_fn")
    if given is None or is_none(chosen(given)):
        return None if layer.spread else LINEAR
    named = chosen(given)
    if isinstance(named, Ref | Call) and is_keras(named):
        name = named.name.rpartition(".")[2]
        is_plain = isinstance(named, Ref) or not named.inputs
        return _ACTIVATION_LAYERS.get(name, name if name in _ACTIVATIONS else None) if is_plain else None
    return name if (name := text(named) or "") in _ACTIVATIONS else None


def activation_position(layer: Call) -> int | None:
    return {"Activation": 0, "Dense": 1}.get(layer.method)


def units_of(layer: Call) -> int | None:
    units = number(layer.argument(0, "units", "output_dim", "filters", "nb_filter"))
    if "input_dim" not in layer.kwargs and layer.method == "Dense" and number(layer.argument(1)) is not None:
        return None  # The first Keras wrote `Dense(inputs, units)`.
    return None if units is None or text(layer.kwargs.get("data_format")) == "channels_first" else int(units)


def head_of(stack: Stack) -> Head | None:
    """None if the last layer that changes the values is not a known one."""
    layers = [layer for layer in stack.layers if not layer.method.startswith(_UNCHANGING)][-6:]
    head = None
    for layer in layers:
        activation = activation_of(layer)
        if layer.method.startswith(_RESHAPING):
            head = head and head._replace(units=None)
        elif activation is None:
            head = None
        elif has_weights(layer):
            head = Head(activation, layer, layer, units_of(layer))
        elif activation != LINEAR:
            on_last_axis = constant(layer.argument(_axis_position(layer), "axis", "dim")) == -1 or not _has_axis(layer)
            under = head if head and head.activation != LINEAR else None
            head = Head(activation, layer, head and head.layer, head.units if head and on_last_axis else None, under)
    return head


def _axis_position(layer: Call) -> int | None:
    return {"Softmax": 0, "softmax": 1}.get(layer.method)


def _has_axis(layer: Call) -> bool:
    return layer.argument(_axis_position(layer), "axis", "dim") is not None


class Models:
    """Answers what a model is made of at some moment of the run."""

    def __init__(self, facts: Facts) -> None:
        self._changes: dict[Value | None, list[Call]] = defaultdict(list)
        for call in facts.method_calls("add", "pop", "append", "extend", "insert"):
            self._changes[chosen(call.receiver) or call.receiver].append(call)
        self._blurred = {option for value in self._changes if isinstance(value, Choice) for option in value.options}
        for call in facts.calls:
            if call.discarded and (call.skipped or not call.target) and not call.name.startswith(_ONLY_READING):
                for given in call.args if call.method != "add" else ():
                    if isinstance(given, Call) and given.method == "Sequential":
                        self._changes[given].append(call)  # Code out of sight may add layers.
        patched = (store.base for store in facts.of_kind(Store) if store.key == "activation")
        self._is_patched = any(isinstance(layer, Item | Call) for layer in patched)  # `layers[-1].activation = ...`
        self._outputs = {call.callee: call.result for call in facts.calls if isinstance(call.callee, Instance)}

    def outputs(self, model: Value | None, when: Event) -> dict[str | int, Stack]:
        """The stack of each output, by its position or key. Empty if the model is not known."""
        model = None if self._is_patched else chosen(model)
        if isinstance(model, Call) and is_keras(model) and model.method == "Sequential":
            return {0: self._sequential(model, when, 0)}
        output = chosen(self._output(model))
        if isinstance(output, Seq):
            return {index: self.behind(item, when) for index, item in enumerate(output.items)} if output.exact else {}
        if isinstance(output, Dict):
            return {key: self.behind(item, when) for key, item in (output.attrs or {}).items()}
        return {0: self.behind(output, when)} if output else {}

    def _output(self, model: Value | None) -> Value | None:
        if isinstance(model, Instance):
            return self._outputs.get(model)
        if isinstance(model, Call) and is_keras(model) and model.method == "Model":
            return model.argument(1, "outputs", "output")
        return None

    def behind(self, tensor: Value | None, when: Event, depth: int = 0) -> Stack:
        """The layers that a tensor has passed through, as far back as there is one path."""
        layers: list[Call] = []
        while isinstance(tensor := chosen(tensor), Call) and len(layers) < _LONGEST_STACK:
            if is_keras(tensor) and tensor.method == "Input":
                return Stack(layers, True)
            if is_keras(tensor) and tensor.method in _ACTIVATIONS:
                inner = Stack([tensor], True)
            else:
                inner = self._expanded(tensor.callee, when, depth)
            layers = inner.layers + layers
            if not inner.complete:
                break
            tensor = tensor.argument(0, "inputs", "x", "logits")
        return Stack(layers, False)

    def _expanded(self, layer: Value | None, when: Event, depth: int) -> Stack:
        """A layer, or the layers of a model that is used as one."""
        layer = chosen(layer)
        if not isinstance(layer, Call) or not is_keras(layer) or depth > 4:
            return Stack([], False)
        if layer.method == "Sequential":
            return self._sequential(layer, when, depth + 1)
        if layer.method == "Model":
            return self.behind(self._output(layer), when, depth + 1)
        if layer.method == "TimeDistributed":
            return self._expanded(layer.argument(0, "layer"), when, depth + 1)
        return Stack([layer], True)

    def _sequential(self, model: Call, when: Event, depth: int) -> Stack:
        members = [] if model.argument(0, "layers") is None else self._listed(model.argument(0, "layers"), when)
        for change in sorted(self._changes.get(model, ()), key=lambda call: call.order):
            if change.order <= when.order and not exclusive(change, when):
                happens = _happens(change, when)
                if happens is not False:
                    members.append(change.argument(0, "layer") if happens and change.method == "add" else None)
        layers: list[Call] = []
        for member in reversed([None] if model in self._blurred else members[-_LONGEST_STACK:]):
            inner = self._expanded(member, when, depth)
            layers = inner.layers + layers
            if not inner.complete:
                return Stack(layers, False)
        return Stack(layers, len(members) <= _LONGEST_STACK)

    def _listed(self, listed: Value | None, when: Event) -> list[Value | None]:
        listed = chosen(listed)
        if not isinstance(listed, Seq):
            return [None]
        if listed.exact:
            return list(listed.items)
        # A list that was built up is only known to end in what was last appended for certain.
        changes = self._changes.get(listed, [])
        if changes and (changes[-1].method != "append" or not _happens(changes[-1], when)):
            return [None]
        return [None, *listed.items[-1:]]


def _happens(change: Call, when: Event) -> bool | None:
    """Whether the change has been made by `when`, with every setting at its default."""
    answers = [(truth(branch.test), branch.arm) for branch in conditions(change, when)]
    if any(answer is not None and answer != arm for answer, arm in answers):
        return False
    return None if any(answer is None for answer, _ in answers) else True


@derived
def models(facts: Facts) -> Models:
    return Models(facts)


@derived
def heads(facts: Facts) -> list[Head]:
    """The head of every model that is built, compiled or not."""
    if not uses_keras(facts):
        return []
    built: list[Value] = [*filter(is_keras, facts.named("Sequential", "Model")), *facts.instances]
    last_adds = {call.receiver: call for call in facts.method_calls("add")}
    compiled = {call.receiver: call for call in facts.method_calls("compile")}
    stacks: list[Stack] = []
    for model in built:
        when = compiled.get(model) or last_adds.get(model) or (model if isinstance(model, Call) else None)
        if when and by_default(when):
            stacks += models(facts).outputs(model, when).values()
    return [head for head in map(head_of, stacks) if head]


def activated_layers(facts: Facts) -> list[Head]:
    """Each dense layer with the activation that it is given itself, wherever in a model it stands."""
    layers = [layer for layer in facts.named("Dense") if is_keras(layer) and by_default(layer)]
    return [head for layer in layers if (head := head_of(Stack([layer], False)))]


@derived
def calls_of(facts: Facts) -> dict[Value, list[Call]]:
    """The calls of each model, layer or loss object."""
    found: dict[Value, list[Call]] = defaultdict(list)
    for call in facts.calls:
        found[call.callee].append(call)
    return found
