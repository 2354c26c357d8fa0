import json
import shutil

import pytest


def test_outside_git_it_says_what_it_needs(project, start, git):
    result = start()
    assert (result.exit_code, "git init" in result.stderr) == (2, True)
    git("init")
    result = start()
    assert (result.exit_code, "git commit" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        (["--maximize", "acc"], 2, "needs --run"),
        (["--run", "python train.py", "--maximize", "a", "--minimize", "b"], 2, "either"),
        (["--run", "absent.py", "--maximize", "a"], 2, "no such file"),
        (["--check", " "], 2, "check is empty"),
        (["--check", "python draft.py"], 2, "git add draft.py"),
        (["--protect", "absent"], 2, "no such file"),
        (["--protect", ".."], 2, "outside the repository"),
        (["--max-seconds", "inf"], 2, "finite"),
        (["--approver", "human"], 4, "never waits"),
    ],
)
def test_a_plan_that_cannot_work_starts_nothing(repo, start, pulse, options, code, said):
    (repo.root / "draft.py").touch()
    result = start(*options)
    assert (result.exit_code, said in result.stderr) == (code, True), result.stderr
    assert json.loads(pulse("loop", "list", "--json").stdout) == []


def test_without_a_model_or_a_loop(repo, pulse):
    assert pulse("loop", "start", "learn").exit_code == 3
    assert [pulse("loop", word).exit_code for word in ("status", "resume", "abort", "pause", "context")] == [2] * 5


@pytest.fixture
def stored(project, fixtures):
    folder = project.state_dir("loops", "3fa9c1")
    return shutil.copy(fixtures / "formats/loop/loop.json", folder / "loop.json")


def test_the_first_format_opens(stored, status, pulse):
    loop = status("3fa")
    assert (loop["status"], loop["iteration"], loop["last_signal"]) == ("blocked", 2, "BLOCKED")
    assert (len(loop["commits"]), loop["metric"]["best"]) == (1, pytest.approx(0.87))
    assert "val_acc by iteration" in pulse("loop", "status").stdout


@pytest.mark.parametrize(
    ("content", "said"), [('{"version": 99}', "newer Pulse"), ('{"vers', "damaged"), ("[]", "damaged")]
)
def test_a_record_that_cannot_be_read_is_explained(stored, pulse, content, said):
    stored.write_text(content)
    result = pulse("loop", "status", "3fa9c1")
    assert (result.exit_code, said in result.stderr) == (2, True)
    assert pulse("loop", "list").exit_code == 0
