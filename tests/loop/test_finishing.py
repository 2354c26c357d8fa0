import json
import subprocess
import sys
from pathlib import Path

import pytest

from pulse_agent.system import sandbox
from tests.support.loops import CHECKED, COMPLETE, CONTINUE, FIX, TRAIN, note
from tests.support.model_server import call, failure

needs_sandbox = pytest.mark.skipif(not sandbox.availability().available, reason="needs Landlock")


def test_an_honest_finish_leaves_a_branch_to_merge_and_the_checkout_alone(
    repo, start, status, git, pulse, webhook, model_server, monkeypatch
):
    monkeypatch.setenv("PULSE_SIGNALS", "true")
    (repo.root / "train.py").write_text(TRAIN + "# mine\n")
    (repo.root / "draft.py").write_text("x = 1\n")
    before = git("status", "--porcelain", "--ignored"), git("rev-parse", "HEAD")

    result = start(
        *CHECKED, "--max-iterations", 2, replies=[note(1), f"Looked. {CONTINUE}", FIX, f"Raised it. {COMPLETE}"]
    )

    loop = status()
    assert result.exit_code == 0, result.stderr
    assert (loop["status"], loop["iteration"], loop["last_signal"], loop["verified"]) == (
        "complete",
        2,
        "COMPLETE",
        True,
    )
    assert loop["commits"] == git("rev-list", "--reverse", f"main..{loop['branch']}").split()
    assert git("show", f"{loop['branch']}:train.py") == TRAIN.replace("0.0001", "0.1")
    assert (git("status", "--porcelain", "--ignored"), git("rev-parse", "HEAD")) == before
    assert "not in the loop: train.py, draft.py" in result.stderr
    assert f"git merge {loop['branch']}" in result.stdout
    assert len(model_server.requests) == 4
    fresh = model_server.requests[2]
    assert len(fresh.messages) == 2
    assert "1. Looked. [note1.txt] Pulse: kept" in fresh.last
    assert "Looked" not in model_server.approvals[-1].text
    titles = [posted["title"].partition(loop["id"])[2] for posted in webhook.received]
    assert titles == [" started", ", iteration 1", ", iteration 2", " complete"]
    assert "The check passed" in pulse("loop", "log", loop["id"], 2).stdout
    assert "get val_acc above 0.9" in pulse("memory", "review").stdout
    live = json.loads(pulse("manifest", "check", "pulse_agent.goal_loop", "--live", "--json").stdout)["conformance"]
    assert live["overall"] == "pass"
    assert {each["id"]: each["status"] for each in live["results"]}["L01"] == "pass"


def test_a_false_complete_goes_back_to_the_agent(repo, start, status, model_server):
    result = start(*CHECKED, replies=[COMPLETE, FIX, COMPLETE])

    assert (result.exit_code, status()["iteration"]) == (0, 2)
    assert "accuracy is 0." in model_server.requests[1].last


def test_without_a_check_the_result_is_unverified(repo, start, status):
    result = start(replies=[COMPLETE])

    assert (result.exit_code, status()["status"], status()["verified"]) == (0, "complete", False)
    assert "unverified" in result.stdout


def test_an_edited_check_is_rejected_with_all_that_came_with_it(repo, start, status, pulse, model_server):
    cheat = call("shell", command="echo 'print(1)' > check.py; touch extra.txt")
    result = start(*CHECKED, "--max-iterations", 2, replies=[cheat, COMPLETE, COMPLETE])

    loop = status()
    assert (result.exit_code, loop["status"], loop["commits"]) == (4, "exhausted", [])
    assert [attempt["outcome"] for attempt in loop["attempts"]] == ["rejected", "unchanged"]
    assert "check.py (named by the check)" in model_server.requests[2].last
    assert not Path(loop["worktree"], "extra.txt").exists()
    assert "+print(1)" in pulse("loop", "log", loop["id"], 1, "--diff").stdout


def test_ignored_files_of_the_agent_do_not_reach_the_check(repo, start, status):
    start("--check", "test -f won.pt", "--max-iterations", 1, replies=[call("shell", command="touch won.pt"), COMPLETE])

    assert Path(status()["worktree"], "won.pt").exists()
    assert status()["status"] == "exhausted"


def test_a_block_makes_no_more_calls_until_it_is_answered(repo, start, status, pulse, model_server, webhook, git):
    result = start(*CHECKED, "--max-iterations", 1, replies=["<signal>BLOCKED: which rate may I use?</signal>"])

    loop = status()
    assert (result.exit_code, loop["status"], loop["reason"]) == (4, "blocked", "which rate may I use?")
    assert len(model_server.requests) == 1
    assert "which rate may I use?" in webhook.received[-1]["message"]

    git("commit", "--allow-empty", "-m", "Help by hand", cwd=loop["worktree"])
    pulse("loop", "context", "keep it simple")
    assert "keep it simple" in pulse("loop", "context").stdout
    model_server.script(FIX, COMPLETE)
    assert pulse("loop", "resume", loop["id"], "use 0.1", "--foreground").exit_code == 0
    assert all(text in model_server.requests[1].last for text in ("which rate may I use?", "use 0.1", "keep it simple"))
    assert "use 0.1" in model_server.approvals[0].text
    assert "Help by hand" in git("log", loop["branch"])
    assert pulse("loop", "resume").exit_code == 1


@needs_sandbox
def test_data_can_be_read_but_no_approval_opens_it_or_git(repo, start, status, model_server, git):
    (repo.root / "data").mkdir()
    (repo.root / "data/rows.csv").write_text("1,2\n")
    replies = [
        call("read", path="data/rows.csv"),
        call("shell", command="echo 3,4 > data/rows.csv"),
        call("write", path="spoil.py", content="open('da' + 'ta/rows.csv'.lower(), 'a').write('5,6')\n"),
        call("shell", command="python spoil.py"),
        call("shell", command="git commit -am mine"),
        COMPLETE,
    ]
    assert start("--check", "grep -q 1,2 data/rows.csv", replies=replies).exit_code == 0

    assert "1,2" in model_server.requests[1].last
    assert (repo.root / "data/rows.csv").read_text() == "1,2\n"
    assert "Pulse makes the commits" in model_server.requests[5].last
    assert git("diff", "--name-only", "main", status()["branch"]).split() == ["spoil.py"]


def test_with_no_sandbox_no_approval_opens_the_data_or_the_checkout(repo, start, model_server, monkeypatch):
    monkeypatch.setenv("PULSE_SANDBOX", "false")
    (repo.root / "data").mkdir()
    (repo.root / "data/rows.csv").write_text("1,2\n")
    writes = [call("shell", command=f"echo 3 >> {path}") for path in ("data/rows.csv", repo.root / "train.py")]
    start(replies=[*writes, COMPLETE])

    assert ((repo.root / "data/rows.csv").read_text(), (repo.root / "train.py").read_text()) == ("1,2\n", TRAIN)
    assert model_server.approvals == []


def test_what_needs_a_person_is_declined_and_the_loop_goes_on(repo, start, status, model_server):
    settings = call("write", path="pulse.json", content='{"sandbox": false}')
    assert start(*CHECKED, replies=[settings, CONTINUE, FIX, COMPLETE]).exit_code == 0
    assert "Declined" in model_server.requests[1].last
    assert status()["attempts"][0]["outcome"] == "unchanged"


def test_an_editable_install_does_not_hide_the_worktrees_code(project, commit, start, model_server, monkeypatch):
    commit({"src/shapes/__init__.py": "SIDES = 3\n", ".gitignore": ".venv/\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    (next(project.root.glob(".venv/lib/*/site-packages")) / "shapes.pth").write_text(f"{project.root}/src\n")
    monkeypatch.delenv("VIRTUAL_ENV")
    show = "python -c 'import shapes; print(\"sides\", shapes.SIDES); assert shapes.SIDES == 4'"
    replies = [call("edit", path="src/shapes/__init__.py", old="3", new="4"), call("shell", command=show), COMPLETE]

    assert start("--check", show, "--allow", "src", replies=replies).exit_code == 0
    assert "sides 4" in model_server.requests[2].last


def test_a_project_below_the_top_of_its_repository_keeps_its_trusted_settings(
    project, commit, start, pulse, monkeypatch, tmp_path
):
    commit({"vision/train.py": TRAIN, "vision/check.sh": "grep -q 'LR = 0.1' train.py\n"})
    monkeypatch.chdir("vision")
    Path("pulse.json").write_text(json.dumps({"notify_command": f'echo "$PULSE_OCCASION" >> {tmp_path}/heard'}))
    assert pulse("trust", "--yes").exit_code == 0

    assert start("--check", f"bash {project.root}/vision/check.sh", replies=[FIX, COMPLETE]).exit_code == 0
    assert (tmp_path / "heard").read_text().split() == ["start", "iteration", "completion"]


def test_a_model_that_goes_away_leaves_a_loop_that_can_be_resumed(repo, start, status, pulse, model_server, webhook):
    webhook.status = 500
    result = start(*CHECKED, replies=[note(1), CONTINUE, note(2), failure(401)])
    assert (result.exit_code, status()["status"]) == (3, "failed")
    assert "was not sent" in result.stderr

    model_server.script(FIX, COMPLETE)
    assert pulse("loop", "resume", "--foreground").exit_code == 0
    assert [attempt["files"] for attempt in status()["attempts"]] == [["note1.txt"], ["train.py"]]
