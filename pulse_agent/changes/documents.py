"""The JSON files of the undo store, each of which carries the format's version."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pulse_agent.errors import BadInput
from pulse_agent.system.files import write_atomically

VERSION = 1

T = TypeVar("T")


class Damaged(Exception):
    """A file of the store is missing, or does not hold what Pulse wrote."""


def write_document(path: Path, values: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"version": VERSION, **values}, separators=(",", ":")).encode() + b"\n")


def read_document(path: Path, decode: Callable[[dict[str, Any]], T]) -> T:
    try:
        values = json.loads(path.read_bytes())
        if values["version"] > VERSION:
            raise BadInput(
                f"{path}: written by a newer Pulse (format {values['version']}; this one reads {VERSION}).\n"
                "Upgrade Pulse to go on with this project's history."
            )
        return decode(values)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise Damaged(str(path)) from error
