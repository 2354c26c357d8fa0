"""Respells syntax that is newer than the interpreter, so that `ast` can parse it with every position unchanged.

libcst finds the constructs; each is then painted over in the text, byte for byte.
"""

from __future__ import annotations

import ast
import re
import warnings
from itertools import accumulate

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

_MOST_BRACKETS = 100
_LONGEST_LINE = 5000


def respell(text: str) -> str:
    """Returns `text` in older syntax. Raises `SyntaxError` if no version of Python 3 accepts it."""
    _refuse_deep_nesting(text)
    try:
        module = cst.parse_module(text)
    except cst.ParserSyntaxError as error:
        raise SyntaxError("invalid syntax", ("", error.raw_line, 0, "")) from None
    except cst.CSTValidationError as error:
        raise SyntaxError(str(error)) from None
    painter = _Painter(text)
    MetadataWrapper(module, unsafe_skip_copy=True).visit(painter)
    return painter.canvas.decode()


def _refuse_deep_nesting(text: str) -> None:
    """libcst's native parser overflows its stack, and takes the process with it, where `ast` would raise."""
    code = re.sub(r"""#.*|"[^"\n]*"|'[^'\n]*'""", "", text)
    depths = accumulate(1 if bracket in "([{" else -1 for bracket in re.findall(r"[][(){}]", code))
    if max(depths, default=0) > _MOST_BRACKETS or max(map(len, code.split("\n"))) > _LONGEST_LINE:
        raise RecursionError


class _Painter(cst.CSTVisitor):
    METADATA_DEPENDENCIES = (PositionProvider,)

    def __init__(self, text: str) -> None:
        super().__init__()
        self._lines = text.split("\n")
        self._starts = [0, *accumulate(len(line.encode()) + 1 for line in self._lines)]
        self._original = text.encode()
        self.canvas = bytearray(self._original)

    def _span(self, node: cst.CSTNode) -> tuple[int, int]:
        where = self.get_metadata(PositionProvider, node)
        start, end = (
            self._starts[point.line - 1] + len(self._lines[point.line - 1][: point.column].encode())
            for point in (where.start, where.end)
        )
        return start, end

    def _blank(self, start: int, end: int) -> None:
        self.canvas[start:end] = re.sub(rb"[^\n]", b" ", self._original[start:end])

    def on_visit(self, node: cst.CSTNode) -> bool:
        if isinstance(node, cst.BaseString):
            self._string(node)
            return False
        if isinstance(node, cst.TypeParameters):
            return False
        return super().on_visit(node)

    def _string(self, node: cst.BaseString) -> None:
        """A string that `ast` rejects becomes a tuple of the expressions in it, each where it was."""
        if isinstance(node, cst.SimpleString):
            return
        start, end = self._span(node)
        if _is_expression(b"(" + self._original[start:end] + b")"):
            return
        self._blank(start, end)
        self.canvas[start], self.canvas[end - 1] = b"()"
        for expression in _interpolations(node):
            first, last = self._span(expression)
            if _is_expression(b"(" + self._original[first:last] + b",)") or isinstance(expression, cst.Call):
                self.canvas[first:last] = self._original[first:last]
                self.canvas[last + re.search(rb"[^\n]", self._original[last:end]).start()] = ord(",")  # type: ignore[union-attr]
                expression.visit(self)

    def visit_FunctionDef(self, node: cst.FunctionDef) -> None:
        self._type_parameters(node.type_parameters, followed_by_bracket=True)

    def visit_ClassDef(self, node: cst.ClassDef) -> None:
        self._type_parameters(node.type_parameters, followed_by_bracket=isinstance(node.lpar, cst.LeftParen))

    def _type_parameters(self, node: cst.TypeParameters | None, *, followed_by_bracket: bool) -> None:
        """The round brackets are widened to cover `[T]`, which may span lines."""
        if node is None:
            return
        start, end = self._span(node)
        if followed_by_bracket:
            end = self._original.index(b"(", end) + 1
        self._blank(start, end)
        self.canvas[start] = ord("(")
        if not followed_by_bracket:
            self.canvas[end - 1] = ord(")")

    def visit_TypeAlias(self, node: cst.TypeAlias) -> bool:
        start, _ = self._span(node)
        _, end = self._span(node.value)
        end += len(re.match(rb"(\s*\))*", self._original[end:]).group())  # type: ignore[union-attr]
        self._blank(start, end)
        self.canvas[start], self.canvas[end - 1] = b"()"
        return False

    def on_leave(self, original_node: cst.CSTNode) -> None:
        """`except A, B:` keeps its first class."""
        if isinstance(original_node, cst.ExceptHandler | cst.ExceptStarHandler):
            caught = original_node.type
            if isinstance(caught, cst.Tuple) and not caught.lpar and not _binds_a_name(caught):
                self._blank(self._span(caught.elements[0].value)[1], self._span(caught)[1])


def _binds_a_name(caught: cst.Tuple) -> bool:
    """Python 2's `except ValueError, error:` is valid again in 3.14, with another meaning."""
    last = caught.elements[-1].value
    return isinstance(last, cst.Name) and last.value.islower()


def _interpolations(node: cst.BaseString) -> list[cst.BaseExpression]:
    if isinstance(node, cst.ConcatenatedString):
        return _interpolations(node.left) + _interpolations(node.right)
    return [part.expression for part in getattr(node, "parts", ()) if hasattr(part, "expression")]


def _is_expression(code: bytes) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            ast.parse(code, mode="eval")
        except SyntaxError:
            return False
    return True
