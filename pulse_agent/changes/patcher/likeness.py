"""When two lines count as the same."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile

TYPOGRAPHY = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f", '"'),
    **dict.fromkeys("\u00a0\u2007\u2009\u202f", " "),
    **dict.fromkeys("\u200b\ufeff", ""),
}
_PLAIN = str.maketrans(TYPOGRAPHY)
_SPACE_BESIDE_PUNCTUATION = re.compile(r"(?<!\w) | (?!\w)")


def essence(line: str) -> str:
    """A line without its spacing and typography. A space between two words still counts."""
    return _SPACE_BESIDE_PUNCTUATION.sub("", " ".join(line.translate(_PLAIN).split()))


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())].replace("\u00a0", " ")


def filled(lines: list[str] | tuple[str, ...]) -> list[str]:
    """The lines that are not blank."""
    return [line for line in lines if essence(line)]


def blanks(lines: Sequence[str]) -> int:
    """How many blank lines there are at the start."""
    return sum(1 for _ in takewhile(lambda line: not essence(line), lines))
