"""Recall and silence on ML notes: `make bench-recall`. A `--set` for tuning also lists its misses."""

import argparse
import sys
import tempfile
from pathlib import Path

import yaml

from pulse_agent.config import Settings
from pulse_agent.memory.curator import Curator
from pulse_agent.memory.memories import Memories
from pulse_agent.project import Project

SETS = Path(__file__).parents[2] / "fixtures" / "recall"
HELD_OUT = ("held-out", "held-out-few")
RECALLED, SILENT = 0.85, 0.90


def scratch_memories(folder, embeddings=True):
    """An empty project and store, with the default model or with none."""
    (folder / "project").mkdir(exist_ok=True)
    settings = Settings(memory_timeout=60, **({} if embeddings else {"memory_embeddings": "off"}))
    memories = Memories(Project.at(folder / "project", folder / "home"), settings)
    Curator(memories).index(everything=True)
    if embeddings and not memories.encoder():
        sys.exit("This benchmark needs the `memory` extra.")
    return memories


def load(name):
    return yaml.safe_load((SETS / f"{name}.yaml").read_text(encoding="utf-8"))


def as_values(note):
    """A note is its text, or a mapping of its text and its title."""
    return note if isinstance(note, dict) else {"text": note}


def measure(memories, cases, explain=False):
    """The shares of questions whose note came up and of strangers that got nothing, and the memories per question."""
    notes = [(Curator(memories).add(**as_values(note)).id, questions) for note, *questions in cases["notes"]]
    hits, offered, quiet = [], 0, []
    for identifier, questions in notes:
        for question in questions:
            found = [memory.id for memory in memories.search(question, asked=False)]
            hits.append(identifier in found)
            offered += len(found)
            if explain and not hits[-1]:
                print(f"    missed: {question}")
    for stranger in cases["strangers"]:
        found = memories.search(stranger, asked=False)
        quiet.append(not found)
        if explain and found:
            print(f"    spoke: {stranger} -> {found[0].title}")
    return sum(hits) / len(hits), sum(quiet) / len(quiet), offered / len(hits)


def report(name):
    """Print a set's figures, and say whether they meet the targets."""
    cases = load(name)
    questions = sum(len(row) - 1 for row in cases["notes"])
    print(f"{name}: {len(cases['notes'])} notes, {questions} questions, {len(cases['strangers'])} strangers")
    for embeddings, label in ((False, "words alone"), (True, "words and meaning")):
        with tempfile.TemporaryDirectory() as folder:
            memories = scratch_memories(Path(folder), embeddings)
            recalled, silent, offered = measure(memories, cases, explain=name.startswith("tuning") and embeddings)
        print(f"  {label:18} recalled {recalled:.1%}  silent {silent:.1%}  memories per question {offered:.2f}")
    return recalled >= RECALLED and silent >= SILENT


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", action="append", choices=sorted(path.stem for path in SETS.glob("*.yaml")))
    met = [report(name) for name in parser.parse_args().set or HELD_OUT]
    print(f"targets with embeddings: {RECALLED:.0%} recalled, {SILENT:.0%} silent")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
