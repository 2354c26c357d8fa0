import pytest

from pulse_agent.safety.risk import classify
from tests.support.commands import FOLDER, fault, read_cases


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("*.jsonl")))
def test_labelled_commands_come_out_right(sample, name):
    cases = read_cases(FOLDER / name)
    faults = {case["command"]: wrong for case in cases if (wrong := fault(case, classify(case["command"], sample)))}
    assert cases
    assert faults == {}


def test_classifying_runs_nothing(project):
    (project.root / "Makefile").write_text("X := $(shell touch by-make)\nall:\n\ttouch by-recipe\n")
    classify("touch a; echo $(touch b); make; python -c \"open('c', 'w')\"", project)
    assert [path.name for path in project.root.iterdir()] == ["Makefile"]
