"""The redirects of one command: what it is fed, and which files its output lands in."""

import re
from collections.abc import Sequence

from tree_sitter import Node

from pulse_agent.safety.assessment import Kind
from pulse_agent.safety.risk.access import Access
from pulse_agent.safety.risk.grammar import text_of
from pulse_agent.safety.risk.rewriting import HERE_DOCUMENT, HERE_STRING
from pulse_agent.safety.risk.unknowns import ANY
from pulse_agent.safety.risk.words import Words


class Redirects:
    def __init__(self, nodes: Sequence[Node], words: Words, files: Access, stdin: str) -> None:
        self.stdin = stdin
        self.reads = False
        self.arguments: list[str] = []
        """The command's own words, which tree-sitter hangs on a redirect that precedes them."""
        self._words = words
        self._files = files
        self._outputs: list[tuple[str, bool, bool]] = []
        for node in nodes:
            self._take(node)

    def deliver(self, printed: str) -> bool:
        """Judge the writes, and say whether standard output was among them."""
        for word, appends, is_stdout in self._outputs:
            (self._files.append if appends else self._files.write)(word, printed if is_stdout else ANY)
        return any(is_stdout for _, _, is_stdout in self._outputs)

    def _take(self, node: Node) -> None:
        operator = next((child.type for child in node.children if not child.is_named), "")
        parts = node.children_by_field_name("destination")
        if node.type != "file_redirect" or "\n" in re.split(r"""['"(]""", text_of(node), maxsplit=1)[0]:
            self._words.shell.misread(text_of(node))
        size = 0 if operator.endswith("-") else _first_word(parts)
        self.arguments += self._words.fields(parts[size:])
        if size and operator.startswith("<"):
            self._input(parts[:size], operator)
        elif size:
            descriptor = text_of(node.child_by_field_name("descriptor")) or "1"
            for word in self._words.fields(parts[:size]):
                self._flag_network(word)
                if operator != ">&" or not re.fullmatch(r"\d*-?", word):
                    self._outputs.append((word, operator.endswith(">>"), descriptor == "1"))

    def _input(self, parts: Sequence[Node], operator: str) -> None:
        self.reads = True
        source = text_of(parts[0])
        if source.startswith(HERE_DOCUMENT):
            with self._files.findings.hidden_in("a here-document"):
                self.stdin = "".join(map(self._words.value, parts))[1:]
        elif source.startswith(HERE_STRING):
            self.stdin = "".join(map(self._words.value, parts))[1:] + "\n"
        elif parts[0].type == "process_substitution":
            self.stdin = self._words.shell.substitute(parts[0], self._words.state)
        else:
            for word in self._words.fields(parts):
                self._flag_network(word)
                self._files.read(word)
                self.stdin = ANY if operator == "<&" else "" if word == "/dev/null" else self._files.text(word) or ""

    def _flag_network(self, word: str) -> None:
        if word.startswith(("/dev/tcp/", "/dev/udp/")):
            self._files.findings.flag(Kind.OUTSIDE, "a redirect opens a network connection to {}", word)


def _first_word(parts: Sequence[Node]) -> int:
    """How many of the nodes make up the first word."""
    gaps = (index for index in range(1, len(parts)) if parts[index - 1].end_byte != parts[index].start_byte)
    return next(gaps, len(parts))
