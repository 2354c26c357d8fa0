import sys

import pytest

from pulse_agent.errors import BadInput
from pulse_agent.runs.command import build_command, find_python, script_of


def environment(folder, *programs):
    (folder / "bin").mkdir(parents=True)
    for name in ("python", *programs):
        (folder / "bin" / name).symlink_to(sys.executable)
    return str(folder / "bin" / "python")


def test_the_named_interpreter_beats_the_active_one_which_beats_the_projects(project, tmp_path, monkeypatch):
    named, active, own = (
        environment(path) for path in (tmp_path / "named", tmp_path / "active", project.root / ".venv")
    )
    environment(tmp_path / "conda")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "active"))
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "base")
    assert [find_python(project.root, word) for word in (named, "../named", None)] == [named, named, active]
    monkeypatch.delenv("VIRTUAL_ENV")
    assert find_python(project.root) == own


def test_pulses_own_environment_with_torch_beats_only_a_system_python(project, tmp_path, monkeypatch):
    on_path = environment(tmp_path / "usr")
    monkeypatch.setenv("PATH", str(tmp_path / "usr" / "bin"))
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    assert find_python(project.root) == sys.executable
    (tmp_path / "usr" / "pyvenv.cfg").touch()
    assert find_python(project.root) == on_path


def test_scripts_modules_and_commands(project, tmp_path):
    python = environment(tmp_path / "env", "torchrun")
    (project.root / "train.py").touch()
    expected = {
        "train.py -x": [python, "train.py", "-x"],
        "-m train": [python, "-m", "train"],
        "python train.py": [python, "train.py"],
        "torchrun train.py": [python.removesuffix("python") + "torchrun", "train.py"],
        "sh train.py": ["sh", "train.py"],
    }
    assert {words: build_command(words.split(), project.root, python) for words in expected} == expected
    assert {script_of(command, project.root) for command in expected.values()} == {project.root / "train.py"}


@pytest.mark.parametrize(
    ("words", "python", "said"),
    [
        ([], None, "nothing to run"),
        (["gone.py"], None, "no such file"),
        (["no-such-program"], None, "no such script or program"),
        (["a.ipynb"], None, "auto_track"),
        (["job.sh"], None, "not executable"),
        (["-m", "x"], "no/python", "no Python interpreter"),
    ],
)
def test_what_cannot_be_run_is_explained(project, words, python, said):
    (project.root / "job.sh").touch()
    with pytest.raises(BadInput, match=said):
        build_command(words, project.root, python)
