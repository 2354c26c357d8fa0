"""Scalars from TensorBoard event files.

The file is TFRecord framing round `Event` protocol buffers. Five of their fields matter here, which is too little to
make TensorBoard and its dependencies a requirement.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator

from pulse_agent.runs.logs.rows import Row

_HEADER = struct.Struct("<QI")
_CHECKSUM_SIZE = 4
LARGEST_EVENT = 1 << 28
_FIXED_SIZES = {1: 8, 5: 4}
_FLOAT_FORMATS = {1: "<f", 2: "<d"}
"""By TensorFlow's DataType."""


class Corrupt(ValueError):
    pass


def read_events(data: bytes) -> tuple[list[Row], int, int]:
    """The rows in whole records, the bytes that those take up, and how many could not be read."""
    rows: list[Row] = []
    position = damaged = 0
    while position + _HEADER.size <= len(data):
        length, _ = _HEADER.unpack_from(data, position)
        if length > LARGEST_EVENT:
            return rows, len(data), damaged + 1
        start = position + _HEADER.size
        if start + length + _CHECKSUM_SIZE > len(data):
            break
        position = start + length + _CHECKSUM_SIZE
        try:
            rows.append(_event(data[start : start + length]))
        except (Corrupt, struct.error):
            damaged += 1
    return [row for row in rows if row.values], position, damaged


def _event(data: bytes) -> Row:
    row = Row(step=0)
    for number, content in _fields(data):
        if number == 1:
            (row.time,) = struct.unpack("<d", content)
        elif number == 2:
            row.step = _varint(content, 0)[0]
        elif number == 5:
            for _, summary in _fields(content):
                fields = dict(_fields(summary))
                if (value := _scalar(fields)) is not None:
                    row.values[fields.get(1, b"").decode(errors="replace")] = value
    return row


def _scalar(summary: dict[int, bytes]) -> float | None:
    """PyTorch writes `simple_value`; TensorFlow 2 writes a tensor of one element."""
    if 2 in summary:
        return float(struct.unpack("<f", summary[2])[0])
    tensor = dict(_fields(summary.get(8, b"")))
    layout = _FLOAT_FORMATS.get(_varint(tensor.get(1, b"\0"), 0)[0])
    content = tensor.get(4) or tensor.get(5) or tensor.get(6) or b""
    return float(struct.unpack(layout, content)[0]) if layout and len(content) == struct.calcsize(layout) else None


def _fields(data: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(data):
        key, start = _varint(data, position)
        if key & 7 == 0:
            position = _varint(data, start)[1]
        elif key & 7 == 2:
            length, start = _varint(data, start)
            position = start + length
        elif key & 7 in _FIXED_SIZES:
            position = start + _FIXED_SIZES[key & 7]
        else:
            raise Corrupt
        yield key >> 3, data[start:position]


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise Corrupt
