"""JSON Lines, and whole JSON documents such as `trainer_state.json` or a saved Keras history."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pulse_agent.runs.logs.rows import Row
from pulse_agent.runs.logs.table import shaped

_DEEPEST = 3
_WRAPPERS = ("metrics", "data", "logs", "values", "scalars")


def row_of_line(line: str, path: Path) -> Row | None:
    """None if the line is not an object. Python's own spelling of a dictionary is accepted too."""
    text = line.strip().lstrip("\x1e").removesuffix(",")
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        try:
            record = ast.literal_eval(re.sub(r"(?<=: )(-?inf|nan)\b", r"'\1'", text))
        except (ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            return None
    return _row(record, path) if isinstance(record, dict) else None


def rows_of_document(document: Any, path: Path) -> list[Row]:
    if isinstance(document, list):
        return [_row(record, path) for record in document if isinstance(record, dict)]
    if not isinstance(document, dict):
        return []
    columns = {name: value for name, value in document.items() if isinstance(value, list) and value}
    if records := [column for column in columns.values() if isinstance(column[0], dict)]:
        return rows_of_document(max(records, key=len), path)
    if columns:
        return [_row(dict(zip(columns, cells, strict=True)), path) for cells in zip_longest(*columns.values())]
    return rows_of_document(document["history"], path) if "history" in document else [_row(document, path)]


def _row(record: dict[Any, Any], path: Path) -> Row:
    numbers, texts = {}, {}
    for name, value in _flattened(record, "", 0):
        try:
            numbers[name] = float(value)
        except (ValueError, OverflowError):
            texts[name] = str(value)
    return shaped(numbers, texts, path)


def _flattened(record: dict[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, str | float]]:
    for key, value in record.items():
        if isinstance(value, dict) and depth < _DEEPEST:
            yield from _flattened(value, prefix if key in _WRAPPERS else f"{prefix}{key}/", depth + 1)
        elif isinstance(value, str | int | float) and not isinstance(value, bool):
            yield f"{prefix}{key}".strip(), value
