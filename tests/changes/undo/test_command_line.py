import json

from tests.support.trees import lay_out, weights


def test_a_project_without_history_says_so_and_gets_no_store(project, pulse):
    assert json.loads(pulse("history", "--json").stdout) == []
    assert "no changes" in pulse("history").stdout
    assert pulse("storage").stdout.startswith("0 bytes of 10.0 GB")
    for verb in ("undo", "redo"):
        result = pulse(verb)
        assert (result.exit_code, f"nothing to {verb}" in result.stderr) == (1, True)
    assert pulse("undo", 3).exit_code == pulse("undo", "x").exit_code == 2
    assert not project.home.exists()


def test_history_undo_and_redo_tell_what_they_did(edit, shell, pulse):
    lay_out({"a.py": "old\n", "w.pt": weights(1)})
    edit({"a.py": "new\n"})
    shell("rm w.pt; touch made", targets=["w.pt"])
    assert pulse("undo").stdout == "Undid change 2: rm w.pt; touch made\n  removed   made\n  restored  w.pt\n"
    listed = json.loads(pulse("history", "--json").stdout)
    assert [(c["id"], c["status"], c["paths"]) for c in listed] == [
        (2, "undone", ["made", "w.pt"]),
        (1, "applied", ["a.py"]),
    ]
    assert "[undone]" in pulse("history", "-n", 1).stdout
    assert "-old\n+new\n" in pulse("history", 1).stdout
    assert "w.pt: 2.1 MB, mode" in json.loads(pulse("history", 2, "--json").stdout)["diff"]
    assert pulse("redo").stdout.startswith("Redid change 2")


def test_a_turn_is_undone_at_once(edit, pulse):
    edit({"a.py": "a"}, group="turn")
    edit({"b.py": "b"}, group="turn")
    assert pulse("undo", "--turn").stdout.count("Undid") == 2


def test_a_command_that_only_reached_outside_is_not_passed_off_as_undone(edit, shell, pulse):
    edit({"a.py": "a"})
    shell("true", irreversible=["a push to origin"])
    result = pulse("undo")
    assert result.exit_code == 1
    assert result.stdout == "No file could be taken back for change 2: true\nCannot be taken back: a push to origin\n"


def test_names_and_content_cannot_drive_the_terminal(edit, pulse):
    edit({"\x1b]0;x\x07.py": "\x1b]0;y\x07\n"})
    for arguments in (["history"], ["history", 1], ["undo"]):
        said = pulse(*arguments).stdout
        assert "\x1b" not in said
        assert "\\x1b" in said


def test_undo_in_a_subfolder_of_an_unmarked_project_points_to_its_history(project, edit, pulse, monkeypatch):
    edit({"src/a.py": "a"})
    monkeypatch.chdir("src")
    assert f"pulse undo --project {project.root}" in pulse("undo").stderr
