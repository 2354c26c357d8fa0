"""Reading objects without running their code: no property, no __getattr__, no metaclass."""

from __future__ import annotations

import contextlib
import sys
import types
from typing import Any

_DICT_SLOTS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_readers: dict[int, tuple[type, Any, dict[str, Any]]] = {}


def class_fact(kind: type, name: str) -> Any:
    """A class's own `__mro__`, `__dict__`, `__name__` or `__module__`."""
    return type.__dict__[name].__get__(kind)


def class_label(kind: type) -> tuple[str, str]:
    """Its top-level package and its name."""
    try:
        module = class_fact(kind, "__module__")
    except AttributeError:
        module = ""
    return module.partition(".")[0] if type(module) is str else "", class_fact(kind, "__name__")


def fields_of(thing: Any) -> dict[str, Any]:
    """Its instance dictionary, which must not be changed, or its slots."""
    kind = type(thing)
    _, dictionary, slots = _readers.get(id(kind)) or _learn_fields(kind)
    found: dict[str, Any] = dictionary.__get__(thing) if dictionary else {}
    if type(found) is not dict:
        found = dict(dict.items(found)) if issubclass(type(found), dict) else {}
    if slots:
        found = dict(found)
        for name, slot in slots.items():
            with contextlib.suppress(AttributeError):
                found[name] = slot.__get__(thing)
    return found


def dig(thing: Any, path: str) -> Any:
    """The stored attribute at a dotted path, or None."""
    for name in path.split("."):
        if thing is None:
            break
        thing = fields_of(thing).get(name)
    return thing


def loaded_value(module: str, path: str) -> Any:
    """Something from a module, only if the script has imported it."""
    return dig(sys.modules.get(module), path)


def _learn_fields(kind: type) -> tuple[type, Any, dict[str, Any]]:
    spaces = [class_fact(base, "__dict__") for base in class_fact(kind, "__mro__")]
    dictionary = next((space["__dict__"] for space in spaces if type(space.get("__dict__")) in _DICT_SLOTS), None)
    slots = {
        name: member
        for space in spaces
        if "__slots__" in space
        for name, member in list(space.items())
        if type(member) is types.MemberDescriptorType
    }
    if len(_readers) > 2000:
        _readers.clear()
    # The class is kept so that its id stays its own.
    entry = _readers[id(kind)] = (kind, dictionary, slots)
    return entry
