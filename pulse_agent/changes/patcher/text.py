"""Applying one edit to a text, or saying why not."""

from __future__ import annotations

import difflib
import re
from collections import Counter

from pulse_agent.changes.patcher.hunk import AlreadyApplied, Hunk
from pulse_agent.changes.patcher.indentation import relate
from pulse_agent.changes.patcher.likeness import essence, filled
from pulse_agent.changes.patcher.matching import Finder
from pulse_agent.changes.patcher.rewriting import Undecided, rewrite
from pulse_agent.changes.patcher.tabs import with_required_indents
from pulse_agent.errors import Refused

LINE_END = re.compile(r"\r\n|\r|\n")
NEAR_MISS = 0.85
SHOWN_LINES = 24
_NAME = re.compile(r"[^\W\d]\w*")


class NoMatch(Refused):
    """The old lines are not in the file."""


def split_lines(text: str) -> list[str]:
    """Unlike str.splitlines, this leaves form feeds and Unicode separators inside their lines."""
    lines = LINE_END.split(text)
    return lines if lines[-1] else lines[:-1]


def usual_line_end(text: str) -> str:
    ends: Counter[str] = Counter(LINE_END.findall(text))
    return ends.most_common(1)[0][0] if ends else "\n"


def replace_in_text(text: str, old: str, new: str, name: str) -> str:
    """Replace `old`, which may be whole lines or a part of one."""
    if old == new:
        raise Refused(f"{name}: the old and the new text are the same, so nothing was changed.")
    hunk = Hunk(tuple(split_lines(old)), tuple(split_lines(new)))
    parts = _parts(text, old)
    finder = Finder(split_lines(text))
    if not parts or finder.places(hunk):
        try:
            return apply_hunk(text, hunk, name)
        except NoMatch:
            results = [] if finder.places(Hunk(hunk.new, hunk.old)) else _parts(text, new)
            if len(results) == 1 and difflib.SequenceMatcher(None, old, new).ratio() > 0.4:
                raise _already_applied(name, _line_at(text, results[0].start())) from None
            raise
    if len(parts) > 1:
        raise _ambiguous(name, [_line_at(text, part.start()) for part in parts])
    start, stop = parts[0].span()
    if any(part.start() <= start and stop <= part.end() for part in _parts(text, new)):
        raise _already_applied(name, _line_at(text, start))
    return text[:start] + LINE_END.sub(usual_line_end(text), new) + text[stop:]


def apply_hunk(text: str, hunk: Hunk, name: str, trust_start: bool = False) -> str:
    """With `trust_start`, the hunk is known to have been made from this very text, and is taken to the letter."""
    lines = split_lines(text)
    start = hunk.start if trust_start else None if lines else 0
    if start is not None and tuple(lines[start : start + len(hunk.old)]) == hunk.old:
        return _spliced(text, range(start, start + len(hunk.old)), list(hunk.new), hunk.final_newline)
    if not filled(hunk.old):
        raise Refused(f"{name}: this edit has no old lines to place it by.\nInclude a line next to the change.")
    finder = Finder(lines)
    if hunk.unsigned and not finder.exact(hunk) and finder.exact(hunk.unsigned):
        hunk = hunk.unsigned
    place = finder.with_margins(_only_place(finder, hunk, name), hunk)
    found = lines[place.start : place.stop]
    indentation = relate(hunk, found, finder.unit)
    assert indentation is not None
    try:
        new = rewrite(hunk, found, indentation)
    except Undecided:
        problem = f"{name}: this edit adds lines next to blank lines that it does not show as they are"
        raise _no_match(finder, place, problem) from None
    if new == found and hunk.old != hunk.new and hunk.final_newline is None:
        raise _already_applied(name, place.start)
    above = lines[place.start - 1] if place.start else ""
    return _spliced(text, place, with_required_indents(name, above, new, found, finder.unit), hunk.final_newline)


def _only_place(finder: Finder, hunk: Hunk, name: str) -> range:
    places = finder.places(hunk)
    if len(places) > 1:
        raise _ambiguous(name, [place.start for place in places])
    if places and len(filled(hunk.new)) <= len(filled(hunk.old)):
        return places[0]
    results = finder.places(Hunk(hunk.new, hunk.old))
    if places:
        # An edit that only adds lines still matches once it has been applied.
        if any(done.start <= places[0].start and places[0].stop <= done.stop for done in results):
            raise _already_applied(name, places[0].start)
        return places[0]
    problem = f"{name}: this edit's old lines are not in the file"
    if len(results) == 1 and _is_telling(hunk) and not _left_behind(finder, hunk, results[0]):
        raise _already_applied(name, results[0].start)
    if results:
        problem += f" (its new lines are, at line {results[0].start + 1}: it may be already applied)"
    raise _no_match(finder, finder.nearest(hunk.old)[0], problem)


def _is_telling(hunk: Hunk) -> bool:
    """Whether finding the new lines shows that the edit was made. A lone `return None` may be there by chance."""
    old, new = (set(_NAME.findall("\n".join(lines))) for lines in (hunk.old, hunk.new))
    return len(filled(hunk.new)) > 1 or bool(old & new)


def _left_behind(finder: Finder, hunk: Hunk, result: range) -> bool:
    """Whether nearly the lines that the edit removes are still there, so that it was mistyped and not applied."""
    kept = {essence(line) for line in hunk.new}
    removed = [line for line in filled(hunk.old) if essence(line) not in kept]
    if all(any(line.startswith(essence(gone)) for line in kept) for gone in removed):
        return False  # The edit only lengthens them, and the result shows that they were spelt right.
    others = [*finder.lines[: result.start], *finder.lines[result.stop :]]
    if len(removed) < len(filled(hunk.old)):
        others = others[max(0, result.start - len(removed)) : result.start + len(removed)]
    return Finder(others).nearest(removed)[1] > NEAR_MISS


def _spliced(text: str, place: range, new: list[str], final_newline: bool | None) -> str:
    """Replace whole lines. In a file with mixed line ends, each line that stays keeps its own."""
    lines, ends = split_lines(text), LINE_END.findall(text)
    reaches_end = place.stop >= len(lines)
    ended = len(ends) == len(lines) if final_newline is None or not reaches_end else final_newline
    ends += [usual_line_end(text)] * (len(lines) - len(ends))
    new_ends = [ends[min(place.start, len(ends) - 1)] if ends else "\n"] * len(new)
    matcher = difflib.SequenceMatcher(None, lines[place.start : place.stop], new)
    for old_start, new_start, size in matcher.get_matching_blocks():
        new_ends[new_start : new_start + size] = ends[place.start + old_start : place.start + old_start + size]
    lines[place.start : place.stop], ends[place.start : place.stop] = new, new_ends
    if ends and not ended:
        ends[-1] = ""
    return "".join(line + end for line, end in zip(lines, ends, strict=True))


def _parts(text: str, part: str) -> list[re.Match[str]]:
    """Where `part` stands without cutting a name or a number in two: `lr=0.1` is not in `lr=0.15`."""
    if not part.strip():
        return []
    pattern = f"(?:{LINE_END.pattern})".join(map(re.escape, LINE_END.split(part)))
    before = r"(?<![\w.])" if part[0].isdigit() else r"(?<!\w)" if re.match(r"\w", part) else ""
    after = r"(?!\w|\.\d)" if re.match(r"\w", part[-1]) else ""
    return list(re.finditer(before + pattern + after, text))


def _line_at(text: str, offset: int) -> int:
    return len(LINE_END.findall(text, 0, offset))


def _ambiguous(name: str, starts: list[int]) -> Refused:
    *most, last = [str(start + 1) for start in starts[:8]] + ["others"] * (len(starts) > 8)
    return Refused(
        f"{name}: this edit matches {len(starts)} places (lines {', '.join(most)} and {last}), "
        "so nothing was changed.\nInclude a line that only one of them has."
    )


def _no_match(finder: Finder, near: range, problem: str) -> NoMatch:
    shown = range(max(0, near.start - 1), min(len(finder.lines), near.stop + 1))[:SHOWN_LINES]
    listing = "".join(f"\n{index + 1:>5} | {finder.lines[index][:200]}" for index in shown)
    advice = f"The nearest lines are:{listing}\nCopy them exactly." if listing else "The file is empty."
    return NoMatch(f"{problem}, so nothing was changed.\n{advice}")


def _already_applied(name: str, start: int) -> AlreadyApplied:
    return AlreadyApplied(f"{name}: this edit is already applied (line {start + 1}).")
