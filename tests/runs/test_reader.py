import json
import math
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulse_agent.errors import BadInput
from pulse_agent.runs.frames import Malformed, decode
from pulse_agent.runs.reader import RunReader, output_text
from pulse_agent.runs.records import Dropped, Sample, Series, Source, Value
from pulse_agent.runs.run import Run
from tests.conftest import FIXTURES

STORED = FIXTURES / "formats" / "run"
STREAM = (STORED / "rank0-000000.stream").read_bytes()
FRAMES = [json.loads(line) for line in STREAM.splitlines()]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=5),
)


def read_all(folder):
    return list(RunReader(Run(folder)).drain())


def test_the_stored_format_still_opens():
    run, records = Run(STORED), read_all(STORED)
    kinds = " ".join(type(record).__name__ for record in records)
    assert kinds == "Hello Loaded Tensors Series Sample Output Dropped Sample Crash End"
    assert (run.status, run.info.exit_code, output_text(run)) == ("failed", 1, "loss: 0.5\n")
    [series] = (record for record in records if isinstance(record, Series))
    first, last = (record for record in records if isinstance(record, Sample))
    assert (series.values, series.steps) == ((1.0, 0.5), (1, 2))
    assert first.values[0] == Value("loss", 0.5, Source.VARIABLE, "train", True)
    assert math.isnan(last.values[0].value)


def test_a_stream_read_as_it_grows_gives_what_a_replay_does(tmp_path):
    reader, live = RunReader(Run(tmp_path)), []
    with open(tmp_path / "rank3-a.stream", "wb", buffering=0) as file:
        for start in range(0, len(STREAM), 7):
            file.write(STREAM[start : start + 7])
            live += reader.read()
    assert repr(live) == repr(read_all(tmp_path))
    assert (len(live), live[-1].rank) == (len(FRAMES) - 1, 3)


def test_a_corrupt_line_costs_that_line_and_a_torn_one_nothing(tmp_path):
    lines = STREAM.splitlines(keepends=True)
    (tmp_path / "rank0-a.stream").write_bytes(
        b"".join([*lines[:2], b"\0\xff{\n", b"[" * 100_000, b"\n", *lines[2:]])[:-9]
    )
    records = read_all(tmp_path)
    assert len([record for record in records if isinstance(record, Dropped) and record.reason == "corrupt"]) == 2
    assert len(records) == len(FRAMES) - 2 + 2


def test_a_newer_stream_is_refused_and_unknown_kinds_are_passed_over(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    (tmp_path / "rank1-a.stream").write_text('{"kind": "new", "time": 1}\n')
    assert len(read_all(tmp_path)) == len(read_all(STORED))
    (tmp_path / "rank1-a.stream").write_text('{"kind": "stream", "version": 2}\n')
    with pytest.raises(BadInput, match="newer Pulse"):
        read_all(tmp_path)


@given(st.sampled_from(FRAMES), st.data())
@settings(max_examples=300)
def test_any_value_in_any_field_is_read_or_called_malformed(frame, data):
    key = data.draw(st.sampled_from(sorted(frame)))
    try:
        record = decode({**frame, key: data.draw(JSON)}, "s", 0)
    except Malformed:
        return
    assert record is None or (math.isfinite(record.time) and hash(record) is not None)


@given(st.lists(st.tuples(st.integers(40, len(STREAM) - 2), st.integers(0, 255)), max_size=4))
def test_damaged_bytes_cost_only_the_lines_around_them(tmp_path_factory, damage):
    folder, content = tmp_path_factory.mktemp("fuzz"), bytearray(STREAM)
    for index, byte in damage:
        content[index] = byte
    (folder / "rank0-a.stream").write_bytes(content)
    sound = [record for record in read_all(folder) if getattr(record, "reason", "") != "corrupt"]
    assert len(sound) >= len(FRAMES) - 1 - 2 * len(damage)
