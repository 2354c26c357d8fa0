"""Opening a metric log of any kind, and reading it as it grows."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

from pulse_agent.errors import BadInput
from pulse_agent.runs.logs import json_logs, tensorboard
from pulse_agent.runs.logs.printed import PrintedMetrics
from pulse_agent.runs.logs.rows import Row
from pulse_agent.runs.logs.table import Table
from pulse_agent.runs.logs.unlabelled import Unlabelled

CHUNK = 1 << 22
LARGEST_DOCUMENT = 1 << 28
_SNIFFED_LINES = 200
_SIGNATURE = 256
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_USUAL_NAMES = ("metrics.csv", "trainer_state.json", "metrics.jsonl", "log.csv", "history.csv", "results.csv")
FORMATS = (
    "Pulse reads CSV with a header, JSON Lines, TensorBoard event files, and text with lines such as `loss: 0.42`."
)


class Rewritten(Exception):
    """The log no longer begins as it did, so what was read from it is void."""


class MetricLog:
    """A file, or a folder of TensorBoard files. Each `read` yields what has been added since the last."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged = 0
        """Lines or records that could not be read."""
        self._events: dict[Path, int] = {}
        self._text: _TextLog | None = None
        if not self._event_files():
            named = [path / name for name in _USUAL_NAMES if (path / name).is_file()] if path.is_dir() else [path]
            if not named:
                raise BadInput(f"{path}: this folder has no TensorBoard files. Name the log file itself.")
            self._text = _TextLog(named[0])

    def read(self, final: bool = False) -> Iterator[Row]:
        """With `final`, a last line without a line end counts; otherwise its writer may still be at it."""
        try:
            if self._text is None:
                yield from self._read_events()
            else:
                yield from self._text.read(final)
                self.damaged = self._text.damaged
        except OSError as error:
            raise BadInput(f"{error.filename or self.path}: cannot be read ({error.strerror}).") from error

    def modified(self) -> float:
        files = [self._text.path] if self._text else self._event_files()
        return max((file.stat().st_mtime for file in files if file.exists()), default=0.0)

    def _event_files(self) -> list[Path]:
        if self.path.is_dir():
            return sorted(file for file in self.path.rglob("*tfevents*") if file.is_file())
        return [self.path] if "tfevents" in self.path.name else []

    def _read_events(self) -> Iterator[Row]:
        files = self._event_files()
        several = len({file.parent for file in files}) > 1
        batches = {file: self._event_batches(file, several) for file in files}
        while batches:
            read = {file: next(batch, None) for file, batch in batches.items()}
            batches = {file: batch for file, batch in batches.items() if read[file] is not None}
            yield from sorted((row for rows in read.values() for row in rows or ()), key=lambda row: row.time or 0)

    def _event_batches(self, file: Path, several: bool) -> Iterator[list[Row]]:
        # Keras and `add_scalars` tell train from validation by folder alone.
        folder = file.parent.relative_to(self.path).as_posix() if several and file.parent != self.path else ""
        size = CHUNK
        with file.open("rb") as stream:
            while True:
                stream.seek(self._events.setdefault(file, 0))
                data = stream.read(size)
                rows, used, damaged = tensorboard.read_events(data)
                self._events[file] += used
                self.damaged += damaged
                for row in rows if folder else ():
                    row.values = {f"{folder}/{name}": value for name, value in row.values.items()}
                yield rows
                if len(data) < size:
                    return
                size = CHUNK if used else size * 2


class _TextLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged = 0
        self._offset = 0
        self._signature = b""
        self._pending = ""
        self._decoder: codecs.IncrementalDecoder | None = None
        self._parse: Callable[[list[str]], list[Row]] | None = None
        self._is_document = False

    def read(self, final: bool) -> Iterator[Row]:
        with self.path.open("rb") as file:
            signature, size = file.read(_SIGNATURE), file.seek(0, 2)
            grew_whole = self._is_document and size != self._offset
            if not signature.startswith(self._signature) or size < self._offset or grew_whole:
                raise Rewritten
            self._signature = signature
            if self._offset == 0 and (rows := self._document(size)) is not None:
                self._offset, self._is_document = size, True
                yield from rows
            file.seek(self._offset)
            while (data := file.read(CHUNK)) or (final and self._pending):
                whole = self._offset == 0 and len(data) == size
                self._offset += len(data)
                self._decoder = self._decoder or codecs.getincrementaldecoder(self._encoding(data))("replace")
                rows = self._rows(self._decoder.decode(data), final and self._offset >= size)
                yield from _oldest_first(rows) if whole else rows

    def _encoding(self, start: bytes) -> str:
        if marked := next((name for mark, name in _MARKS if start.startswith(mark)), None):
            return marked
        if start[1:8:2] == bytes(4):
            return "utf-16-le"
        if start.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")) or b"\0" in start[:64]:
            raise BadInput(f"{self.path}: not a text file. Unpack it, or save it as CSV.\n{FORMATS}")
        try:
            codecs.getincrementaldecoder("utf-8")().decode(start)
        except UnicodeDecodeError:
            return "cp1252"
        return "utf-8"

    def _document(self, size: int) -> list[Row] | None:
        """The rows of a file that is one JSON value, as opposed to one a line."""
        start = self._signature.decode(self._encoding(self._signature), "replace").lstrip()
        lines_follow = re.match(r"\{.*\}\s*[\r\n]\s*\{", start)
        if not start.startswith(("{", "[")) or lines_follow or size > LARGEST_DOCUMENT:
            return None
        try:
            document = json.loads(self.path.read_bytes())
        except (ValueError, RecursionError):
            return None
        return [row for row in json_logs.rows_of_document(document, self.path) if row.values]

    def _rows(self, text: str, final: bool) -> list[Row]:
        whole = self._pending + text.replace("\0", "").replace("\ufeff", "")
        *lines, self._pending = re.split(r"\r*\n|\r", whole + "\n" * final)
        if self._parse is None:
            self._parse = self._recognise(lines)
        if self._parse is None:
            self._pending = "" if final else whole[-CHUNK:]
            return []
        return self._parse(lines)

    def _recognise(self, lines: list[str]) -> Callable[[list[str]], list[Row]] | None:
        sample = [line for line in lines[:_SNIFFED_LINES] if line.strip()]
        if 2 * sum(line.lstrip("\x1e \t").startswith("{") for line in sample) >= len(sample) > 0:
            return self._json_lines
        printed = PrintedMetrics().feed("\n".join([*lines[: 20 * _SNIFFED_LINES], ""]))
        table = Table(self.path, lines[:_SNIFFED_LINES])
        if table.header and 4 * len(printed) < len(sample) + 3 * (self.path.suffix.lower() in (".csv", ".tsv")):
            return partial(self._table_rows, table)
        parser = PrintedMetrics(Unlabelled())
        return (lambda lines: parser.feed("\n".join([*lines, ""]))) if printed else None

    def _table_rows(self, table: Table, lines: list[str]) -> list[Row]:
        rows = table.read(lines)
        self.damaged = table.damaged
        return rows

    def _json_lines(self, lines: list[str]) -> list[Row]:
        rows = [json_logs.row_of_line(line, self.path) for line in lines if line.strip(" \t[]")]
        self.damaged += rows.count(None)
        return [row for row in rows if row and row.values]


def _oldest_first(rows: list[Row]) -> list[Row]:
    """A spreadsheet may have been sorted with the newest row on top."""
    order = [(row.epoch or 0, row.step or 0) for row in rows]
    newest_first = len(set(order)) > 1 and all(after <= before for before, after in pairwise(order))
    return rows[::-1] if newest_first else rows
