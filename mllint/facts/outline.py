"""What can be told about a file without interpreting it. It is worked out once for all who import the file."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from weakref import WeakKeyDictionary

from mllint.source import Source

_ATTRIBUTE_STORE = re.compile(r"\.(\w+) *(?:[-+*/|]?=[^=]|:[^=\n]+=)")
_REBOUND = re.compile(r"(?:global|nonlocal) ([\w, ]+)\n")
_PROSE = re.compile(r'""".*?"""|#[^\n]*', re.DOTALL)


class Outline:
    def __init__(self, source: Source) -> None:
        self._tree = source.tree
        self._text = source.text
        self._lines = source.lines
        self._mentions: dict[tuple[ast.AST, re.Pattern[str]], bool] = {}

    @cached_property
    def bindings(self) -> dict[str, list[ast.stmt]]:
        """The top-level statements that bind or alter each name; star imports are under `*`."""
        found: dict[str, list[ast.stmt]] = {}
        for outer in self._tree.body:
            if not (isinstance(outer, ast.If) and is_main_guard(outer.test)):
                inner = walk_statements([outer])
                for name in {name for one in inner for name in bound_names(one) or _altered_names(one)}:
                    found.setdefault(name, []).append(outer)
        return found

    @cached_property
    def code(self) -> str:
        """The text without comments and docstrings: a call that is commented out does not happen."""
        return _PROSE.sub("", self._text)

    @cached_property
    def attribute_stores(self) -> Counter[str]:
        return Counter(_ATTRIBUTE_STORE.findall(self._text))

    @cached_property
    def rebound(self) -> set[str]:
        """Names that some function assigns from the inside."""
        if "global " not in self._text and "nonlocal " not in self._text:
            return set()
        return {name.strip() for names in _REBOUND.findall(self._text) for name in names.split(",")}

    def mentions(self, node: ast.stmt | ast.expr, pattern: re.Pattern[str]) -> bool:
        """Whether the lines of a function or class match."""
        found = self._mentions.get((node, pattern))
        if found is None:
            lines = self._lines[node.lineno - 1 : node.end_lineno]
            found = self._mentions[node, pattern] = pattern.search("\n".join(lines)) is not None
        return found


_OUTLINES: WeakKeyDictionary[Source, Outline] = WeakKeyDictionary()


def outline_of(source: Source) -> Outline:
    if source not in _OUTLINES:
        _OUTLINES[source] = Outline(source)
    return _OUTLINES[source]


def code_of(source: Source) -> str:
    return outline_of(source).code


def is_main_guard(test: ast.expr) -> bool:
    return isinstance(test, ast.Compare) and isinstance(test.left, ast.Name) and test.left.id == "__name__"


def walk_statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Every statement of a block and of the blocks in it, but not those of the functions and classes it defines."""
    pending = body[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        if hasattr(statement, "body") and not hasattr(statement, "decorator_list"):
            for block in reversed(_blocks_of(statement)):
                pending += block[::-1]


def _blocks_of(statement: ast.AST) -> list[list[ast.stmt]]:
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    blocks = [getattr(statement, "body", None), *(clause.body for clause in clauses)]
    blocks += [getattr(statement, "orelse", None), getattr(statement, "finalbody", None)]
    return [block for block in blocks if block]


def bound_names(statement: ast.stmt) -> list[str]:
    if type(statement) is ast.Assign:
        return [name for target in statement.targets for name in _target_names(target)]
    if isinstance(statement, (ast.AugAssign, ast.AnnAssign, ast.For)):
        return _target_names(statement.target)
    if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        return [statement.name]
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    return []


def _target_names(target: ast.expr) -> list[str]:
    if isinstance(target, ast.Name):
        return [target.id]
    return [name for part in getattr(target, "elts", ()) for name in _target_names(part)]


def _altered_names(statement: ast.stmt) -> list[str]:
    """`parser` in `parser.add_argument(...)`, and `cfg` in `cfg.train.lr = 0.1`."""
    node: ast.AST = statement.targets[0] if isinstance(statement, ast.Assign) else statement
    if isinstance(node, ast.Expr):
        node = getattr(node.value, "func", node)
    if not isinstance(node, (ast.Attribute, ast.Subscript)):
        return []
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    return [node.id] if isinstance(node, ast.Name) else []
