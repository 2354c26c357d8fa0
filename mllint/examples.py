"""The notation of a rule's examples, from which its tests and its reference entry are made.

An example is a program written as a diff: a line that starts with `- ` is only in the buggy form, and one that
starts with `+ ` only in the repaired form. The sign stands in the indentation. `# file: NAME` lines divide an example
into files, of which the last is linted. The rule's `setup` comes first, unless the example has its own imports.
"""

from __future__ import annotations

import re
from textwrap import dedent

from mllint.rule import Rule

MAIN_FILE = "train.py"
_SIGNED = re.compile(r"( *)([-+])( .*|$)")
_FILE = re.compile(r"^# file: (\S+)\n", re.MULTILINE)


class Example:
    def __init__(self, rule: Rule, text: str) -> None:
        signed = [_SIGNED.fullmatch(line) or line for line in text.strip("\n").rstrip().split("\n")]
        code = "\n".join(line if isinstance(line, str) else f"{line[1]} {line[3]}" for line in signed)
        signs = [" " if isinstance(line, str) else line[2] for line in signed]
        self._lines = list(zip(signs, dedent(code).split("\n"), strict=True))
        stands_alone = self._lines[0][1].startswith(("import ", "from ", "# file:"))
        self._setup = "" if stands_alone or not rule.setup else dedent(rule.setup).strip("\n") + "\n"

    @property
    def buggy(self) -> dict[str, str]:
        """The text of each file by name."""
        return self._files(without="+")

    @property
    def repaired(self) -> dict[str, str]:
        return self._files(without="-")

    @property
    def diff(self) -> str:
        """The example without the set-up, for readers."""
        return "\n".join(f"{sign} {line}".rstrip() for sign, line in self._lines)

    def _files(self, without: str) -> dict[str, str]:
        text = self._setup + "".join(f"{line}\n" for sign, line in self._lines if sign != without)
        first, *named = _FILE.split(text)
        return dict(zip(named[::2], named[1::2], strict=True)) or {MAIN_FILE: first}
