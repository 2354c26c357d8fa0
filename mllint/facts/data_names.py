"""What the code calls its data and its scores."""

from __future__ import annotations

import ast
import re

from mllint.facts.values import Event

_HELD_OUT = r"(?i)(?<![a-z])x?(test|testing|val|valid|validation|holdout)(?![a-z])"


def says_held_out(words: str) -> bool | None:
    """Whether a name or a message speaks of held-out data (True) or of training data (False), and only of that."""
    held_out, training = (
        bool(re.search(_HELD_OUT, re.sub(r"(?<=[a-z])(?=[A-Z])", "_", words))),
        "train" in words.lower(),
    )
    return None if held_out == training else held_out


def label_of(event: Event) -> str:
    """What a statement calls a result: the variables that it assigns it to, or else the words that it prints."""
    statement = event.statement
    if not isinstance(statement, ast.Assign):
        parts = ast.walk(statement) if isinstance(statement, ast.Expr) else ()
        return " ".join(node.value for node in parts if isinstance(node, ast.Constant) and isinstance(node.value, str))
    target, value = statement.targets[0], statement.value
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        pairs = zip(target.elts, value.elts, strict=False)
        target = next((own for own, part in pairs if event.node in ast.walk(part)), target)
    return ast.unparse(target)
