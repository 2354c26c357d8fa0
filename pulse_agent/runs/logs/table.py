"""CSV and its kin, as loggers, spreadsheets and people save them."""

from __future__ import annotations

import csv
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pulse_agent.errors import BadInput
from pulse_agent.runs.logs.rows import Row, counter_name

_DELIMITERS = (",", ";", "\t", "|", " ")
_SPELLINGS = {"#num!": math.nan, "#div/0!": math.nan, "∞": math.inf, "-∞": -math.inf}
_NOTATION = str.maketrans({"\u2212": "-", "\u2013": "-"} | dict.fromkeys(" \u00a0\u202f\u2009\u200b'\u2019%", ""))
_NAME_COLUMNS = ("tag", "metric", "name", "key")
_SPLIT_COLUMNS = ("split", "phase", "mode", "stage", "set")
_BOUNDS = ("__MIN", "__MAX")
"""Columns that W&B adds to each metric."""
_SUMMARY_ROWS = ("total", "sum", "mean", "average", "grand total")
_COMMA_DECIMAL = re.compile(r"[-+]?(?:0,\d+|[\d.]*\d,(?:\d{1,2}|\d{4,})|\d+,\d+e[-+]?\d+)", re.IGNORECASE)
_POINT_DECIMAL = re.compile(r"[-+]?(?:0?\.\d+|[\d,]*\d\.(?:\d{1,2}|\d{4,})|\d+\.\d+e[-+]?\d+)", re.IGNORECASE)


class Table:
    """The layout is worked out from the first lines, and then holds for those that follow."""

    def __init__(self, path: Path, lines: Sequence[str]) -> None:
        self.path = path
        layouts = [(_header_of(_cells(lines, delimiter)), delimiter) for delimiter in _DELIMITERS]
        (_, self.skip, self.header), self.delimiter = max(layouts, key=lambda layout: layout[0][0])
        body = _cells(lines, self.delimiter)[self.skip :]
        cells = [_usual(cell) for row in body for cell in row]
        commas, points = (sum(1 for c in cells if mark.fullmatch(c)) for mark in (_COMMA_DECIMAL, _POINT_DECIMAL))
        self.decimal_comma = commas > points or (commas == points and self.delimiter == ";")
        self.names = _distinct([re.sub(r"^.* - ", "", " ".join(cell.split()).lstrip("# ")) for cell in self.header])
        self.line = 0
        self.damaged = 0
        """Rows with a cell that should be a number, has digits, and is none."""
        columns = {name: [row[at] for row in body if any(row[at : at + 1])] for at, name in enumerate(self.names)}
        self.numeric = [name for name, column in columns.items() if 2 * sum(map(_is_number, column)) > len(column)]

    def read(self, lines: Sequence[str]) -> list[Row]:
        rows = []
        for cells in _cells(lines, self.delimiter):
            self.line += 1
            if self.line > self.skip and cells != self.header and _is_data(cells):
                rows.append(self._row(dict(zip(self.names, cells, strict=False))))
        return [row for row in rows if row.values]

    def _row(self, cells: dict[str, str]) -> Row:
        numbers = {
            name: value
            for name, cell in cells.items()
            if not name.endswith(_BOUNDS) and (value := self._number(cell, name)) is not None
        }
        unread = (cells.get(name, "") for name in self.numeric if name not in numbers and not name.endswith(_BOUNDS))
        self.damaged += any(re.search(r"\d", cell) for cell in unread)
        if "" in numbers:
            numbers.setdefault("step" if not any(map(counter_name, numbers)) else "", numbers[""])
            del numbers[""]
        return shaped(numbers, cells, self.path)

    def _number(self, cell: str, column: str) -> float | None:
        text = _usual(cell).removeprefix("=").strip('"')
        if tensor := re.match(r"(?:tensor|np\.float\d+)\(([^,)]+)", text):
            return _plain(tensor[1])
        if re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", text):
            text = "-" + text.strip("()-")
        if _COMMA_DECIMAL.fullmatch(text) or (self.decimal_comma and not _POINT_DECIMAL.fullmatch(text)):
            if not self.decimal_comma and self.delimiter == ",":
                raise BadInput(
                    f"{self.path}:{self.line}: {column} is {cell!r}, but other numbers here have a decimal point.\n"
                    "Save the file with one decimal mark."
                )
            text = text.replace(".", "").replace(",", ".")
        return _plain(text.replace(",", ""))


def shaped(numbers: dict[str, float], texts: dict[str, str], path: Path) -> Row:
    """A row, also from the long layout (step, metric, value) and from one with a train/val column."""
    lowered = {name.lower(): text.strip() for name, text in texts.items() if name not in numbers}
    row = Row.of(numbers)
    if value := next((name for name in row.values if name.lower() == "value"), None):
        label = next((lowered[name] for name in _NAME_COLUMNS if lowered.get(name)), None)
        # TensorBoard's download button names the file after the tag.
        if label or len(row.values) == 1:
            row.values = {label or path.stem.rpartition("tag-")[2]: row.values[value]}
    if split := next((lowered[name] for name in _SPLIT_COLUMNS if lowered.get(name)), None):
        row.values = {f"{split.lower()}_{name}": value for name, value in row.values.items()}
    return row


def _usual(cell: str) -> str:
    """A number as Python would have written it, but for its decimal mark."""
    return unicodedata.normalize("NFKC", cell).translate(_NOTATION).lower()


def _plain(text: str) -> float | None:
    try:
        return _SPELLINGS[text] if text in _SPELLINGS else float(text)
    except ValueError:
        return None


def _cells(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """One list a line, so that a stray quote cannot swallow the rest of the file."""
    if delimiter == " ":
        return [re.sub(r"^\s*#\s*(?=[A-Za-z])", "#", line).split() for line in lines]
    return [
        [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])]
        for line in lines
    ]


def _is_number(cell: str) -> bool:
    return _plain(re.sub(r"^tensor\(|[,.()]", "", _usual(cell))) is not None


def _is_data(cells: list[str]) -> bool:
    first = next((cell.lower() for cell in cells if cell), "#")
    return not first.startswith("#") and first.rstrip(":") not in _SUMMARY_ROWS


def _header_of(rows: list[list[str]]) -> tuple[tuple[int, int], int, list[str]]:
    """The line of names that most rows of numbers fit, as (how well, lines up to it, its cells)."""
    best: tuple[tuple[int, int], int, list[str]] = ((0, 0), 0, [])
    numeric = [len(row) if any(map(_is_number, row)) and _is_data(row) else 0 for row in rows]
    for at, row in enumerate(rows[:40]):
        names = [cell for cell in row if cell]
        if not names or any(map(_is_number, names)) or (len(row) == 1 and not re.fullmatch(r"[\w/ ]+", row[0])):
            continue
        fitting = sum(1 for width in numeric[at + 1 :] if width and abs(width - len(row)) <= (len(row) > 1))
        score = (fitting * min(len(names), 2), len(set(names)))
        if fitting and (score > best[0] or (score == best[0] and row != best[2])):
            best = (score, at + 1, row)
    return best


def _distinct(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name or 'column'} ({seen[name]})")
    return distinct
