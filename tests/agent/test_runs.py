"""The agent's tools for runs and trials, on real processes."""

import json
from pathlib import Path

import pytest

from pulse_agent.agent.events import Status, ToolReturned
from pulse_agent.runs.launch import Options, launch
from pulse_agent.runs.store import RunStore
from pulse_agent.safety import agent_log
from tests.support.model_server import call
from tests.support.small_training import DESCENT, ENDLESS


def outputs(events):
    return [event.output for event in events if isinstance(event, ToolReturned)]


def statuses(project):
    return [run.status for run in RunStore(project.runs_dir).list()]


def test_a_run_is_read_and_the_checkpoint_that_it_overwrote_comes_back(
    agent, project, model_server, events, monkeypatch
):
    Path("train.py").write_text(DESCENT)
    Path("model.pt").write_text("a week of training")
    Path("notes").mkdir()
    monkeypatch.chdir("notes")
    looks = [{"curve": "val_loss"}, {"curve": "vall_loss"}, {"show": "output"}, {"show": "tensors"}, {"run": "none"}]
    model_server.script(call("start_run", command="train.py"), *(call("inspect_run", **look) for look in looks))
    model_server.script(call("list_runs"), "Seen.")
    working = agent()
    assert working.run("train it").status is Status.DONE
    started, curve, misspelt, output, tensors, unknown, listing = outputs(events)
    assert all(part in started for part in ("finished", "val_loss: first 8.", "epoch 39"))
    assert len(started) < 1500
    assert len(curve.splitlines()) <= 26
    assert "40 values" in curve
    assert "It has: val_loss" in misspelt
    assert "epoch 0 " in output
    assert "No tensor" in tensors
    assert "There is no run 'none'" in unknown
    assert "finished" in listing
    assert (project.root / "model.pt").read_text() != "a week of training"
    working.gate.journal.undo(whole_group=True)
    assert (project.root / "model.pt").read_text() == "a week of training"


def test_a_finding_ends_the_wait_and_the_run_ends_with_exec(pulse, project, model_server):
    Path("train.py").write_text(ENDLESS)
    Path("diverge").touch()
    model_server.script(call("start_run", command="python train.py", wait=600), "It is NaN.")
    printed = [json.loads(line) for line in pulse("exec", "--json", "train").stdout.splitlines()]
    assert all(part in model_server.requests[-1].text for part in ("[non-finite]", "still running"))
    assert {"run_started", "finding", "run_ended"} <= {event["type"] for event in printed}
    assert any("because the task has ended" in event.get("message", "") for event in printed)
    assert (printed[-1]["type"], statuses(project)) == ("result", ["stopped"])


def test_a_run_that_may_outlive_its_task_still_ends_with_the_budget(agent, project, model_server):
    Path("train.py").write_text(ENDLESS)
    working = agent()
    working.runs.outlive_tasks = True

    def start_with_little_time(request):
        working.budget.max_seconds = 3
        working.budget.renew()
        return call("start_run", command="train.py", wait=0)

    model_server.script(start_with_little_time, "Started.")
    working.run("train")
    (started,) = working.runs.started.values()
    assert started.recorded.wait(120)
    assert started.job.run.info.stop_reason == "its time ran out"


def test_only_someone_elses_run_needs_approval_to_stop(agent, project, model_server):
    Path("train.py").write_text(ENDLESS)
    store, working = RunStore(project.runs_dir), agent()
    theirs = store.create(["python", "train.py"], project.root, "theirs")
    with launch(theirs, Options()) as job:
        try:
            model_server.script(call("start_run", command="train.py", wait=0))
            model_server.script(lambda request: call("stop_run", run=working.runs.live[0].id))
            model_server.script(call("stop_run", run="theirs"), "Left it.")
            model_server.verdicts("DENY not asked for")
            working.run("tidy up")
            assert sorted(statuses(project)) == ["running", "stopped"]
            assert "KeyboardInterrupt" not in model_server.requests[-1].text
            (request,) = model_server.approvals
            assert "the agent did not start" in request.text
            assert f"stop run {theirs.id}" in json.dumps(agent_log.read(project))
            model_server.script(call("stop_run", run="theirs"), "Stopped.")
            working.run("stop my run")
            assert theirs.status == "stopped"
        finally:
            job.stop("the test is over")


@pytest.mark.parametrize("tool", ["start_run", "trial"])
def test_a_denied_or_missing_command_starts_nothing(agent, project, model_server, events, tool):
    Path("train.py").write_text(DESCENT)
    Path("model.pt").write_text("kept")
    model_server.script(call(tool, command="rm model.pt && python train.py"), call(tool, command="trian.py"), "No.")
    model_server.verdicts("DENY it deletes a checkpoint")
    agent().run("train")
    denied, missing = outputs(events)
    assert ("Denied" in denied, "no such file" in missing) == (True, True)
    assert (statuses(project), Path("model.pt").read_text()) == ([], "kept")


def test_a_trial_compares_with_the_code_before_the_tasks_edits(agent, project, model_server, events):
    Path("train.py").write_text(DESCENT.replace("rate = 0.02", "rate = 0.0001"))
    working, trial = agent(), call("trial", command="python train.py")
    edits = [
        call("edit", path="train.py", old="0.0001", new="0.5"),
        call("shell", command="sed -i s/0.5/0.02/ train.py"),
    ]
    model_server.script(trial, *edits, "Raised the rate.", trial, "Proved.")
    working.run("it learns too slowly")
    assert "no edits to compare" in outputs(events)[0]
    working.run("now prove it")
    assert outputs(events)[-1].startswith("Verdict: better. val_loss went from 8.")

    model_server.script(call("edit", path="train.py", old="0.02", new="0.02 / 0"), trial, "Broke it.")
    working.run("go on")
    assert all(part in outputs(events)[-1] for part in ("Verdict: crashed", "ZeroDivisionError"))
    assert (statuses(project), Path("model.pt").exists()) == ([], False)


def test_ctrl_c_stops_the_tasks_run_and_undo_takes_back_both_it_and_an_edit_made_meanwhile(
    agent, project, model_server
):
    original = f'open("model.pt", "w").write("new")\n{ENDLESS}'
    Path("train.py").write_text(original)
    Path("model.pt").write_text("old")
    Path("diverge").touch()
    working = agent()
    working.runs.outlive_tasks = True

    def interrupt_after_the_edit(event):
        if isinstance(event, ToolReturned) and event.name == "edit":
            raise KeyboardInterrupt

    working.gate.emit = interrupt_after_the_edit
    model_server.script(call("start_run", command="train.py"), call("edit", path="train.py", old="0.05", new="0.06"))
    assert (working.run("train").status, statuses(project)) == (Status.INTERRUPTED, ["stopped"])
    assert Path("model.pt").read_text() == "new"
    working.gate.journal.undo(whole_group=True)
    assert (Path("model.pt").read_text(), Path("train.py").read_text()) == ("old", original)


def test_a_trial_without_a_sandbox_needs_approval(agent, model_server, events):
    Path("train.py").write_text(DESCENT)
    model_server.script(call("trial", command="train.py"), "No.")
    model_server.verdicts("DENY the data is at risk")
    agent(sandbox=False).run("try it")
    assert "there is no sandbox" in model_server.approvals[0].text
    assert "trial" not in [event.type for event in events]
