"""Recall's latency with 100,000 memories in one project: `make bench-recall_latency`.

Only the tuning notes are really embedded, which would otherwise take ten minutes. Each of the rest is half of one note,
half of another and a few made-up words; its vector is the sum of those two notes' vectors and noise. So the store has
the real size and layout, and its words are far more repetitive than real ones, which is the slow case. The prompts
are embedded for real. This says nothing about the quality of recall in a large store.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pulse_agent.memory.recall import recall_context
from pulse_agent.memory.record import Memory, Status
from pulse_agent.memory.vectors import put_vectors
from tests.benchmarks.recall import load, scratch_memories

WARM_P95, COLD = 0.050, 1.0
COLD_STARTS = 9


def fill(memories, notes, size):
    encoder, chance, noise = memories.encoder(), random.Random(0), np.random.default_rng(0)
    real = [(note.split(), encoder.note(note)) for note in notes]
    vectors = []
    with memories.store.writing() as rows:
        for key in range(1, size + 1):
            (first, one), (second, other) = chance.sample(real, 2)
            made_up = [f"w{int(chance.paretovariate(0.3)):x}" for _ in range(4)]
            summary = " ".join(first[: len(first) // 2] + second[len(second) // 2 :] + made_up)
            rows.put(Memory(summary=summary, status=Status.CONFIRMED, project=memories.project.identity))
            vector = one + other + noise.normal(0, 0.05, len(one))
            vectors.append((key, (vector / np.linalg.norm(vector)).astype(np.float32)))
        put_vectors(rows, encoder.tag, vectors)


def timed(work):
    """Seconds on the clock and seconds of CPU, children included."""
    wall, cpu, children = time.perf_counter(), time.process_time(), sum(os.times()[2:4])
    result = work()
    return time.perf_counter() - wall, time.process_time() - cpu + sum(os.times()[2:4]) - children, result


def cold_start(memories):
    request = json.dumps({"prompt": "should I switch this to half precision?", "cwd": str(memories.project.root)})
    command = [sys.executable, "-m", "pulse_agent", "memory", "hook", "--home", str(memories.project.home)]
    patient = {**os.environ, "PULSE_MEMORY_TIMEOUT": "60"}  # Giving up would look fast.
    return subprocess.run(command, env=patient, input=request, capture_output=True, text=True, check=True).stdout


def report(name, figure, samples):
    wall, cpu = (figure([sample[column] for sample in samples]) for column in (0, 1))
    print(f"{name:12} {wall * 1000:6.0f} ms  ({cpu * 1000:.0f} ms of CPU)")
    return wall


def run(folder, size):
    cases, memories = load("tuning"), scratch_memories(folder)
    if not memories.store.path.exists():
        fill(memories, [row[0] for row in cases["notes"]], size)
    prompts = [prompt for row in cases["notes"] for prompt in row[1:]] + cases["strangers"]
    prompts += [". ".join(prompts[start : start + 12]) for start in range(0, 72, 12)]
    recall_context(memories, prompts[0])
    warm = [timed(lambda prompt=prompt: recall_context(memories, prompt)) for prompt in prompts]
    cold = [timed(lambda: cold_start(memories)) for _ in range(COLD_STARTS)]
    with memories.store.reading() as rows:
        held = rows.count(memories.own_shelves, Status.CONFIRMED)
    print(f"{held:,} memories, {memories.store.path.stat().st_size / 1e6:.0f} MB; {len(prompts)} prompts")
    report("warm median", statistics.median, warm)
    p95 = report("warm p95", lambda values: statistics.quantiles(values, n=20)[-1], warm)
    start = report("cold median", statistics.median, cold)
    answered = all("fp16" in output for *_, output in cold)
    print(f"targets: warm p95 under {WARM_P95 * 1000:.0f} ms, cold under {COLD:g} s; cold starts recalled: {answered}")
    return p95 < WARM_P95 and start < COLD and answered


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, help="a folder in which the store is kept for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        sys.exit(not run(folder, arguments.size))


if __name__ == "__main__":
    main()
