"""A connection's `emit_condition`. The protocol gives no grammar; Pulse reads `KEY OPERATOR LITERAL`."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "not in": lambda value, choices: value not in choices,
    "in": lambda value, choices: value in choices,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
_CONDITION = re.compile(rf"\s*(\w+)\b\s*({'|'.join(_OPERATORS)})\s*(.{{1,200}})")


def is_understood(condition: str) -> bool:
    return _parse(condition) is not None


def holds(condition: str | None, data: Mapping[str, Any]) -> bool:
    """A condition that is not understood holds, so that no signal is lost to it."""
    if (parsed := _parse(condition or "")) is None:
        return True
    key, compare, literal = parsed
    try:
        return compare(data.get(key), literal)
    except TypeError:
        return False


def _parse(condition: str) -> tuple[str, Callable[[Any, Any], bool], object] | None:
    found = _CONDITION.fullmatch(condition)
    try:
        return (found[1], _OPERATORS[found[2]], ast.literal_eval(found[3])) if found else None
    except (ValueError, SyntaxError, TypeError):
        return None
