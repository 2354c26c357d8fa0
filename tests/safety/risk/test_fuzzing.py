import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulse_agent.safety.risk import budget, classify
from pulse_agent.system.sandbox import availability
from tests.support.commands import FOLDER, read_cases
from tests.support.shell_fuzz import harm_when_let_through, lay_out_files, mutated, random_command

pytestmark = pytest.mark.timeout(120)


@given(command=st.text())
def test_any_text_gets_an_answer(sample, command):
    assert classify(command, sample).command == command


def test_damaged_commands_get_an_answer(sample):
    dice = random.Random(0)
    for case in read_cases(FOLDER / "edges.jsonl"):
        assert all(reason.detail for reason in classify(mutated(dice, case["command"]), sample).reasons)


@pytest.mark.skipif(not availability().available, reason="runs random commands, so it needs the sandbox")
def test_what_is_let_through_destroys_nothing_in_real_bash(project):
    lay_out_files(project)
    dice = random.Random(0)
    commands = [mutated(dice, random_command(dice)) for _ in range(600)]
    harm = {command: harm_when_let_through(command, project) for command in commands}
    assert sum(lost == [] for lost in harm.values()) > 30
    assert {command: lost for command, lost in harm.items() if lost} == {}


@pytest.mark.parametrize(
    "command",
    [
        "time cd d; echo > h",
        "set - f; echo > $1",
        "for v in f n; do break; done; echo > $v",
        "k() { cd d; return; cd ..; }; k; echo > h",
        "v=f; k() { local v=n; }; k; echo > $v",
        "false && ln -s new f; echo > f",
    ],
)
def test_the_shells_state_is_followed_as_bash_keeps_it(kinds, command):
    assert "overwrite" in kinds(command, {"f": "", "d/h": ""})


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("echo " + "${a:-" * 20_000, id="unclosed expansions"),
        pytest.param("echo " + "$(" * 5000 + ")" * 5000, id="nested substitutions"),
        pytest.param("a|" * 20_000, id="endless pipeline"),
        pytest.param("awk '" + "getline " * 20_000 + "'", id="long awk script"),
        pytest.param("cp " * 30_000, id="many arguments"),
        pytest.param("x=a;" + "x=$x$x;" * 100, id="doubling variable"),
        pytest.param("echo a > n;" + "cat n >> n;" * 100, id="doubling file"),
        pytest.param("cat " + "{a,b}" * 100, id="brace explosion"),
        pytest.param("f() { f; f; }; f", id="recursion"),
        pytest.param("python -c 'a" + ".parent" * 200 + ".unlink()'", id="long attribute chain"),
        pytest.param("ls \ud800", id="half a character"),
        pytest.param("ls \0", id="null"),
    ],
)
def test_what_is_too_much_to_follow_is_flagged(sample, command, monkeypatch):
    monkeypatch.setattr(budget, "MOST_SECONDS", 0.2)
    assert classify(command, sample).flagged
