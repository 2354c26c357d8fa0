"""The tests marked slow use the real model, from the hub or its cache."""

import shutil

import pytest

from pulse_agent.config import Settings
from pulse_agent.errors import PulseError
from pulse_agent.memory import model_files
from pulse_agent.memory.dictation import take_dictation
from pulse_agent.memory.recall import recall_context
from tests.benchmarks.recall import RECALLED, SILENT, load, measure, scratch_memories
from tests.support.memory import FP16, open_curator, open_memories, recalled

pytest.importorskip("onnxruntime")
DEFAULT = {"memory_embeddings": Settings().memory_embeddings}
NOTE, REWORDED = "Sampled pictures come out oversaturated", "why do the generated photos have such garish colours"


@pytest.fixture
def downloads(monkeypatch):
    """Stands in for a hub that cannot be reached, and lists what was asked of it."""
    asked = []

    def unreachable(name, choices):
        asked.append(name)
        raise ConnectionError

    monkeypatch.setattr(model_files, "_download", unreachable)
    return asked


def test_the_model_is_never_fetched_during_a_prompt(project, downloads):
    memories = open_memories(project, **DEFAULT)
    take_dictation(memories, f"remember that {FP16}")
    assert FP16 in recall_context(memories, "use fp16")
    assert downloads == []


def test_a_failed_fetch_loses_nothing_and_is_not_repeated_on_every_add(project, downloads, events):
    curator = open_curator(project, events.append, **DEFAULT)
    curator.add(FP16)
    curator.add("Mixup hurts")
    assert (len(downloads), recalled(curator.memories, "use fp16")) == (1, [FP16])
    assert "by words alone" in events[-1].message
    with pytest.raises(PulseError, match="could not be fetched"):
        curator.index(everything=True)


@pytest.mark.parametrize("files", [(), ("model.onnx", "tokenizer.json")])
def test_a_folder_without_a_working_model_leaves_search_by_words(project, tmp_path, events, files):
    for name in files:
        (tmp_path / name).write_text("junk")
    curator = open_curator(project, events.append, memory_embeddings=str(tmp_path))
    curator.add(FP16)
    assert recalled(curator.memories, "use fp16") == [FP16]
    assert str(tmp_path) in events[0].message


def test_sketches_lead_to_the_nearest_vectors_of_this_project_only(curator, memories, other_project, monkeypatch):
    import numpy as np

    from pulse_agent.memory import vectors

    monkeypatch.setattr(vectors, "SHORTLIST", 3)
    points = np.random.default_rng(0).normal(size=(21, 384)).astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    for number in range(20):
        curator.add(f"note number {number}")
    open_curator(other_project).add("a note of another project")
    for known in (10, 21):
        with memories.store.writing() as rows:
            vectors.put_vectors(rows, "m", enumerate(points[:known], 1))
            prompt = points[known - 2] + points[20]
            found = vectors.similarities(rows, memories.own_shelves, "m", [prompt], also=[1])
        assert max(found, key=found.get) == known - 1
        assert 21 not in found
        assert found[1][0] == pytest.approx(points[0] @ prompt, abs=1e-3)


@pytest.mark.slow
def test_the_first_add_fetches_the_model_and_embeds_what_came_before(project, curator, tmp_path):
    curator.add(NOTE)
    assert recalled(curator.memories, REWORDED) == []
    fetching = open_curator(project, **DEFAULT)
    fetching.add(FP16)
    assert recalled(fetching.memories, REWORDED) == [NOTE]
    folder = shutil.move(next((project.home / "memory" / "models").iterdir()), tmp_path / "model")
    assert recalled(open_memories(project, memory_embeddings=str(folder)), REWORDED) == [NOTE]


@pytest.mark.slow
def test_the_end_of_a_long_memory_is_found_by_its_words(project):
    curator = open_curator(project, **DEFAULT)
    curator.add(NOTE, detail="The colours were compared by eye. " * 40 + "The zanzibar shards are corrupt.")
    assert recalled(curator.memories, "are the zanzibar shards corrupt?") == [NOTE]


@pytest.mark.slow
def test_the_thresholds_still_fit_the_tuning_set(tmp_path):
    found, silent, _ = measure(scratch_memories(tmp_path), load("tuning"))
    assert found >= RECALLED
    assert silent >= SILENT
