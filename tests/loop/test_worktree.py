import pytest

from pulse_agent.loop import worktree
from pulse_agent.loop.repository import Repository


@pytest.fixture
def opened(project, tmp_path):
    def opened(*data):
        repository = Repository(project.root)
        tree = worktree.Worktree(repository, tmp_path / "cache/work", "pulse/loop-a", data)
        tree.open(base := repository.resolve("HEAD"))
        return tree, base

    return opened


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("mine")


def test_inputs_are_linked_outputs_are_its_own_and_neither_is_committed(project, commit, opened):
    commit({".gitignore": "data/\ncheckpoints/\nmodels/\n*.pt\n*.csv\n__pycache__/\n"})
    write(project.root, "data/a.txt", "odd [name].csv", "best.pt", "models/base.pt", "../shared/b.txt")
    write(project.root, "checkpoints/old.pt", "checkpoints/needed.pt", "gone/__pycache__/a.pyc", "draft.py")

    tree, base = opened("checkpoints/needed.pt")

    links = ("data", "odd [name].csv", "checkpoints/needed.pt")
    assert all((tree.top / name).is_symlink() for name in links)
    assert (tree.top / "../shared/b.txt").read_text() == "mine"
    assert not any((tree.top / name).exists() for name in ("checkpoints/old.pt", "draft.py"))
    for name in ("best.pt", "models/base.pt"):
        assert (tree.top / name).read_text() == "mine"
        assert tree.as_project(project).may_write(tree.top / name)
    write(tree.top, "gone/new.py")
    assert [each.name for each in tree.repository.changes(base, tree.snapshot(base)[0])] == ["gone/new.py"]


def test_nothing_that_the_agent_leaves_behind_runs_or_derails_a_commit(repo, opened, git, monkeypatch, tmp_path):
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.delenv(f"GIT_{name}")
    monkeypatch.setattr(worktree, "LARGEST_COMMITTED", 100)
    hook = repo.root / ".git/hooks/reference-transaction"
    hook.write_text(f"#!/bin/sh\ntouch {tmp_path}/hooked\n")
    hook.chmod(0o755)
    tree, base = opened()
    git("init", "-q", tree.top / "vendored")
    (tree.top / "large.bin").write_bytes(bytes(101))
    (tree.top / ".git").write_text("gitdir: nowhere")
    write(tree.top, "café.py")

    content, unfit = tree.snapshot(base)
    tree.reset(tree.repository.commit(content, base, "Try"))

    assert sorted(unfit) == ["large.bin", "vendored/"]
    assert git("diff", "--name-only", "-z", "main", "pulse/loop-a") == "café.py\0"
    assert (tree.top / "large.bin").exists()
    assert not (tmp_path / "hooked").exists()
