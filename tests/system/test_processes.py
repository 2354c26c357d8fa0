import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from pulse_agent.errors import PulseError
from pulse_agent.system.environment import is_provider_key
from pulse_agent.system.output import Transcript
from pulse_agent.system.processes import run_command

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses signals and sessions")

DAEMON = (
    'python -c "import subprocess as s; '
    "print(s.Popen(['sleep', '300'], start_new_session=True, stdout=s.DEVNULL, stderr=s.DEVNULL).pid)\""
)


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_output_is_streamed_and_the_exit_code_kept(tmp_path):
    seen = []
    outcome = run_command("pwd; echo oops >&2; exit 3", cwd=tmp_path, on_output=seen.append)
    assert (outcome.exit_code, outcome.output) == (3, f"{tmp_path}\noops\n")
    assert "".join(seen) == outcome.output


def test_a_command_that_reads_input_gets_none(tmp_path):
    assert run_command("cat; read x || echo empty", cwd=tmp_path).output == "empty\n"


def test_death_by_a_signal_is_reported_as_a_shell_would(tmp_path):
    assert run_command("kill -KILL $$", cwd=tmp_path).exit_code == 137


def test_provider_keys_are_withheld_but_trackers_keep_theirs(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "secret")
    monkeypatch.setenv("WANDB_API_KEY", "tracker")
    assert run_command('echo "$ANTHROPIC_API_KEY|$WANDB_API_KEY"', cwd=tmp_path).output == "|tracker\n"


@pytest.mark.parametrize(
    "name", ["NEW_VENDOR_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AWS_SECRET_ACCESS_KEY", "HF_TOKEN", "AZURE_OPENAI_KEY"]
)
def test_keys_are_known_by_their_names(name):
    assert is_provider_key(name)


@pytest.mark.parametrize("name", ["PATH", "TOKENIZERS_PARALLELISM", "HF_HOME", "OPENAI_API_BASE", "SSH_AUTH_SOCK"])
def test_other_variables_are_not_keys(name):
    assert not is_provider_key(name)


def test_a_timeout_ends_the_command(tmp_path):
    outcome = run_command("sleep 300; touch late", cwd=tmp_path, timeout=0.2)
    assert (outcome.timed_out, outcome.exit_code) == (True, 124)
    assert not (tmp_path / "late").exists()


def test_a_command_that_ignores_the_request_to_stop_is_killed(tmp_path):
    seen = []
    command = "trap '' TERM; sleep 300 & echo $!; wait"
    outcome = run_command(command, cwd=tmp_path, on_output=seen.append, should_stop=lambda: bool(seen))
    assert outcome.stopped
    assert not alive(seen[0])


@pytest.mark.parametrize("command", ["sleep 300 & echo $!", "env -i sleep 300 & echo $!", DAEMON])
def test_what_outlives_the_shell_is_ended(tmp_path, command):
    outcome = run_command(command, cwd=tmp_path)
    assert (outcome.exit_code, outcome.stragglers) == (0, 1)
    assert not alive(outcome.output)


def test_ctrl_c_ends_everything_and_reaches_the_caller(tmp_path):
    seen = []

    def interrupt(text):
        seen.append(text)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_command("sleep 300 & echo $!; wait", cwd=tmp_path, on_output=interrupt)
    assert not alive(seen[0])


def test_a_command_does_not_outlive_a_killed_pulse(tmp_path):
    code = (
        "from pathlib import Path; from pulse_agent.system.processes import run_command\n"
        "run_command('sleep 300 & echo $!; wait', cwd=Path(), on_output=lambda text: print(text, flush=True))"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, stdout=subprocess.PIPE) as parent:
        pid = parent.stdout.readline()
        parent.kill()
    eventually(lambda: not alive(pid))


def test_background_work_runs_on_and_prints_to_its_log(tmp_path):
    command = "(until [ -e go ]; do sleep 0.05; done; echo later; exec sleep 300) & echo $!"
    outcome = run_command(command, cwd=tmp_path, background=True)
    try:
        assert int(outcome.output) in outcome.left_running
        (tmp_path / "go").touch()
        eventually(lambda: "later" in outcome.log.read_text())
    finally:
        os.kill(int(outcome.output), signal.SIGKILL)


def test_long_output_keeps_its_head_and_tail(tmp_path):
    outcome = run_command("seq 200000", cwd=tmp_path, limit=300)
    assert outcome.output.startswith("1\n2\n")
    assert outcome.output.endswith("199999\n200000\n")
    assert outcome.dropped == 1_288_895 - 300


def test_a_character_split_between_reads_stays_whole():
    transcript = Transcript(100)
    for byte in "é".encode() + b"\xff":
        transcript.add(bytes([byte]))
    assert transcript.text == "é\ufffd"


@pytest.mark.parametrize(("command", "folder"), [("ls", "gone"), ("echo \0", ".")])
def test_a_command_that_cannot_start_is_a_clear_error(tmp_path, command, folder):
    with pytest.raises(PulseError, match="could not be started"):
        run_command(command, cwd=tmp_path / folder)
