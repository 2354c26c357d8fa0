"""`# mllint: ignore[rule]` on a statement or on the line above it, and `# mllint: ignore-file[rule]` anywhere."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from mllint.diagnostic import Diagnostic
from mllint.source import Source
from mllint.source.reading import extent

_DIRECTIVE = r"#\s*mllint\s*:\s*ignore(?P<file>-file)?(?![\w-])\s*(?:\[(?P<rules>[^\]]*)\]|(?!\s*[\[(=:]))"


def is_suppressed(diagnostic: Diagnostic, source: Source) -> bool:
    if "mllint" not in source.text:
        return False
    first, last = _statement_lines(source, diagnostic.location.text_line)
    while first > 1 and source.lines[first - 2].lstrip().startswith("#"):
        first -= 1
    return any(
        (directive["file"] or first <= line <= last)
        and (directive["rules"] is None or diagnostic.rule in re.split(r"[\s,]+", directive["rules"]))
        for line, directive in _directives(source)
    )


def _directives(source: Source) -> Iterator[tuple[int, re.Match[str]]]:
    """Each directive with its line, leaving out what only looks like one inside a string."""
    strings = [extent(node) for node in ast.walk(source.tree) if isinstance(node, ast.Constant | ast.JoinedStr)]
    for number, line in enumerate(source.lines, start=1):
        for directive in re.finditer(_DIRECTIVE, line) if "mllint" in line else ():
            point = (number, len(line[: directive.start()].encode()))
            if not any(string[:2] <= point < string[2:] for string in strings):
                yield number, directive


def _statement_lines(source: Source, line: int) -> tuple[int, int]:
    """The lines of the innermost statement at `line`; of one with a block, the lines of its header."""
    first = last = line
    for node in ast.walk(source.tree):
        if isinstance(node, ast.stmt):
            block = getattr(node, "body", None)
            end = max(node.lineno, block[0].lineno - 1) if block else node.end_lineno or node.lineno
            while block and end > node.lineno and source.lines[end - 1].lstrip()[:1] in ("", "#"):
                end -= 1
            if node.lineno <= line <= end:
                first, last = node.lineno, end
    return first, last
