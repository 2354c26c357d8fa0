import json
import os
import subprocess
import sys
import time

import pytest

from pulse_agent.errors import BadInput, Refused
from pulse_agent.runs.store import RunStore


@pytest.fixture
def store(project):
    return RunStore(project.runs_dir)


def finished(store, name=None, **changes):
    run = store.create(["python", "train.py"], store.folder, name)
    run.update(**{"outcome": "finished", "ended": time.time(), **changes})
    return run


def test_runs_are_found_by_id_name_or_folder_and_hidden_from_git(store, git):
    with pytest.raises(BadInput, match="no runs"):
        store.find()
    first, second = finished(store, "base"), finished(store)
    assert [store.find(word) for word in (None, "base", first.id, first.id[-9:], str(first.folder))] == [second] + [
        first
    ] * 4
    for word, said in (("nothing", "no run 'nothing'"), ("2", "matches 2 runs")):
        with pytest.raises(BadInput, match=said):
            store.find(word)
    with pytest.raises(BadInput, match="cannot name"):
        store.rename(first, "../x")
    git("init")
    assert git("status", "--porcelain") == ""


def test_pruning_spares_live_named_and_recent_runs(store):
    live, named = store.create(["x"], store.folder), finished(store, "keep")
    old, recent, newest = finished(store, ended=1.0), finished(store), finished(store)
    assert store.prune(keep=1, dry_run=True) == [old, recent]
    assert store.prune(older_than=3600) == [old]
    assert store.list() == [live, named, recent, newest]
    with pytest.raises(Refused):
        store.remove(live)


def test_a_run_on_this_host_lives_by_its_process_and_one_elsewhere_by_its_heartbeat(store):
    run = store.create(["x"], store.folder)
    assert run.status == "running"
    with subprocess.Popen([sys.executable, "-c", ""]) as gone:
        pass
    run.update(pid=gone.pid, started=1.0)
    assert run.status == "lost"
    run.update(pid=os.getpid(), host="elsewhere")
    assert run.status == "lost"
    run.beat()
    assert run.status == "running"


def test_a_process_that_took_over_the_number_is_not_the_run(store):
    run = store.create(["x"], store.folder)
    os.utime(run.folder / "run.json", (1, 1))
    assert run.status == "lost"


def test_a_requeued_job_gets_its_run_back(store, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "41")
    first = finished(store, outcome="stopped", exit_code=143)
    first.request_stop("SIGTERM")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert store.create(["python", "train.py"], store.folder) == first
    assert (first.status, first.info.attempt, first.info.exit_code, first.stop_request()) == ("running", 2, None, None)
    assert store.create(["python", "evaluate.py"], store.folder) != first


@pytest.mark.parametrize("content", ["", "[1]", "\xff{", '{"command": 3, "started": NaN, "pid": 1e99, "outcome": []}'])
def test_a_damaged_record_still_lists(store, content):
    run = finished(store)
    (run.folder / "run.json").write_text(content, encoding="latin-1")
    assert (store.find(), run.status, run.info.command) == (run, "lost", ())


def test_a_newer_record_is_refused_and_never_pruned(store):
    run = finished(store)
    (run.folder / "run.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(BadInput, match="newer Pulse"):
        _ = store.find(run.id).info
    assert store.prune() == []
