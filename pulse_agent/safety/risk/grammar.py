"""Parsing bash with tree-sitter, and regrouping its trees the way bash groups them."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import tree_sitter_bash
from tree_sitter import Language, Node, Parser


@dataclass(frozen=True)
class Stage:
    """One command of a pipeline."""

    node: Node | None
    redirects: tuple[Node, ...] = ()
    joined_by: str = ""
    """The operator before it: `&&`, `||`, `|`, `|&`, or none for the first."""
    negated: bool = False


@functools.cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def parse(rewritten: str) -> Node:
    return Parser(_language()).parse(rewritten.encode(errors="surrogatepass")).root_node


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="surrogatepass") if node else ""


def between(parent: Node, start: int, end: int) -> str:
    """The source between two byte offsets within `parent`."""
    return (parent.text or b"")[start - parent.start_byte : end - parent.start_byte].decode(errors="surrogatepass")


def pipelines(node: Node) -> list[list[Stage]]:
    """The pipelines of an and-or list. tree-sitter hangs a redirect on all that precedes it, so this flattens first."""
    grouped: list[list[Stage]] = []
    for stage in _stages(node):
        if grouped and stage.joined_by in ("|", "|&"):
            grouped[-1].append(stage)
        else:
            grouped.append([stage])
    return grouped


def _stages(node: Node) -> list[Stage]:
    if node.type == "file_redirect":
        return [Stage(None, (node,))]
    if node.type == "redirected_statement":
        body = node.child_by_field_name("body")
        *earlier, last = (_stages(body) if body else []) or [Stage(None)]
        redirects = (child for child in node.named_children if child != body)
        return [*earlier, replace(last, redirects=(*last.redirects, *redirects))]
    if node.type in ("list", "pipeline", "negated_command"):
        return list(_joined(node))
    return [Stage(node)]


def _joined(node: Node) -> Iterator[Stage]:
    operator = ""
    for child in node.children:
        if not child.is_named:
            operator = child.type
        elif stages := _stages(child):
            yield replace(stages[0], negated=True) if operator == "!" else replace(stages[0], joined_by=operator)
            yield from stages[1:]
