"""Histories that are made at full length and filled in as training goes: `losses[step] = loss`."""

from __future__ import annotations

import math
from typing import Any

from pulse_agent.probe.kinds import kind_of
from pulse_agent.probe.stream import pack_numbers

_MOST_BUFFERS = 50
_MOST_FROM_BUFFER = 20_000  # Of one buffer in one look.


class Buffer:
    """One list or one-dimensional array, which is not held. What its last cell holds at first marks an empty cell."""

    def __init__(self, cells: Any) -> None:
        self.identity = (id(cells), len(cells))
        self._blank = _cell(cells, len(cells) - 1)
        self._filled = self._end_of_filled(cells, 0)
        self._sent = 0
        self._newest = _cell(cells, max(self._filled - 1, 0))

    def grew(self, cells: Any) -> bool:
        return id(cells) == self.identity[0] and len(cells) > self.identity[1]

    def advance(self, cells: Any) -> tuple[int, list[Any]]:
        """Where the new entries start, and the entries."""
        before = self._filled
        # Per-sample losses are overwritten all at once, and an array for a new fold may lie where the last one did.
        if before and not _same(_cell(cells, before - 1), self._newest):
            self._sent, before = 0, len(cells)
        self._filled = self._end_of_filled(cells, min(before, self._sent))
        self._newest = _cell(cells, max(self._filled - 1, 0))
        if self._filled <= before and not 0 < self._sent < self._filled:
            return self._sent, []
        start, self._sent = self._sent, min(self._filled, self._sent + _MOST_FROM_BUFFER)
        entries = cells[start : self._sent]
        return start, entries if type(entries) is list else entries.tolist()

    def _end_of_filled(self, cells: Any, low: int) -> int:
        """By bisection, so that a long buffer costs no more than a short one."""
        high = len(cells)
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if _same(_cell(cells, middle), self._blank) else (middle + 1, high)
        return low


class Buffers:
    def __init__(self) -> None:
        self._by_name: dict[tuple[str, str], Buffer] = {}
        self.followed: set[tuple[str, str]] = set()  # Of those in the last look.

    def fresh(self, buffers: list[tuple[str, str, Any]]) -> list[dict[str, Any]]:
        """Series frames. A buffer counts once its filled part has grown; until then it may be data."""
        frames = []
        self.followed = set()
        for scope, name, cells in buffers:
            buffer = self._by_name.get((scope, name))
            if buffer is not None and type(cells) is list and buffer.grew(cells):
                continue  # Appended to, so its zeros were readings after all.
            if buffer is not None and buffer.identity == (id(cells), len(cells)):
                start, entries = buffer.advance(cells)
                if entries and all(map(_is_number, entries)):
                    values = pack_numbers(entries)
                    frames.append({"name": name, "scope": scope, "source": "history", "start": start, "values": values})
            elif has_blank_end(cells) and (buffer is not None or len(self._by_name) < _MOST_BUFFERS):
                self._by_name[scope, name] = Buffer(cells)
            else:
                continue
            self.followed.add((scope, name))
        return frames


def has_blank_end(cells: Any) -> bool:
    """Whether it ends in zeros, NaN or None. `[0.0] * n` repeats one object, which computed entries never do."""
    if len(cells) < 2 or (type(cells) is list and cells[-1] is not cells[-2]):
        return False
    before, last = _cell(cells, len(cells) - 2), _cell(cells, len(cells) - 1)
    return _same(before, last) and any(_same(last, blank) for blank in (0, float("nan"), None))


def _cell(cells: Any, index: int) -> Any:
    return cells[index] if type(cells) is list else cells.item(index)


def _same(one: Any, other: Any) -> bool:
    """Only numbers are compared, since comparing anything else could run the user's code."""
    if _is_number(one) and _is_number(other):
        return bool(one == other or (math.isnan(one) and math.isnan(other)))
    return one is other


def _is_number(thing: Any) -> bool:
    return kind_of(thing).role == "number"
