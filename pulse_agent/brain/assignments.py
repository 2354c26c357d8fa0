"""A script's assignments, keyed `function:name`. Attributes and entries have the scope `.`, and globals none."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple


class Assignment(NamedTuple):
    key: str
    value: ast.expr
    adds: bool = False
    """Whether it adds to the old value."""

    @property
    def name(self) -> str:
        return self.key.partition(":")[2]


def statements(node: ast.AST, scope: str = "") -> Iterator[tuple[str, ast.AST]]:
    """Each with the name of the function that it is in."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield scope, child
            yield from statements(child, child.name if isinstance(child, ast.FunctionDef) else scope)


def assignments(scope: str, statement: ast.AST) -> Iterator[Assignment]:
    if isinstance(statement, ast.AugAssign) and isinstance(statement.op, ast.Add):
        yield Assignment(key_of(statement.target, scope), statement.value, adds=True)
    elif isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
        for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
            for name, value in _paired(target, statement.value):
                adds = isinstance(value, ast.BinOp) and ast.unparse(value).startswith(f"{ast.unparse(name)} + ")
                yield Assignment(key_of(name, scope), value, adds)


def key_of(target: ast.expr, scope: str) -> str:
    return f"{scope if isinstance(target, ast.Name) else '.'}:{last_name(ast.unparse(target))}"


def last_name(name: str) -> str:
    names = re.findall(r"[A-Za-z_]\w*", name.removesuffix(" (eval)"))
    return str(names[-1]) if names else name


def _paired(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        yield from zip(target.elts, value.elts, strict=False)
    elif isinstance(target, ast.Tuple):
        for index, element in enumerate(target.elts):
            yield from _paired(element, ast.Subscript(value, ast.Constant(index)))
    elif isinstance(value, ast.Dict):
        for key, item in zip(value.keys, value.values, strict=True):
            if key is not None:
                yield ast.Subscript(target, key), item
    else:
        yield target, value
