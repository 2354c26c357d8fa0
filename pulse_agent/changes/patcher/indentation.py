"""Carrying an edit's indentation over into the file's own."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from pulse_agent.changes.patcher.hunk import Hunk
from pulse_agent.changes.patcher.likeness import essence, filled, indent_of

TAB = 4
_BLOCK_OPENER = re.compile(r"\s*(async|class|def|elif|else|except|finally|for|if|try|while|with)\b.*:\s*(#.*)?$")


@dataclass(frozen=True)
class Indentation:
    known: dict[str, str]
    """The file's indent for each indent that the old lines have."""
    edit_unit: str
    file_unit: str
    lost: str | None = None
    """The indent of the first line, if the edit came without it."""

    def convert(self, indent: str) -> str:
        if indent in self.known:
            return self.known[indent]
        if self.edit_unit == self.file_unit and all(ours == theirs for ours, theirs in self.known.items()):
            return indent
        shallower = [other for other in self.known if _columns(other) <= _columns(indent)]
        anchor = max(shallower, key=_columns) if shallower else min(self.known, key=_columns)
        levels, alignment = divmod(_columns(indent) - _columns(anchor), _columns(self.edit_unit))
        columns = max(0, _columns(self.known[anchor]) + levels * _columns(self.file_unit) + alignment)
        return "\t" * (columns // TAB) + " " * (columns % TAB) if self.file_unit == "\t" else " " * columns


def relate(hunk: Hunk, found: Sequence[str], file_unit: str) -> Indentation | None:
    """How the hunk's indents map to those of the lines that it matched. None if the two are nested differently."""
    old, new = filled(hunk.old), filled(hunk.new)
    pairs = [(indent_of(ours), indent_of(theirs)) for ours, theirs in zip(old, filled(tuple(found)), strict=True)]
    lost = None
    if _first_indent_is_lost(pairs, old, new):
        lost, old, new = pairs[0][1], old[1:], new[1:]
        pairs = pairs[1:] or [(lost, lost)]
    if not _same_nesting(pairs):
        return None
    if lost is None and _only_old_is_flush_left(pairs, old, new):
        return Indentation({theirs: theirs for _, theirs in pairs}, file_unit, file_unit)
    return Indentation(dict(pairs), _edit_unit(pairs, old, new, file_unit), file_unit, lost)


def unit_of(lines: Sequence[str]) -> str:
    """One level of indentation in a file."""
    if unit := _block_unit(lines):
        return unit
    steps = Counter(step for above, line in pairwise(filled(tuple(lines))) if (step := _step(above, line)))
    return steps.most_common(1)[0][0] if steps else " " * TAB


def _first_indent_is_lost(pairs: list[tuple[str, str]], old: list[str], new: list[str]) -> bool:
    (ours, theirs), rest = pairs[0], pairs[1:]
    if ours or not theirs:
        return False
    later = [indent_of(line) for line in new[1:]]
    if not rest:
        if new and indent_of(new[0]) == theirs:
            return True  # Only the old line lost it.
        if not later or not all(later):
            return False
        opens = essence(new[0].partition("#")[0]).endswith((":", "(", "[", "{", ",", "\\"))
        return not opens or _columns(later[0]) > _columns(theirs)
    if not _same_nesting(pairs):
        return all(bool(ours) == bool(theirs) for ours, theirs in rest)
    # Lines shifted left and given a wider unit can come out the same; a later line at the margin tells them apart.
    shifted = not all(later) and _columns(_step(old[0], old[1])) <= TAB
    return all(ours == theirs for ours, theirs in rest) and not shifted


def _only_old_is_flush_left(pairs: list[tuple[str, str]], old: list[str], new: list[str]) -> bool:
    """Whether the new lines have the file's own depth already. If only their depth is new, it is meant."""
    margin = dict(pairs).get("")
    if not margin or not new or list(map(essence, old)) == list(map(essence, new)):
        return False
    return indent_of(new[0]) == pairs[0][1] and all(indent_of(line).startswith(margin) for line in new)


def _same_nesting(pairs: list[tuple[str, str]]) -> bool:
    depths = sorted({(_columns(ours), _columns(theirs)) for ours, theirs in pairs})
    return all(above[0] < below[0] and above[1] < below[1] for above, below in pairwise(depths))


def _edit_unit(pairs: list[tuple[str, str]], old: list[str], new: list[str], file_unit: str) -> str:
    """One level of indentation in the edit."""
    depths = sorted({(_columns(ours), _columns(theirs)) for ours, theirs in pairs})
    if all(ours == theirs for ours, theirs in pairs):
        reindents_on_purpose = [line.strip() for line in old] == [line.strip() for line in new]
        return file_unit if reindents_on_purpose or _block_unit(old) else _block_unit(new) or file_unit
    if len(depths) > 1:
        (ours, theirs), (ours_deeper, theirs_deeper) = depths[:2]
        return " " * max(1, round((ours_deeper - ours) * _columns(file_unit) / (theirs_deeper - theirs)))
    if unit := _block_unit(new):
        return unit
    dedents = [depths[0][0] - _columns(indent_of(line)) for line in new if _columns(indent_of(line)) < depths[0][0]]
    return "  " if any(dedent % TAB for dedent in dedents) else " " * TAB


def _block_unit(lines: Sequence[str]) -> str:
    """The usual step into a Python block, if there is one."""
    steps = Counter(_step(above, line) for above, line in pairwise(filled(tuple(lines))) if _BLOCK_OPENER.match(above))
    return next((step for step, _ in steps.most_common() if step), "")


def _step(above: str, line: str) -> str:
    outer, inner = indent_of(above), indent_of(line)
    return inner[len(outer) :] if inner.startswith(outer) else ""


def _columns(indent: str) -> int:
    return len(indent.expandtabs(TAB))
