import pytest

from pulse_agent.safety.assessment import Kind
from pulse_agent.safety.risk import classify
from pulse_agent.safety.risk.builtins import BUILTINS
from pulse_agent.safety.risk.handlers import HANDLERS
from pulse_agent.safety.risk.table import ROLES, programs


def entries(words, program):
    """Each entry of the tables, with a command that reaches it."""
    yield words, program
    for name, inner in program.sub.items():
        yield from entries([*words, name.replace("*", "other")], inner)
    for options, inner in program.when:
        yield [*words, options[0]], inner
    if program.bare:
        yield words, program.bare


ENTRIES = [entry for name, program in programs().items() for entry in entries([name], program)]


def test_every_entry_uses_only_what_exists():
    assert {role for _, program in ENTRIES for role in program.operands} <= {*ROLES, "command"}
    assert {program.handler for _, program in ENTRIES} == {"", *HANDLERS}
    assert {flag.partition(": ")[0] for _, program in ENTRIES for flag in program.flag} == set(Kind)
    assert not programs().keys() & BUILTINS.keys()


@pytest.mark.parametrize("rest", ["", "f '' -x"])
def test_every_entry_can_be_judged_to_its_end(project, rest):
    for words, _ in ENTRIES:
        reasons = classify(f"{' '.join(words)} {rest}", project).reasons
        assert not any("to its end" in reason.detail for reason in reasons), words
