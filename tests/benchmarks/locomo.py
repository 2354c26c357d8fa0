"""Evidence recall at 4 on LoCoMo: `make bench-locomo ARGS=PATH`.

LoCoMo (Maharana et al., 2024; github.com/snap-research/locomo) is for non-commercial use, so it is not shipped. PATH
is its locomo10.json, or a folder with one JSON file a conversation. Each turn is one memory, each conversation one
store, and each question goes through the same search as a prompt, which may also stay silent.
"""

import argparse
import json
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean

from pulse_agent.memory.record import SUMMARY_LIMIT, Memory, Status
from tests.benchmarks.recall import scratch_memories

TARGET = 0.55
ADVERSARIAL = 5


def conversations(path):
    for file in sorted(path.rglob("*.json")) if path.is_dir() else [path]:
        content = json.loads(file.read_bytes())
        yield from content if isinstance(content, list) else [content]


def fill(memories, sample):
    sessions = sample.get("conversation", sample)
    turns = [turn for name, session in sessions.items() if re.fullmatch(r"session_\d+", name) for turn in session]
    with memories.store.writing() as rows:
        for turn in turns:
            text = f"{turn['speaker']}: {turn['text']}"[:SUMMARY_LIMIT]
            rows.put(Memory(id=turn["dia_id"].replace(":", "-"), summary=text, status=Status.CONFIRMED))
    memories.embed(memories.own_shelves)


def scores(memories, sample):
    for question in sample["qa"]:
        evidence = {name.replace(":", "-") for name in re.findall(r"D\d+:\d+", " ".join(question.get("evidence", [])))}
        if evidence:
            found = {memory.id for memory in memories.search(question["question"], asked=False)}
            yield question["category"], len(evidence & found) / len(evidence)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    samples = list(conversations(parser.parse_args().path))
    if not samples:
        parser.error("no conversations there")
    for embeddings, label in ((False, "words alone"), (True, "words and meaning")):
        by_category = defaultdict(list)
        for sample in samples:
            with tempfile.TemporaryDirectory() as folder:
                memories = scratch_memories(Path(folder), embeddings)
                fill(memories, sample)
                for category, score in scores(memories, sample):
                    by_category[category].append(score)
        everything = [score for found in by_category.values() for score in found]
        answerable = [score for category, found in by_category.items() if category != ADVERSARIAL for score in found]
        print(
            f"{label:18} {mean(everything):.3f} on all {len(everything)} questions;",
            f"{mean(answerable):.3f} on the {len(answerable)} that are not adversarial",
        )
    print(f"to beat: {TARGET}")
    sys.exit(mean(everything) <= TARGET)


if __name__ == "__main__":
    main()
