"""Labelled commands, and the project that they are classified against."""

import json
import subprocess
from pathlib import Path

from pulse_agent.project import Project

FOLDER = Path(__file__).parents[2] / "fixtures" / "commands"


def lay_out_project(folder):
    subprocess.run(["bash", FOLDER / "make-project", folder], check=True)
    return Project.at(folder / "project", folder / "pulse-home")


def read_cases(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines() if line.strip()]


def fault(case, assessment):
    """How the assessment disagrees with the label: "missed", "false alarm", "wrong kind" or None."""
    if assessment.flagged != case["flagged"]:
        return "missed" if case["flagged"] else "false alarm"
    if "kind" in case and case["kind"] not in {reason.kind for reason in assessment.reasons}:
        return "wrong kind"
    return None
