import json


def test_json_has_the_documented_shape_and_nothing_runs(project, pulse):
    (project.root / "best.pt").write_text("weights")
    result = pulse("risk", "rm best.pt", "--json")
    answer = json.loads(result.stdout)
    assert (result.exit_code, answer["command"], answer["flagged"]) == (0, "rm best.pt", True)
    (reason,) = answer["reasons"]
    assert (reason["kind"], reason["detail"], reason["facts"]["bytes"]) == ("delete", "rm deletes best.pt", 7)
    assert (project.root / "best.pt").exists()


def test_text_gives_reasons_and_consequences(project, pulse):
    assert pulse("risk", "ls").stdout.startswith("Not flagged")
    said = pulse("risk", "pip install x").stdout
    assert "outside: pip install installs or removes packages" in said
    assert "cannot be undone" in said


def test_the_command_may_come_on_standard_input(project, pulse):
    assert json.loads(pulse("risk", "--json", input="ls\nrm x\n").stdout)["flagged"]


def test_a_batch_answers_every_line_even_a_bad_one(project, pulse):
    lines = b'\xef\xbb\xbf{"command": "ls"}\r\n\nnot json\n{"command": 3}\n\xff\n{"command": "rm x", "note": 1}'
    result = pulse("risk", "--batch", "--json", input=lines)
    answers = [json.loads(line) for line in result.stdout.splitlines()]
    assert [answer["flagged"] for answer in answers] == [False, True, True, True, True]
    assert (result.exit_code, answers[-1]["command"]) == (0, "rm x")
    assert "line 3" in result.stderr


def test_a_batch_takes_no_command(project, pulse):
    assert pulse("risk", "--batch", "ls").exit_code == 2


def test_a_command_cannot_drive_the_terminal(project, pulse):
    assert "\x1b" not in pulse("risk", "rm '\x1b[2Jx'").stdout
