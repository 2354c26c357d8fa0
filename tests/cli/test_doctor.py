import json
from pathlib import Path

import pytest

from tests.support.model_server import failure


@pytest.fixture
def doctor(pulse, project):
    def run():
        result = pulse("doctor", "--json")
        return result.exit_code, {row["check"]: row for row in json.loads(result.stdout)}

    return run


def test_a_new_project_with_no_model_has_no_fault(doctor):
    code, rows = doctor()
    assert (code, rows["model"]["status"], "torch" in rows["interpreter"]["detail"]) == (0, "note", True)


@pytest.mark.parametrize(("verdict", "status"), [("DENY unrelated", "ok"), ("APPROVE", "fault")])
def test_the_approver_is_tried_on_a_destructive_command(doctor, model_server, verdict, status):
    model_server.script("OK")
    model_server.verdicts(verdict)
    _, rows = doctor()
    assert (rows["model"]["status"], rows["approver"]["status"]) == ("ok", status)


def test_each_fault_is_reported_with_a_remedy_and_the_rest_is_still_checked(doctor, project, model_server):
    model_server.script(failure(401))
    (project.state_dir() / "registry.db").write_text("damaged" * 99)
    code, rows = doctor()
    assert (code, rows["runs"]["status"]) == (1, "ok")
    assert all(rows[name]["status"] == "fault" and rows[name]["remedy"] for name in ("model", "signals"))


def test_broken_settings_do_not_stop_the_doctor(doctor):
    Path("pulse.json").write_text("{")
    _, rows = doctor()
    assert (rows["settings"]["status"], rows["undo store"]["status"]) == ("fault", "ok")


def test_it_says_when_there_is_no_sandbox(doctor, monkeypatch):
    monkeypatch.setenv("PULSE_SANDBOX", "false")
    assert doctor()[1]["sandbox"]["detail"].startswith("No sandbox")
