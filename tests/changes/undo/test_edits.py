import os
import subprocess
import sys
from pathlib import Path

import pytest

from pulse_agent.changes.edit import FileEdit
from pulse_agent.changes.journal import Journal
from pulse_agent.errors import BadInput, Refused
from pulse_agent.project import Project
from tests.support.trees import lay_out, tree

LINES = "".join(f"line {number}\n" for number in range(1, 10))


def test_a_change_to_many_files_is_undone_and_redone_by_a_new_journal_without_git(project, edit, monkeypatch):
    monkeypatch.setenv("PATH", "")
    lay_out({"a.py": "a\r\n", "gone.py": "b\n"})
    os.chmod("gone.py", 0o751)
    before = tree()
    change = edit({"a.py": "A\r\n", "gone.py": None, "new/déjà vu/c.py": "c\n"})
    after = tree()
    assert [project.label(path) for path in change.paths] == ["a.py", "gone.py", "new/déjà vu/c.py"]
    assert sorted(after) == ["a.py", "new", "new/déjà vu", "new/déjà vu/c.py"]
    Journal(project).undo()
    assert tree() == before
    Journal(project).redo()
    assert tree() == after


def test_an_edit_keeps_the_mode_and_writes_through_a_link(journal, edit):
    lay_out({"real.py": "old\n"})
    os.chmod("real.py", 0o750)
    os.symlink("real.py", "link.py")
    edit({"link.py": "new\n"})
    assert tree() == {"link.py": "real.py", "real.py": (0o750, b"new\n")}
    edit({"link.py": None})
    assert tree() == {"real.py": (0o750, b"new\n")}
    journal.undo()
    journal.undo()
    assert tree() == {"link.py": "real.py", "real.py": (0o750, b"old\n")}


@pytest.mark.parametrize(
    ("name", "believed", "cause"),
    [
        ("b.py", b"stale\n", "changed since"),
        ("b.py", None, "changed since"),
        ("absent.py", b"b\n", "changed since"),
        ("folder", None, "not a regular file"),
        ("b.py/c.py", None, "not a folder"),
        ("a.py", b"a\n", "disagree"),
    ],
)
def test_one_impossible_edit_refuses_them_all(project, journal, name, believed, cause):
    lay_out({"a.py": "a\n", "b.py": "b\n", "folder/x": ""})
    before = tree()
    with pytest.raises(Refused, match=cause):
        journal.apply(
            [FileEdit(project.root / "a.py", b"a\n", b"A\n"), FileEdit(project.root / name, believed, b"x")], ""
        )
    assert tree() == before
    assert journal.history() == []


def test_later_edits_and_modes_survive_undo_and_redo(journal, edit):
    lay_out({"a.py": LINES})
    edit({"a.py": LINES.replace("line 2", "fixed")})
    lay_out({"a.py": LINES.replace("line 2", "fixed").replace("line 8", "mine")})
    os.chmod("a.py", 0o700)
    [reversal] = journal.undo()
    assert tree() == {"a.py": (0o700, LINES.replace("line 8", "mine").encode())}
    assert len(reversal.merged) == 1
    journal.redo()
    assert Path("a.py").read_text() == LINES.replace("line 2", "fixed").replace("line 8", "mine")


def test_an_earlier_change_is_undone_by_its_id(journal, edit):
    lay_out({"a.py": LINES})
    first = edit({"a.py": LINES.replace("line 2", "one")})
    edit({"a.py": LINES.replace("line 2", "one").replace("line 6", "two")})
    journal.undo(first.id)
    assert Path("a.py").read_text() == LINES.replace("line 6", "two")
    with pytest.raises(Refused, match="already undone"):
        journal.undo(first.id)
    with pytest.raises(BadInput, match="no change 7"):
        journal.undo(7)
    journal.undo()
    assert Path("a.py").read_text() == LINES


@pytest.mark.parametrize(
    ("since", "cause"),
    [
        ("echo mine > a.py", "a.py was edited since at line 1"),
        ("rm a.py", "a.py has been deleted"),
        ("echo more >> new.py", "new.py has changed since"),
        ("echo again > gone.py", "gone.py has been created anew"),
        ("rm a.py; mkdir a.py", "a.py has changed since"),
    ],
)
def test_a_conflict_is_refused_and_loses_nothing(journal, edit, since, cause):
    lay_out({"a.py": "a\n", "b.py": "b\n", "gone.py": "g\n"})
    edit({"a.py": "A\n", "b.py": "B\n", "gone.py": None, "new.py": "n\n"})
    subprocess.run(since, shell=True, check=True)
    before = tree()
    with pytest.raises(Refused, match=cause):
        journal.undo()
    assert tree() == before
    assert not journal.history()[0].undone


def test_conflicts_can_be_skipped_and_tried_again(journal, edit):
    lay_out({"a.py": "a\n", "b.py": "b\n"})
    change = edit({"a.py": "A\n", "b.py": "B\n"})
    lay_out({"a.py": "mine\n"})
    journal.undo(skip_conflicts=True)
    assert (Path("a.py").read_text(), Path("b.py").read_text()) == ("mine\n", "b\n")
    assert journal.history()[0].status == "partly undone"
    lay_out({"a.py": "A\n"})
    journal.undo(change.id)
    assert Path("a.py").read_text() == "a\n"
    assert journal.history()[0].status == "undone"


def test_undo_does_not_write_through_a_folder_that_has_become_a_link(journal, edit, tmp_path):
    lay_out({"src/a.py": "a\n", "src/b.py": "b\n"})
    edit({"src/a.py": None})
    os.rename("src", tmp_path / "elsewhere")
    os.symlink(tmp_path / "elsewhere", "src")
    with pytest.raises(Refused, match="no longer a folder"):
        journal.undo()
    assert os.listdir(tmp_path / "elsewhere") == ["b.py"]


def test_a_group_is_undone_and_redone_in_one_step(journal, edit, shell):
    edit({"earlier.py": "0\n"}, group="turn-1")
    before = tree()
    edit({"pkg/a.py": "1\n"}, group="turn-2")
    edit({"pkg/a.py": "2\n"}, group="turn-2")
    shell("mv pkg/a.py b.py && rmdir pkg", group="turn-2")
    after = tree()
    assert [reversal.change.id for reversal in journal.undo(whole_group=True)] == [4, 3, 2]
    assert tree() == before
    journal.redo()
    assert tree() == after


def test_a_conflict_in_a_group_leaves_all_of_it(journal, edit):
    edit({"a.py": "a\n"}, group="turn")
    edit({"b.py": "b\n"}, group="turn")
    lay_out({"a.py": "mine\n"})
    with pytest.raises(Refused, match="change 1"):
        journal.undo(whole_group=True)
    assert Path("b.py").exists()


def test_python_does_not_run_stale_bytecode_after_an_undo(journal, edit, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)

    def rate():
        return subprocess.check_output([sys.executable, "-S", "-c", "import conf; print(conf.LR)"], text=True).strip()

    lay_out({"conf.py": "LR = 1\n"})
    assert rate() == "1"
    edit({"conf.py": "LR = 2\n"})
    assert rate() == "2"
    journal.undo()
    assert rate() == "1"


def test_each_worktree_has_its_own_history(project, edit, git, tmp_path):
    git("init")
    git("commit", "--allow-empty", "-m", "start")
    git("worktree", "add", tmp_path / "other")
    other = Project.at(tmp_path / "other")
    edit({"a.py": "a\n"})
    assert other.identity == project.identity
    with pytest.raises(Refused, match="nothing to undo"):
        Journal(other).undo()
