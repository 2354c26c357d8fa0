"""Running real scripts under the probe, and reading what it recorded."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import pytest

from pulse_agent.runs.launch import Options, launch
from pulse_agent.runs.reader import RunReader, output_text
from pulse_agent.runs.records import End, Sample, Series
from pulse_agent.runs.run import Run

# A script calls seen(TEXT) to wait until the probe has written TEXT, so that no test depends on timing.
SEEN = """
import glob, json, os, time
def written(text):
    folder = json.loads(os.environ["PULSE_PROBE"])["folder"]
    return any(text in open(path).read() for path in glob.glob(folder + "/rank*.stream"))
def seen(text):
    deadline = time.time() + 60
    while not written(text):
        assert time.time() < deadline, "the probe never wrote " + text
        time.sleep(0.01)
"""


class Recording:
    def __init__(self, run, exit_code=None):
        self.run = run
        self.exit_code = exit_code
        self.records = list(RunReader(run).drain())
        self.output = output_text(run)

    def of(self, kind):
        return [record for record in self.records if isinstance(record, kind)]

    def values(self, name, rank=None):
        samples = [sample for sample in self.of(Sample) if rank in (None, sample.rank)]
        return [value.value for sample in samples for value in sample.values if value.name == name]

    def series(self, name):
        return [value for series in self.of(Series) if series.name == name for value in series.values]

    def succeeded(self):
        assert self.exit_code == 0, self.output
        assert [fault for end in self.of(End) for fault in end.faults] == []
        return self


def write_script(folder, source, name="train.py"):
    (folder / "waiting.py").write_text(SEEN)
    (folder / name).write_text(textwrap.dedent(source))
    return name


def start(folder, command, **options):
    run = Run.create(Path(tempfile.mkdtemp(prefix="run-", dir=folder)), list(map(str, command)), folder)
    return launch(run, Options(**options))


def record(folder, command, **options):
    with start(folder, command, **options) as job:
        return Recording(job.run, job.wait()) if job.wait(240) is not None else pytest.fail("the run did not end")


def watch(folder, source, python=sys.executable, **options):
    return record(folder, [python, write_script(folder, source)], **options)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def find_interpreter(version):
    """Skips the test where that Python is neither on PATH nor in pyenv."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for candidate in (*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")):
        if candidate and subprocess.run([candidate, "-c", ""], capture_output=True).returncode == 0:
            return str(candidate)
    return pytest.skip(f"Python {version} is not installed")
