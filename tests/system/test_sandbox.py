import dataclasses
import importlib.util
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from pulse_agent.project import Project
from pulse_agent.system import landlock, scratch
from pulse_agent.system.processes import run_command
from pulse_agent.system.sandbox import Sandbox, availability

confining = pytest.mark.skipif(not availability().available, reason="needs Landlock")

TRAINING = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
loader = torch.utils.data.DataLoader(torch.arange(8.0), batch_size=2, num_workers=2)
total = sum(batch.sum() for batch in loader)
dist.all_reduce(total)
torch.save(total, f"rank{dist.get_rank()}.pt")
print(f"total={total.item()}")
dist.destroy_process_group()
"""


@pytest.fixture(autouse=True)
def user_home(tmp_path, monkeypatch):
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return tmp_path / "user"


def run(command, project):
    return run_command(command, cwd=project.root, sandbox=Sandbox.for_project(project))


@confining
def test_ordinary_writes_work(project):
    command = (
        "set -e; mkdir a b; echo 1 > a/f; echo 2 > a/f; ln a/f b/hard; ln -s f a/soft; rm -r b; mkfifo pipe;"
        'python -c \'import os; os.rename("a/f", "f")\'; echo x > /dev/null; echo x > /dev/stderr;'
        'rm "$(mktemp)" "$(mktemp -p /dev/shm)"; touch ~/.cache/huggingface/x'
    )
    outcome = run(command, project)
    assert (outcome.exit_code, outcome.output, outcome.blocked) == (0, "x\n", None)


@confining
@pytest.mark.parametrize(
    "command",
    [
        "echo x > ../kept.txt",
        "echo x >> link",
        "rm ../kept.txt",
        "cp /dev/null ../kept.txt",
        "python -c \"open('../kept.txt', 'w')\"",
        "python -c \"import os; os.truncate('../kept.txt', 0)\"",
        "sh -c 'echo x > ../kept.txt'",
    ],
)
def test_a_write_outside_is_blocked_and_explained(project, command):
    kept = project.root.parent / "kept.txt"
    kept.write_text("kept")
    (project.root / "link").symlink_to(kept)
    outcome = run(command, project)
    assert kept.read_text() == "kept"
    assert f"blocked a write to {kept}, which is outside the project" in outcome.blocked


@confining
@pytest.mark.parametrize("command", ["echo x > '{}'", "python -c \"open('{}', 'w')\""])
def test_a_blocked_path_with_spaces_is_named_whole(project, command):
    path = project.root.parent / "my results.txt"
    assert f"blocked a write to {path}, which" in run(command.format(path), project).blocked


@confining
def test_other_refusals_are_not_blamed_on_the_sandbox(project):
    (project.root / "job.sh").write_text("true")
    outcome = run("./job.sh; echo 'git@example.com: Permission denied (publickey).'", project)
    assert "job.sh: Permission denied" in outcome.output
    assert outcome.blocked is None


@confining
def test_declared_roots_are_writable_and_data_roots_are_not(project, tmp_path):
    for name in ("out", "data"):
        (tmp_path / name).mkdir()
    run(
        "touch ../out/x ../data/x",
        dataclasses.replace(project, writable=(tmp_path / "out",), read_only=(tmp_path / "data",)),
    )
    assert [path.parent.name for path in tmp_path.glob("*/x")] == ["out"]


@confining
@pytest.mark.parametrize("place", ["project/state/home", "out/home", "user/.cache/torch/home"])
def test_pulse_home_is_closed_wherever_it_lies(project, tmp_path, place):
    home = tmp_path / place
    home.mkdir(parents=True)
    (project.root / "src").mkdir()
    (project.root / "door").symlink_to(home)
    nested = dataclasses.replace(Project.at(project.root, home), writable=(tmp_path / "out",))
    outcome = run(f"touch src/fine {home}/x; touch door/y; mv {home} src/", nested)
    assert (project.root / "src/fine").exists()
    assert list(home.iterdir()) == []
    assert "closed to commands" in outcome.blocked


@confining
def test_a_home_inside_the_project_is_named_as_the_cause(project):
    (project.root / "home").mkdir()
    assert "Move PULSE_HOME" in run("touch new", Project.at(project.root, project.root / "home")).blocked


@confining
def test_any_process_can_be_confined_while_pulse_stays_free(tmp_path):
    (tmp_path / "in").mkdir()
    Sandbox.of([tmp_path / "in"]).popen(["touch", "in/a", "b"], cwd=tmp_path, stderr=subprocess.DEVNULL).wait()
    subprocess.run(["touch", "c"], cwd=tmp_path, check=True)
    assert [(tmp_path / name).exists() for name in ("in/a", "b", "c")] == [True, False, True]


@confining
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_torchrun_and_dataloader_workers_run_inside(project):
    (project.root / "train.py").write_text(TRAINING)
    rendezvous = "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    outcome = run(f"GLOO_SOCKET_IFNAME=lo torchrun {rendezvous} --nproc-per-node 2 train.py", project)
    assert outcome.output.count("total=56.0") == 2, outcome.output
    assert (project.root / "rank1.pt").exists()


@pytest.mark.skipif(os.name == "nt", reason="has no modes")
def test_the_temporary_folder_is_short_private_and_stable(project, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/tmp/" + "long" * 20)
    folder = scratch.make_temporary_folder(project.root)
    assert len(str(folder)) < 60
    assert folder.stat().st_mode & 0o777 == 0o700
    assert folder == scratch.make_temporary_folder(project.root) != scratch.temporary_folder(Path("/other"))


def test_a_cache_variable_cannot_open_the_home_folder(project, user_home, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(user_home))
    assert not Sandbox.for_project(project).allows(user_home / ".bashrc")


@pytest.mark.parametrize("version", [-1, 0, 1])
def test_without_landlock_commands_run_and_the_report_says_so(project, monkeypatch, version):
    monkeypatch.setattr(landlock, "version", lambda: version)
    assert availability().detail.startswith("No sandbox")
    assert run("touch ../free", project).exit_code == 0
