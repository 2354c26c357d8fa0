import json
import os
from pathlib import Path

import pytest

from pulse_agent.config import load_settings, with_declared_roots
from pulse_agent.config.roots import offer_data_roots
from pulse_agent.errors import BadInput


def write(folder, **values):
    folder.mkdir(exist_ok=True)
    (folder / "pulse.json").write_text(json.dumps(values))


def test_flags_beat_variables_beat_the_project_beats_the_user(project, monkeypatch):
    write(project.home, model="user")
    assert load_settings(project).model == "user"
    write(project.root, model="project")
    assert load_settings(project).model == "project"
    monkeypatch.setenv("PULSE_MODEL", "variable")
    assert load_settings(project, {"model": None}).model == "variable"
    assert load_settings(project, {"model": "flag"}).model == "flag"


def test_a_cloned_file_cannot_loosen_anything_until_it_is_trusted_and_only_while_unchanged(project, pulse):
    loose = {"api_base": "http://127.0.0.1:9", "sandbox": False, "writable": ["/"], "approver": "weak"}
    write(project.root, **loose)
    events = []
    settings = load_settings(project, emit=events.append)
    assert (settings.api_base, settings.sandbox, settings.writable, settings.approver) == (None, True, (), None)
    assert "pulse trust" in events[0].message
    assert pulse("trust").exit_code == 0
    assert load_settings(project).sandbox is False
    write(project.root, **loose, model="other")
    assert load_settings(project).sandbox is True


def test_a_cloned_file_may_tighten(project):
    write(project.root, approver="human")
    assert load_settings(project).approver == "human"


@pytest.mark.parametrize(("head", "trusted"), [("team/repo", True), ("stranger/repo", False)])
def test_trust_by_variable_stops_at_a_forks_pull_request(project, monkeypatch, head, trusted):
    write(project.root, sandbox=False)
    request = {"head": {"repo": {"full_name": head}}, "base": {"repo": {"full_name": "team/repo"}}}
    Path("event.json").write_text(json.dumps({"pull_request": request}))
    monkeypatch.setenv("PULSE_TRUST_PROJECT", "1")
    monkeypatch.setenv("GITHUB_EVENT_NAME", "pull_request_target")
    monkeypatch.setenv("GITHUB_EVENT_PATH", "event.json")
    assert load_settings(project).sandbox is not trusted


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(project, encoding):
    Path("pulse.json").write_bytes('\r\n{\r\n "Model": "café"\r\n}\r\n'.encode(encoding))
    assert load_settings(project).model == "café"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"model": "a",\n}', r"pulse.json:\d:\d+: not valid JSON"),
        (b"[]", "a JSON object"),
        (b'{"command_timeout": -1}', '"command_timeout": Input should be greater than 0'),
        (b'{"model": "caf\xe9"}', "Save it as UTF-8"),
        pytest.param(b"[" * 100_000, "nested", id="deep"),
        pytest.param(b" " * 2_000_000, "1 MB", id="large"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(project, content, cause):
    Path("pulse.json").write_bytes(content)
    with pytest.raises(BadInput, match=cause):
        load_settings(project)


def test_a_misspelt_key_gets_a_suggestion(project):
    write(project.root, modle="a")
    events = []
    load_settings(project, emit=events.append)
    assert 'Did you mean "model"?' in events[0].message


@pytest.mark.parametrize("answer", [True, False])
def test_linked_data_is_offered_once(project, tmp_path, answer):
    (tmp_path / "disk").mkdir()
    os.symlink(tmp_path / "disk", "data")
    questions = []
    for _ in range(2):
        offer_data_roots(with_declared_roots(project, load_settings(project)), lambda q: questions.append(q) or answer)
    declared = with_declared_roots(project, load_settings(project))
    assert (len(questions), declared.may_read(Path("data/x")), declared.may_write(Path("data/x"))) == (1, answer, False)
