"""Attended runs: the script keeps the user's terminal, input and signals."""

import os
import signal
import subprocess
import sys

import pexpect
import pytest

from pulse_agent.runs.reader import output_text
from pulse_agent.runs.run import Run
from tests.support.probing import write_script

LAUNCHER = """
import pathlib, signal, sys
from pulse_agent.runs.launch import Options, Run, launch
signal.signal(signal.SIGINT, signal.default_int_handler)
run = Run.create(pathlib.Path("run"), [sys.executable, "train.py"], pathlib.Path.cwd())
with launch(run, Options(attended=True)) as job:
    sys.exit(job.wait())
"""


def piped(folder, source):
    write_script(folder, source)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", LAUNCHER], cwd=folder, text=True, **pipes)


def test_standard_streams_stay_apart(tmp_path):
    pulse = piped(tmp_path, "import sys\nprint(input())\nsys.exit('bad')")
    assert (pulse.communicate("typed\n"), pulse.returncode) == (("typed\n", "bad\n"), 1)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1"])
def test_a_signal_reaches_the_script(tmp_path, name):
    source = f"""
    import signal, sys, time
    signal.signal(signal.{name}, lambda *_: sys.exit(9))
    print(input())
    for _ in range(5000): time.sleep(0.01)
    """
    pulse = piped(tmp_path, source)
    print("ready", file=pulse.stdin, flush=True)
    assert pulse.stdout.readline() == "ready\n"
    pulse.send_signal(getattr(signal, name))
    pulse.communicate()
    assert (pulse.returncode, Run(tmp_path / "run").status) == (9, "failed" if name == "SIGUSR1" else "stopped")


def test_the_script_outlives_a_killed_pulse(tmp_path):
    pulse = piped(tmp_path, "print('ready')\ninput()\nprint('x' * 300_000)")
    assert pulse.stdout.readline() == "ready\n"
    os.kill(pulse.pid, signal.SIGKILL)
    pulse.wait()
    assert pulse.communicate("go\n") == ("x" * 300_000 + "\n", "")
    run = Run(tmp_path / "run")
    os.utime(run.folder / "heartbeat", (0, 0))
    assert (run.status, run.info.exit_code) == ("finished", None)


def test_on_a_terminal_the_script_has_one_and_gets_ctrl_c_once(tmp_path):
    source = """
    import os, signal, time
    interrupts = []
    signal.signal(signal.SIGINT, lambda *_: interrupts.append(1))
    print([os.isatty(number) for number in range(3)], tuple(os.get_terminal_size()), input("name? "))
    while not interrupts or os.get_terminal_size().columns != 50:
        time.sleep(0.01)
    time.sleep(0.2)
    print("interrupts:", len(interrupts))
    """
    write_script(tmp_path, source)
    terminal = pexpect.spawn(sys.executable, ["-c", LAUNCHER], cwd=tmp_path, dimensions=(30, 111), timeout=30)
    terminal.expect_exact("name? ")
    terminal.sendline("me")
    terminal.expect_exact("[True, True, True] (111, 30) me\r\n")
    terminal.sendintr()
    terminal.setwinsize(30, 50)
    terminal.expect_exact("interrupts: 1\r\n")
    assert terminal.wait() == 0
    assert output_text(Run(tmp_path / "run")).endswith("me\ninterrupts: 1\n")
