import os
import time
from pathlib import Path

import pytest

from pulse_agent.brain.report import Report
from pulse_agent.errors import Refused
from pulse_agent.repair.restart import checkpoints
from pulse_agent.runs.store import RunStore


def write(path, age=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(Path(path).name)
    os.utime(path, (time.time() - age,) * 2)


def test_what_a_restart_would_overwrite_is_copied_wherever_it_lies(project, tmp_path):
    Path("train.py").write_text("save(model, 'model.pt')")
    for old in ("model.pt", "old/best.pt", "old/epoch3.pt"):
        write(old, age=1000)
    run = RunStore(project.runs_dir).create(["python", "train.py", f"--out={tmp_path}/scratch"], project.root)
    for new in (
        "epoch1.pt",
        "notes.txt",
        "env/pyvenv.cfg",
        "env/a.pth",
        tmp_path / "scratch/b.pt",
        tmp_path / "disk/c",
    ):
        write(new)
    Path("checkpoints").symlink_to(tmp_path / "disk")
    Path("latest.pt").symlink_to("missing")
    folder = checkpoints.keep(project, run, checkpoints.at_risk(project, run, [project.root / "train.py"]))
    Path("model.pt").write_text("overwritten in place")
    kept = {path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert kept == {"model.pt", "best.pt", "epoch1.pt", "b.pt", "c"}


def test_resuming_loses_only_the_training_since_the_last_checkpoint(project):
    run = RunStore(project.runs_dir).create(["python"], project.root)
    run.update(started=1000.0, ended=1000.0 + 3 * 3600)
    saved, report = [checkpoints.Checkpoint(Path("last.pt"), 1, run.info.ended - 600)], Report("", "failed", steps=9000)
    assert "10 min of training since last.pt" in checkpoints.what_is_lost(run, report, saved, resumes=True)
    assert "3 h of training (9,000 steps)" in checkpoints.what_is_lost(run, report, saved, resumes=False)


def test_no_restart_without_room_for_the_checkpoints(project):
    run = RunStore(project.runs_dir).create(["python"], project.root)
    with pytest.raises(Refused, match="is free to keep a copy"):
        checkpoints.check_room(run, [checkpoints.Checkpoint(Path("huge.pt"), 10**17, 0)])
