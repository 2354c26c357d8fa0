"""Reading unified diffs.

The counts in a hunk's header are often wrong, and diff libraries drop lines or give up when they are. So a hunk runs
to the next header, whatever it claims.
"""

from __future__ import annotations

import codecs
import os
import re
from dataclasses import replace
from itertools import pairwise

from pulse_agent.changes.patcher.hunk import MIXED, SEARCH, FilePatch, Hunk
from pulse_agent.changes.patcher.likeness import filled, indent_of
from pulse_agent.errors import BadInput

_RANGES = re.compile(r"@@ -\d{1,9}(?:,\d+)? \+(\d{1,9})(?:,(\d+))? @@")
_GIT_NAMES = re.compile(r'diff --git ("?[aciow]/.+) ("?[bciow]/.+)$')
_REMARK = re.compile(r"\t.*|\s+\d{4}-\d\d-\d\d[ T]\d\d:\d\d.*|\s+\([a-z ]+\)\s*$")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_CHANGE = re.compile(r"[-+](?! \S|--+$)")
"""A changed line that cannot be a bullet or a rule in the prose after the diff."""
_UNSUPPORTED = re.compile(r"GIT binary patch|Binary files .* differ|copy from |.* (mode )?1[26]0000$")


def read_diff(given: list[str]) -> list[FilePatch]:
    lines = _as_written(given)
    fenced = any(
        above.startswith("```") and line.startswith(("--- ", "diff -")) for above, line in pairwise(filled(lines))
    )
    patches: list[FilePatch] = []
    index, in_git_header = 0, False
    while index < len(lines):
        line = lines[index]
        if line.startswith("@@"):
            if not patches:
                raise BadInput(f"patch, line {index + 1}: this hunk names no file.\nPut `--- a/PATH` and `+++ b/PATH`.")
            end = next((at for at in range(index + 1, len(lines)) if _ends_hunk(lines, at)), len(lines))
            body = _within_fence(lines[index + 1 : end]) if fenced else lines[index + 1 : end]
            patches[-1].hunks.append(_hunk(line, body, creates=patches[-1].source is None))
            index, in_git_header = end, False
            continue
        if names := _GIT_NAMES.match(line):
            patches.append(FilePatch(*_names(names[1], names[2])))
            in_git_header = True
        elif _is_file_header(lines, index):
            if not in_git_header:
                patches.append(FilePatch(None, None))
            patches[-1].source, patches[-1].target = _names(line[4:], lines[index + 1][4:])
            in_git_header = False
            if not _has_hunk_header(lines, index):
                lines.insert(index + 2, "@@")
        elif line.startswith("<") and SEARCH.match(line):
            raise BadInput(f"patch: {MIXED}")
        elif in_git_header or line.startswith("Binary files "):
            if _UNSUPPORTED.match(line):
                raise BadInput(f"patch, line {index + 1}: binaries, copies, links and submodules need `git apply`.")
            if in_git_header:
                _read_git_header(line, patches[-1])
        index += 1
    return patches


def has_diff(lines: list[str]) -> bool:
    return any(_is_file_header(lines, index) for index in range(len(lines)))


def _as_written(lines: list[str]) -> list[str]:
    """Without a terminal's colours, or the margin of the list item that the diff was quoted in."""
    first = next((line for line in lines if _COLOUR.sub("", line).lstrip().startswith(("--- ", "diff --git"))), "")
    if _COLOUR.match(first):
        return [_COLOUR.sub("", line) for line in lines]
    return [line.removeprefix(indent_of(first)) for line in lines]


def _is_file_header(lines: list[str], index: int) -> bool:
    """A removed `-- x` above an added `++ y` looks the same, but has no hunk below it and names no file twice."""
    old, new = [*lines[index : index + 2], ""][:2]
    if not (old.startswith("--- ") and new.startswith("+++ ")):
        return False
    return _has_hunk_header(lines, index) or len({*_names(old[4:], new[4:])} - {None}) == 1


def _has_hunk_header(lines: list[str], header: int) -> bool:
    return next(filter(None, lines[header + 2 : header + 4]), "").startswith("@@")


def _ends_hunk(lines: list[str], index: int) -> bool:
    line = lines[index]
    is_mail_signature = line == "-- " and bool(re.match(r"\d+\.\d+", "".join(lines[index + 1 : index + 2])))
    return (
        line.startswith(("@@", "diff -", "Binary files ", "<<<<<<< SEARCH"))
        or is_mail_signature
        or _is_file_header(lines, index)
    )


def _within_fence(body: list[str]) -> list[str]:
    """Up to the closing fence. One with changed lines after it is the file's own, and has lost its leading space."""
    last_change = max((index for index, line in enumerate(body) if _CHANGE.match(line)), default=0)
    return body[: next((at for at in range(last_change, len(body)) if body[at].startswith("```")), len(body))]


def _read_git_header(line: str, patch: FilePatch) -> None:
    if line.startswith("index "):
        patch.blob = line[6:].partition("..")[0]
    elif line.startswith("new file mode"):
        patch.source, patch.sets_mode = None, line.endswith("755")
    elif line.startswith("deleted file mode"):
        patch.target = None
    elif line.startswith("rename to "):
        patch.renames = True
    elif line.startswith("new mode"):
        patch.sets_mode = True


def _names(old: str, new: str) -> tuple[str | None, str | None]:
    source, target = _name(old), _name(new)
    if (source or "a/").startswith("a/") and (target or "b/").startswith("b/"):
        return source and source[2:], target and target[2:]
    if (
        source
        and target
        and source[2:] == target[2:]
        and re.fullmatch(r"([ciow])/(?!\1)[ciow]/", source[:2] + target[:2])
    ):
        return source[2:], target[2:]  # git's diff.mnemonicPrefix
    return source, target


def _name(text: str) -> str | None:
    name = _REMARK.sub("", text).strip()
    if len(name) > 1 and name[0] == name[-1] == '"':
        # git writes the bytes of an unusual name as octal escapes.
        try:
            name = os.fsdecode(codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1"))
        except UnicodeError as error:
            raise BadInput(f"patch: the quoted file name {name} has a broken escape.") from error
    return None if name == "/dev/null" else name


def _hunk(header: str, body: list[str], creates: bool) -> Hunk:
    while body and not body[-1].startswith((" ", "+", "-", "\\")):
        body.pop()
    unsigned = [f" {line}" if line.startswith(" ") else line for line in body]
    return replace(_read_hunk(header, body, creates), unsigned=_read_hunk(header, unsigned, creates))


def _read_hunk(header: str, body: list[str], creates: bool) -> Hunk:
    old: list[str] = []
    new: list[str] = []
    unterminated, sign = set(), ""
    for line in body:
        if line.startswith("\\"):
            unterminated.add(sign)
            continue
        # A line without a sign is context that lost its leading space.
        sign, text = (line[0], line[1:]) if line.startswith((" ", "\u00a0", "+", "-")) else (" ", line)
        if sign != "+" and not (creates and not line.strip()):
            old.append(text)
        if sign != "-":
            new.append(text)
    ranges = _RANGES.match(header)
    start = int(ranges[1]) - (ranges[2] != "0") if ranges else None
    final_newline = False if "+" in unterminated else True if "-" in unterminated else None
    return Hunk(tuple(old), tuple(new), start, final_newline)
