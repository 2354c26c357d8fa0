from pathlib import Path

import pytest

from pulse_agent.errors import BadInput
from pulse_agent.project import Project


@pytest.mark.parametrize("marker", ["pulse.json", "pyproject.toml", ".git"])
def test_the_root_is_the_nearest_marked_folder(project, marker):
    Path("inner/deep").mkdir(parents=True)
    Path("pyproject.toml").touch()
    Path("inner", marker).touch()
    assert Project.find(Path("inner/deep")).root == project.root / "inner"


def test_a_home_folder_under_git_is_nobodys_project(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.root))
    Path(".git").mkdir()
    Path("work").mkdir()
    assert Project.find(Path("work")).root == project.root / "work"
    with pytest.raises(BadInput, match="too wide"):
        Project.find().require_narrow_root()


def test_worktrees_share_an_identity_but_not_a_checkout(project, git, tmp_path):
    git("init", "-q")
    git("commit", "-qm", "Start", "--allow-empty")
    git("worktree", "add", "-q", tmp_path / "other")
    other = Project.at(tmp_path / "other")
    assert (other.identity == project.identity, other.checkout == project.checkout) == (True, False)


def test_state_is_private_and_never_writable_even_inside_the_root(project):
    nested = Project.at(project.root, home=project.root / "state")
    assert nested.state_dir("x").stat().st_mode & 0o777 == 0o700
    assert (nested.may_write(Path("a.py")), nested.may_write(Path("state/a"))) == (True, False)
