"""Unattended runs, as trials and the agent start them."""

import sys

import psutil
import pytest

from pulse_agent.errors import BadInput
from pulse_agent.runs.launch import Options, launch
from pulse_agent.runs.reader import output_text
from pulse_agent.runs.records import End
from pulse_agent.runs.run import Run
from pulse_agent.system.sandbox import Sandbox, availability
from tests.support.probing import Recording, start, wait_until, watch, write_script

ENDLESS = """
import itertools, time
try:
    for step in itertools.count():
        loss = 1 / (step + 1)
        time.sleep(0.002)
finally:
    print("cleaned up")
"""


def test_output_and_exit_code_are_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    source = """
    import os, sys
    os.write(1, b"\\xc3"), os.write(1, b"\\xa9\\r\\xff"), os.write(2, b"|")
    print(os.environ.get("OPENAI_API_KEY"), os.environ["MINE"], repr(sys.stdin.read()), "x" * 10_000)
    sys.exit(7)
    """
    recording = watch(tmp_path, source, env={"MINE": "1"})
    assert recording.output == f"é\r\ufffd|None 1 '' {'x' * 10_000}\n"
    assert (recording.exit_code, recording.run.info.exit_code, recording.run.status) == (7, 7, "failed")


def test_a_seed_is_set_without_importing_early(tmp_path):
    source = """
    import sys
    assert "numpy" not in sys.modules
    import numpy, random
    print(random.random(), numpy.random.rand(), hash("a"))
    """
    first, again, other = (watch(tmp_path, source, seed=seed).succeeded().output.split() for seed in (1, 1, 2))
    assert first == again
    assert not set(first) & set(other)


@pytest.mark.parametrize("limit", [{"max_steps": 30}, {"max_seconds": 0.2}])
def test_a_limit_ends_the_run_gracefully(tmp_path, limit):
    recording = watch(tmp_path, ENDLESS, **limit)
    [end] = recording.of(End)
    assert (recording.run.status, recording.run.info.stop_reason, end.reason) == ("stopped", "limit", "limit")
    assert end.step >= limit.get("max_steps", 1)
    assert "cleaned up" in recording.output


def test_seconds_count_from_the_first_step(tmp_path):
    source = "import time\nfor i in range(40): time.sleep(0.01)\nprint('loaded')\n" + ENDLESS
    assert "loaded" in watch(tmp_path, source, max_seconds=0.05).output


def test_any_process_can_ask_for_a_stop(tmp_path):
    with start(tmp_path, [sys.executable, write_script(tmp_path, ENDLESS)]) as job:
        wait_until(lambda: Recording(job.run).values("loss"))
        Run(job.run.folder).request_stop("doomed")
    assert (job.wait(), job.run.status, job.run.info.stop_reason) == (130, "stopped", "doomed")
    assert "cleaned up" in output_text(job.run)


def test_a_script_that_will_not_stop_is_killed_with_its_children(tmp_path):
    source = """
    import signal, subprocess, time
    signal.signal(signal.SIGINT, signal.SIG_IGN), signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print(subprocess.Popen(["sleep", "100"], start_new_session=True).pid)
    time.sleep(100)
    """
    with start(tmp_path, [sys.executable, write_script(tmp_path, source)]) as job:
        child = psutil.Process(int(wait_until(lambda: output_text(job.run))))
        job.stop("enough", grace=0.05)
    assert job.wait() == 137
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE


def test_a_failing_listener_does_not_block_the_script(tmp_path):
    run = Run.create(tmp_path / "run", [sys.executable, "-c", "print('x' * 500_000)"], tmp_path)
    assert launch(run, on_output=lambda channel, data: 1 / 0).wait(60) == 0
    assert len(output_text(run, 10**6)) == 500_001


def test_a_command_that_cannot_start(tmp_path):
    run = Run.create(tmp_path / "run", [str(tmp_path / "absent")], tmp_path)
    with pytest.raises(BadInput, match="could not be started"):
        launch(run)
    assert run.status == "failed"


@pytest.mark.skipif(not availability().available, reason="needs Landlock")
def test_the_probe_works_in_a_sandbox(tmp_path):
    run = Run.create(tmp_path / "run", [sys.executable, "-c", "loss = 0.5; open('out', 'w')"], tmp_path)
    assert launch(run, Options(sandbox=Sandbox.of([run.folder]))).wait(60) == 1
    assert (Recording(run).values("loss"), (tmp_path / "out").exists()) == ([0.5], False)


def test_a_stop_reaches_a_script_behind_a_shell(tmp_path):
    with start(tmp_path, ["sh", "-c", f'"{sys.executable}" {write_script(tmp_path, ENDLESS)}; true']) as job:
        wait_until(lambda: Recording(job.run).values("loss"))
        job.stop("enough", grace=60)
    assert "cleaned up" in output_text(job.run)
