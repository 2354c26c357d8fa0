from datetime import timedelta

import pytest

from pulse_agent.errors import BadInput
from pulse_agent.memory.recall import recall_context
from pulse_agent.memory.record import Mark, Rejected, now
from pulse_agent.memory.transfer import export
from tests.support.memory import FP16, open_curator, open_memories

UPSET = {"name": "frustrated", "strength": 0.8, "source": "stated"}


@pytest.fixture
def feeling(project):
    return open_curator(project, emotional_marks=True)


@pytest.mark.parametrize(("hours", "weight"), [(-5, 0.8), (0, 0.8), (24, 0.4), (72, 0.1), (144, 0.0125), (168, 0)])
def test_weight_halves_each_day_and_ends_after_seven(hours, weight):
    mark = Mark(**UPSET)
    assert mark.weight(mark.date + timedelta(hours=hours)) == pytest.approx(weight)


def test_marks_are_off_by_default(curator, memories):
    (filed,) = memories.propose([{"summary": FP16, "emotions": [UPSET]}], "agent")
    assert filed.status == "suggested"
    assert b"frustrated" not in memories.store.path.read_bytes()
    with pytest.raises(BadInput, match="emotional_marks"):
        curator.add("The run died", emotions=[UPSET])


def test_switching_them_off_hides_them(project, feeling):
    feeling.add(FP16, emotions=[{**UPSET, "cause": "a lost night"}])
    assert "felt frustrated, because a lost night; stated" in recall_context(feeling.memories, "use fp16")
    assert "frustrated" not in recall_context(open_memories(project), "use fp16")


def test_the_event_outlasts_its_mark(feeling):
    memory = feeling.add(FP16)
    with feeling.memories.store.writing() as rows:
        rows.put(memory.changed(marks=[{**UPSET, "date": now() - timedelta(days=7)}]))
    context = recall_context(feeling.memories, "use fp16")
    assert FP16 in context
    assert "frustrated" not in context + str(export(feeling.memories))


def test_a_mark_breaks_a_tie_but_admits_nothing(feeling):
    marked = feeling.add("Mixup trial 1 failed", emotions=[UPSET])
    feeling.add("Mixup trial 2 failed")
    assert feeling.memories.search("mixup")[0].id == marked.id
    assert recall_context(feeling.memories, "plot the curve") == ""


def test_a_missing_cause_earns_one_question(feeling):
    memory = feeling.add(FP16, emotions=[UPSET, {"name": "tired"}])
    assert [recall_context(feeling.memories, "use fp16").count("You may ask") for _ in range(2)] == [1, 0]
    assert feeling.edit(memory.id, cause="a lost night").marks[0].cause == "a lost night"


def test_a_feeling_cannot_be_filed_as_a_preference(feeling):
    with pytest.raises(Rejected, match="trait"):
        feeling.add("Deadlines are bad", type="preference", emotions=[UPSET])
