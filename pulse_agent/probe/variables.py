"""Turning the numbers in sight into observations: each assignment is reported once."""

from __future__ import annotations

import weakref
from typing import Any

from pulse_agent.probe.arrays import Arrays
from pulse_agent.probe.kinds import kind_of

Observation = tuple[str, float, str, str, "bool | None"]  # name, value, source, scope, grad
_MOST_NAMES = 2000
_LARGEST_INTEGER = 2**63


class Variables:
    def __init__(self) -> None:
        # A number itself, whose identity tells a new assignment from an old one; for a tensor, a weak reference.
        self._last: dict[tuple[str, str], Any] = {}

    def fresh(self, numbers: list[tuple[str, str, Any, str]], devices: bool) -> list[Observation]:
        found: list[Observation] = []
        last = self._last
        for scope, name, thing, source in numbers:
            before = last.get((scope, name))
            if before is thing or (before is None and len(last) >= _MOST_NAMES):
                continue
            arrays = kind_of(thing).arrays
            if arrays:
                found += self._of_tensor(scope, name, thing, source, arrays, devices)
            elif type(thing) is not int or abs(thing) < _LARGEST_INTEGER:
                last[scope, name] = thing
                found.append((name, thing if type(thing) is int else float(thing), source, scope, None))
        return found

    def _of_tensor(
        self, scope: str, name: str, tensor: Any, source: str, arrays: Arrays, devices: bool
    ) -> list[Observation]:
        try:
            if not arrays.readable(tensor, devices):
                return []
            values = arrays.elements(tensor)
            grad = arrays.in_graph(tensor)
        except Exception:  # Freed, donated, sparse, within vmap: each library has errors of its own.
            return []
        if not all(type(value) in (int, float) for value in values):
            return []
        before, content = self._last.get((scope, name)), repr(values)  # As text, NaN equals itself.
        if type(before) is tuple and before[1] == content and (before[0] is None or before[0]() is tensor):
            return []
        try:
            # PyTorch refuses to swap a parameter's content while there is a weak reference to it.
            reference = None if type(tensor).__name__ == "Parameter" else weakref.ref(tensor)
        except TypeError:
            reference = None
        self._last[scope, name] = (reference, content)
        names = [name] if len(values) == 1 else [f"{name}[{index}]" for index in range(len(values))]
        return [(label, value, source, scope, grad) for label, value in zip(names, values)]
