"""The Python API: fixes are made in memory, verified, and can be stacked."""

from pathlib import Path

import pytest

import mllint
from mllint import rules
from mllint.edits import Fix, InsertAfter, Replace
from mllint.rules.losses import from_logits_mismatch
from tests.support.lint_scripts import ERROR, FIXED, WARNING, write

pytestmark = pytest.mark.usefixtures("project")
BOTH = WARNING + ERROR


def test_an_overlay_is_linted_in_place_of_the_file():
    write({"train.py": ERROR})
    assert mllint.lint("train.py", overlay={"train.py": FIXED.encode()}).diagnostics == ()
    assert [found.path for found in mllint.lint(["new.py"], overlay={"new.py": ERROR.encode()}).diagnostics] == [
        "new.py"
    ]


def test_a_fix_returns_new_bytes_and_writes_nothing():
    write({"train.py": ERROR})
    (found,) = mllint.lint("train.py").diagnostics
    assert mllint.fix(found) == {Path("train.py").resolve(): FIXED.encode()}
    assert Path("train.py").read_text() == ERROR


def test_a_finding_from_an_older_version_of_the_file_is_refused():
    write({"train.py": ERROR})
    (found,) = mllint.lint("train.py").diagnostics
    write({"train.py": "import os\n" + ERROR})
    with pytest.raises(mllint.FixRefused, match="changed since"):
        mllint.fix(found)


def test_only_safe_fixes_are_taken_by_default():
    write({"train.py": BOTH})
    result = mllint.fix_all("train.py")
    assert list(result.files.values()) == [(WARNING + FIXED).encode()]
    assert [found.rule for found in result.remaining.diagnostics] == ["metric-task-mismatch"]


def test_fixes_are_offered_once_safe_ones_first_and_a_second_pass_changes_nothing():
    write({"train.py": BOTH + ERROR})
    offers = []

    def all_but_the_first(step):
        offers.append(step.diagnostic.line)
        return len(offers) > 1

    partly = mllint.fix_all(".", accept=all_but_the_first)
    assert offers == [6, 9, 3]
    assert [found.line for found in partly.remaining.diagnostics] == [6]
    assert partly.steps[1].before == partly.steps[0].after
    wholly = mllint.fix_all(".", accept=lambda step: True, overlay=partly.files)
    assert wholly.remaining.diagnostics == ()
    assert mllint.fix_all(".", accept=lambda step: True, overlay=wholly.files).steps == []


def test_a_fix_may_lie_in_an_imported_file():
    model = "import keras\ndef build():\n    return keras.Sequential([keras.layers.Dense(3, activation='relu')])\n"
    write(
        {"model.py": model, "train.py": "from model import build\nbuild().compile(loss='categorical_crossentropy')\n"}
    )
    (found,) = mllint.lint("train.py").diagnostics
    assert mllint.fix(found) == {Path("model.py").resolve(): model.replace("relu", "softmax").encode()}


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda call: InsertAfter(call, "pass"), "the finding would remain"),
        (lambda call: Replace(call, "model.compile(loss='mse', metrics=['acc'])"), "new finding, metric-task-mismatch"),
        (lambda call: InsertAfter(call, "break"), "no longer compile"),
    ],
)
def test_a_faulty_fix_is_refused_with_the_reason(monkeypatch, edit, reason):
    monkeypatch.setattr(from_logits_mismatch, "_fix", lambda facts, objective: Fix.safe("Try", edit(objective.call)))
    write({"train.py": ERROR})
    result = mllint.fix_all("train.py", select=["from-logits-mismatch"])
    assert result.files == {}
    assert [reason in why for _, why in result.refused] == [True]


def test_a_fault_in_a_rule_costs_only_that_file(monkeypatch):
    def check(facts):
        if facts.source.name == "a.py":
            raise KeyError("surprise")
        return []

    monkeypatch.setattr(rules.load("refit-on-test"), "check", check)
    monkeypatch.delenv("MLLINT_DEBUG", raising=False)
    write({"a.py": ERROR, "b.py": ERROR})
    report = mllint.lint(".")
    assert [found.path for found in report.diagnostics] == ["b.py"]
    assert [problem.name for problem in report.problems] == ["a.py"]
