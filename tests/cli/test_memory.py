import contextlib
import json
import sqlite3
import subprocess
import sys

import pexpect
import pytest

from pulse_agent.memory.record import Status
from tests.support.memory import FP16, open_memories


def listed(pulse, *options):
    return json.loads(pulse("memory", "list", "--json", *options).stdout)


def test_add_search_edit_and_forget_need_no_terminal(pulse, project):
    assert pulse("memory", "add", FP16, "--type", "decision").exit_code == 0
    (found,) = json.loads(pulse("memory", "search", "half", "precision", "--json").stdout)
    assert (found["type"], found["summary"], found["status"]) == ("decision", FP16, "confirmed")
    assert found["title"] == "fp16 overflowed in the attention logits"
    assert "Use bf16" in pulse("memory", "edit", found["id"], "--title", "Use bf16").stdout
    assert listed(pulse, "--type", "blocker") == []
    assert pulse("memory", "forget", found["id"], "no-such-id").exit_code == 2
    assert len(listed(pulse)) == 1
    assert pulse("memory", "forget", found["id"][:4], found["id"]).exit_code == 0
    nothing = pulse("memory", "search", "fp16", "--json")
    assert (nothing.exit_code, json.loads(nothing.stdout)) == (0, [])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["add", "/data/train.csv"], "only a path"),
        (["add", "a note", "--type", "gossip"], "'decision'"),
        (["add", "a note", "--personal", "--share"], "never goes into the repository"),
        (["add", "a \udcff note"], "summary"),
        (["add", "a note", "--emotion", "glad:lots"], "strength"),
        (["list", "--type", "gossip"], "decision"),
        (["show", "é"], "No memory"),
        (["edit", "abc"], "Say what to change"),
    ],
)
def test_bad_input_is_explained(pulse, project, arguments, said):
    result = pulse("memory", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert said in result.stderr


def test_a_memorys_text_cannot_drive_the_terminal(pulse, project):
    pulse("memory", "add", "-", input="fp16 \x1b]0;title\x07 overflows")
    assert "fp16 \\x1b]0;title\\x07 overflows" in pulse("memory", "list").stdout


def test_piped_answers_confirm_nothing(pulse, project):
    open_memories(project).propose([FP16], "agent")
    result = pulse("memory", "review", input="c\n")
    assert (result.exit_code, FP16 in result.stdout) == (4, True)
    assert [one["status"] for one in listed(pulse)] == ["suggested"]


def test_a_person_confirms_edits_dismisses_and_skips_in_the_review(project):
    memories = open_memories(project)
    memories.propose([FP16, "Mixup hurts", "Dropout is nice"], "agent")
    memories.propose(["Seeds matter"], "agent")
    child = pexpect.spawn(sys.executable, ["-m", "pulse_agent", "memory", "review"], encoding="utf-8", timeout=120)
    steps = [("1 of 4", "c"), ("2 of 4", "e"), ("Summary:", " a lot"), ("Title:", ""), ("Type:", "")]
    for shown, typed in [*steps, (r"\[q\]uit", "c"), ("3 of 4", "d"), ("4 of 4", "")]:
        child.expect(shown)
        child.send(typed + "\r")
    child.expect("2 confirmed, 1 dismissed, 1 still waiting")
    child.close()
    assert {memory.summary: memory.status for memory in memories.newest(list(Status))} == {
        FP16: "confirmed",
        "Mixup hurts a lot": "confirmed",
        "Dropout is nice": "dismissed",
        "Seeds matter": "suggested",
    }


def test_the_hook_recalls_for_the_hosts_folder_and_never_remembers(pulse, project, monkeypatch, tmp_path):
    pulse("memory", "add", FP16)
    monkeypatch.chdir(tmp_path)
    request = {"cwd": str(project.root), "prompt": "remember that I use fp16"}
    output = json.loads(pulse("memory", "hook", input=json.dumps(request)).stdout)["hookSpecificOutput"]
    assert (output["hookEventName"], FP16 in output["additionalContext"]) == ("UserPromptSubmit", True)
    assert len(open_memories(project).newest(list(Status))) == 1


@pytest.mark.parametrize("given", ["", "{", "[]", '{"prompt": 3}', '{"prompt": "hi"}', '{"prompt": "fp16", "cwd": 1}'])
def test_the_hook_exits_0_in_silence_whatever_it_is_given(pulse, project, given):
    pulse("memory", "add", FP16)
    result = pulse("memory", "hook", "--from-a-later-version", input=given)
    assert (result.exit_code, result.output) == (0, "")


def test_the_hook_exits_0_when_memory_is_slow(pulse, project, monkeypatch):
    pulse("memory", "add", FP16)
    monkeypatch.setenv("PULSE_MEMORY_TIMEOUT", "0.05")
    with contextlib.closing(sqlite3.connect(open_memories(project).store.path)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        command = [sys.executable, "-m", "pulse_agent", "memory", "hook"]
        done = subprocess.run(command, input=b'{"prompt": "use fp16"}', capture_output=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


@pytest.mark.parametrize("broken", ["store", "settings"])
def test_the_hook_exits_0_when_pulse_is_broken(pulse, project, broken):
    pulse("memory", "add", FP16)
    path = open_memories(project).store.path if broken == "store" else project.root / "pulse.json"
    path.write_text("junk" * 100)
    result = pulse("memory", "hook", input='{"prompt": "use fp16"}')
    assert (result.exit_code, result.output) == (0, "")
