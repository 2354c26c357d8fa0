"""Rewrites valid bash that tree-sitter misreads or rejects into bash that means the same and that it reads well.

| Written | Becomes |
| --- | --- |
| a here-document or here-string | `<` and a marked, quoted word |
| backticks | `$(…)` |
| `\\x`, and a lone `[`, `==` or `=~` | the same in quotes |
| `{a,b}` at the start of a word | the same after `''` |
| a comment, a line continuation, the keyword `time` | nothing |
"""

import re
import shlex
from collections.abc import Callable

HERE_STRING = "\U0010ff10"
HERE_DOCUMENT = "\U0010ff11"

_WORD_START = r"(?<![^\s;&|()])"
_CODE = re.compile(
    rf"""(?P<continuation>\\\n) | (?P<escape>\\.) | (?P<copy>\$'(?:\\.|[^'\\])*'|'[^']*'|\$[$\#])
    | (?P<quote>\$?") | (?P<backticks>`(?:\\.|[^`\\])*`) | (?P<braces>\$\{{) | (?P<arithmetic>\$?\(\()
    | (?P<open>\$?\() | (?P<close>\)) | (?P<comment>{_WORD_START}\#[^\n]*)
    | (?P<here_string><<<[ \t]*) | (?P<read_write><>)
    | (?P<here_document><<-?[ \t]*(?:'[^'\n]*'|"[^"\n]*"|\\.|[^\s;&|()<>'"\\])+)
    | (?P<test>{_WORD_START}(?:\[\[|\]\])(?![^\s;&|)])) | (?P<operator>{_WORD_START}(?:\[|==|=~)(?=\s))
    | (?P<brace_word>{_WORD_START}\{{(?=[^\s{{}}]*,))
    | (?P<timed>{_WORD_START}time[ \t]+(?:-p[ \t]+)?(?=[^\s-])) | (?P<newline>\n)""",
    re.VERBOSE | re.DOTALL,
)
_TEXT = re.compile(
    r"""(?P<continuation>\\\n) | (?P<copy>\\.|\$\$) | (?P<quote>") | (?P<backticks>`(?:\\.|[^`\\])*`)
    | (?P<braces>\$\{) | (?P<arithmetic>\$\(\() | (?P<open>\$\() | (?P<dollar>\$(?![\w@*\#?!-]))""",
    re.VERBOSE | re.DOTALL,
)
_COMMAND_START = re.compile(r"(?:^|[;&|(\n])[ \t]*(?:(?:[{!]|do|then|else|if|while|until|time)[ \t]+)*\Z")
_BRACES = re.compile(r"\\.|\$\{|\}", re.DOTALL)


def rewrite(source: str) -> str:
    return _Rewriter(source, "code").run()


def as_quoted_word(text: str) -> str:
    """Text in which only `$`, backticks and backslashes are special, as a word in double quotes."""
    return f'"{_Rewriter(text, "text").run()}"'


class _Rewriter:
    def __init__(self, source: str, context: str) -> None:
        self.source = source
        self.position = 0
        self.contexts = [context]
        self.pieces: list[str] = []
        self.awaited: list[tuple[int, str]] = []
        self.in_test = False
        self.escaped_until = -1

    def run(self) -> str:
        while found := (_TEXT if self.contexts[-1] in ("text", "quoted") else _CODE).search(self.source, self.position):
            self.pieces.append(self.source[self.position : found.start()])
            self.position = found.end()
            handle: Callable[[str], str] = getattr(self, f"_{found.lastgroup}")
            self.pieces.append(handle(found[0]))
        return "".join(self.pieces) + self.source[self.position :]

    def _copy(self, token: str) -> str:
        return '\\\\\\"' if token == '\\"' and self.contexts[-1] == "text" else token

    def _continuation(self, token: str) -> str:
        self.escaped_until = self.position if self.pieces[-1][-1:].strip() else -1
        return ""

    def _brace_word(self, token: str) -> str:
        return "''{"

    def _timed(self, token: str) -> str:
        before = self.source[: self.position - len(token)][-200:]
        return "" if _COMMAND_START.search(before) else token

    def _comment(self, token: str) -> str:
        start = self.position - len(token)
        # In `a\ #b`, `$(a)#b` and `$((16#ff))` the sign starts no comment.
        if start == self.escaped_until or "arithmetic" in self.contexts:
            self.position = start + 1
            return "#" if "arithmetic" in self.contexts else "'#'"
        return ""

    def _escape(self, token: str) -> str:
        self.escaped_until = self.position
        return '"\'"' if token[1] == "'" else f"'{token[1]}'"

    def _dollar(self, token: str) -> str:
        return "\\$"

    def _quote(self, token: str) -> str:
        if self.contexts[-1] == "text":
            return '\\"'
        if self.contexts[-1] == "quoted":
            self.contexts.pop()
        else:
            self.contexts.append("quoted")
        return '"'

    def _backticks(self, token: str) -> str:
        inner = re.sub(r"\\([`$\\])", r"\1", token[1:-1])
        return f"$( {rewrite(inner)}\n)" if inner.strip() else ""

    def _braces(self, token: str) -> str:
        start, depth = self.position, 1
        for found in _BRACES.finditer(self.source, start):
            depth += {"${": 1, "}": -1}.get(found[0], 0)
            if not depth:
                self.position = found.end()
                break
        else:
            self.position = len(self.source)
        return token + self.source[start : self.position]

    def _arithmetic(self, token: str) -> str:
        self.contexts += ["expansion" if token[0] == "$" else "group", "arithmetic"]
        return token

    def _open(self, token: str) -> str:
        expands = token[0] == "$" or self.pieces[-1].endswith(("<", ">"))
        self.contexts.append("expansion" if expands else "group")
        return token

    def _close(self, token: str) -> str:
        if len(self.contexts) > 1 and self.contexts.pop() == "expansion":
            self.escaped_until = self.position
        return token

    def _test(self, token: str) -> str:
        self.in_test = token == "[["
        return token

    def _operator(self, token: str) -> str:
        return token if self.in_test or "arithmetic" in self.contexts else f"'{token}'"

    def _read_write(self, token: str) -> str:
        return ">"

    def _here_string(self, token: str) -> str:
        return f"< {HERE_STRING}"

    def _here_document(self, token: str) -> str:
        if "arithmetic" in self.contexts:
            self.position -= len(token) - 2
            return "<<"
        self.awaited.append((len(self.pieces), token))
        return f"< {HERE_DOCUMENT}"

    def _newline(self, token: str) -> str:
        for index, opening in self.awaited:
            self.pieces[index] += self._take_body(opening)
        self.awaited.clear()
        return token

    def _take_body(self, opening: str) -> str:
        written = opening[2:].removeprefix("-").strip()
        delimiter = re.sub(r"""['"\\]""", "", written)
        tabs = r"\t*" if opening.startswith("<<-") else ""
        end = re.compile(f"^{tabs}{re.escape(delimiter)}$", re.MULTILINE).search(self.source, self.position)
        body = self.source[self.position : end.start() if end else None]
        self.position = end.end() if end else len(self.source)
        body = re.sub(r"(?m)^\t+", "", body) if tabs else body
        return as_quoted_word(body) if delimiter == written else shlex.quote(body)
