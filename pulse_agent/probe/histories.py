"""The new entries of lists that the script keeps. They hold the steps that polling misses."""

from __future__ import annotations

import sys
from typing import Any

from pulse_agent.probe.kinds import kind_of, read_scalar
from pulse_agent.probe.names import is_loss, is_metric
from pulse_agent.probe.stream import pack_numbers

_MOST_LISTS = 200
_MOST_NUMBERS = 50_000  # Of one list in one look.
_MOST_ROWS = 2000
_HELD_BY_HISTORY_ALONE = 2
_STEP_KEYS = ("step", "global_step", "iteration", "iter")
# By identity, because comparing or hashing a class may run its metaclass.
_INERT = {id(str), id(bool), id(type(None))}


class History:
    """One list. It is held only while it has nothing but plain numbers, to give its last ones after it goes."""

    def __init__(self, scope: str, name: str, source: str, items: list[Any]) -> None:
        self.scope, self.name, self.source = scope, name, source
        self.identity = id(items)
        self.held: list[Any] | None = None
        self.plain = True
        self.cursor = self.added = 0
        self.step: int | None = None
        self.first_length = len(items)
        self.named = source == "trainer" or is_metric(name)
        self._sent: dict[str, int] = {}
        self._last: Any = None

    def advance(self, items: list[Any], devices: bool) -> list[dict[str, Any]]:
        """Series frames for what has been added."""
        if self._was_refilled(items):
            self.cursor, self._sent = 0, {}
        rows = bool(items) and (type(items[0]) is dict or type(items[0]) is tuple)
        start = max(self.cursor, len(items) - (_MOST_ROWS if rows else _MOST_NUMBERS))
        entries = items[start:]
        frames = (self._rows if rows else self._scalars)(entries, start, devices) if entries else []
        if entries and frames is not None:
            self.added = start + len(entries) - self.cursor
            self.cursor += self.added
            self._last = entries[-1] if self.plain and not rows else None
        self.held = items if self.plain else None
        return frames or []

    def _was_refilled(self, items: list[Any]) -> bool:
        if len(items) < self.cursor:
            return True
        if not self.cursor or self._last is None or items[self.cursor - 1] is self._last:
            return False
        # A window that slides by pop(0) still has the last entry that was read, further to the front.
        recent = items[max(0, self.cursor - _MOST_ROWS) : self.cursor]
        behind = next((count for count, entry in enumerate(reversed(recent)) if entry is self._last), None)
        self.cursor -= behind or 0
        return behind is None

    def _scalars(self, entries: list[Any], start: int, devices: bool) -> list[dict[str, Any]] | None:
        """None if they cannot be read yet."""
        alike = len(set(map(id, map(type, entries)))) == 1
        if all(kind_of(entry).role == "number" for entry in (entries[:1] if alike else entries)):
            return [self._frame(self.name, entries, start)]
        self.plain = False
        arrays = kind_of(entries[-1]).arrays
        try:
            if alike and arrays and arrays.size(entries[-1]) == 1:
                if not arrays.readable(entries[-1], devices):
                    return None
                values = arrays.scalars(entries)
                return [self._frame(self.name, values, start + len(entries) - len(values))]
        except Exception:  # Of several shapes or devices, or freed.
            return []
        # Such as a list that begins with a placeholder, or has None for the epochs without validation.
        numbers = [entry for entry in entries if kind_of(entry).role == "number"]
        return [self._frame(self.name, numbers, start)] if numbers else []

    def _rows(self, entries: list[Any], start: int, devices: bool) -> list[dict[str, Any]]:
        columns: dict[str, list[tuple[float, Any]]] = {}
        for entry in entries:
            row = self._cells(entry)
            step = next((row[key] for key in _STEP_KEYS if type(row.get(key)) is int), None)
            self.step = step or self.step
            for key, cell in row.items():
                self.plain &= id(type(cell)) in _INERT or kind_of(cell).role == "number"
                number = read_scalar(cell, devices=False)
                if number is not None and key not in _STEP_KEYS and (self.named or is_metric(key)):
                    columns.setdefault(key, []).append((number, step))
        return [self._column(key, cells) for key, cells in columns.items()]

    def _cells(self, entry: Any) -> dict[str, Any]:
        if type(entry) is dict and len(entry) <= 64:
            return {key: cell for key, cell in entry.copy().items() if type(key) is str}
        if type(entry) is tuple and len(entry) == 2 and type(entry[0]) is int:
            return {"step": entry[0], "": entry[1]}
        self.plain = False
        return {}

    def _column(self, key: str, cells: list[tuple[float, Any]]) -> dict[str, Any]:
        frame = self._frame(
            ".".join(filter(None, (self.name, key))), [cell[0] for cell in cells], self._sent.get(key, 0)
        )
        self._sent[key] = frame["start"] + len(cells)
        if all(step is not None for _, step in cells):
            frame["steps"] = pack_numbers([step for _, step in cells])
        return frame

    def _frame(self, name: str, values: list[Any], start: int) -> dict[str, Any]:
        try:
            packed = pack_numbers(values)
        except Exception:  # An integer too large for a double, or a complex number.
            packed = ""
        return {"name": name, "scope": self.scope, "source": self.source, "start": start, "values": packed}


class Histories:
    def __init__(self) -> None:
        self._by_name: dict[tuple[str, str], History] = {}
        self._losses: dict[tuple[str, str], int] = {}
        self.trainer_step = 0  # The last that a trainer's own log names.

    def longest_loss(self) -> int:
        """The most entries that have been added under the name of one loss."""
        return max(self._losses.values(), default=0)

    def fresh(
        self, lists: list[tuple[str, str, list[Any], str]], devices: bool, training: bool
    ) -> list[dict[str, Any]]:
        """A list that is not named like a metric counts once it grows during training; until then it may be data."""
        frames = []
        held = {history.identity: history for history in self._by_name.values() if history.held is not None}
        for followed in held.values():
            frames += self._follow(followed, devices)
        for scope, name, items, source in lists:
            if id(items) in held:
                continue
            history = self._by_name.get((scope, name))
            if history is None or history.identity != id(items):
                if history is None and len(self._by_name) >= _MOST_LISTS:
                    continue
                history = self._by_name[scope, name] = History(scope, name, source, items)
            if not training and not history.named:
                history.first_length = len(items)
            if history.named or (len(items) > history.first_length and _may_be_curve(items)):
                frames += self._advance(history, items, devices)
        return [frame for frame in frames if frame["values"]]

    def _advance(self, history: History, items: list[Any], devices: bool) -> list[dict[str, Any]]:
        frames = history.advance(items, devices)
        if frames and is_loss(history.name):
            key = (history.scope, history.name)
            self._losses[key] = self._losses.get(key, 0) + history.added
        if history.source == "trainer":
            self.trainer_step = history.step or self.trainer_step
        return frames

    def _follow(self, history: History, devices: bool) -> list[dict[str, Any]]:
        frames = self._advance(history, history.held, devices) if history.held else []
        if history.held is not None and sys.getrefcount(history.held) <= _HELD_BY_HISTORY_ALONE:
            del self._by_name[history.scope, history.name]
        return frames


def _may_be_curve(items: list[Any]) -> bool:
    """Lists of integers and of arrays are predictions, tokens or indices."""
    return bool(items) and (type(items[-1]) is dict or issubclass(type(items[-1]), float))
