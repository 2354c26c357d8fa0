"""Shortening text for a model or for one line of a terminal."""

import re

_STYLING = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def head_and_tail(text: str, limit: int) -> str:
    """The tail gets more room, because that is where errors and final metrics are."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit * 2 // 5], text[len(text) - limit * 3 // 5 :]
    return f"{head}\n[... {len(text) - len(head) - len(tail):,} characters left out ...]\n{tail}"


def one_line(text: str, limit: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def as_displayed(output: str) -> str:
    """As a terminal would have left it: without colours, and with only the last state of each progress bar."""
    lines = _STYLING.sub("", output).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines).rstrip()
