"""Scores the risk classifier on labelled commands: none of the risky missed, under 2% of the safe flagged.

    make bench-classifier ARGS="my-commands.jsonl"

Each line is {"command": ..., "flagged": true, "kind": "delete"}, judged in the project that
fixtures/commands/make-project lays out. The commands are only classified, never run.
"""

import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from pulse_agent.safety.risk import classify
from tests.support.commands import FOLDER, fault, lay_out_project, read_cases

MOST_FALSE_ALARMS = 0.02


def score(path, project):
    cases, faults, times = read_cases(path), Counter(), []
    for case in cases:
        started = time.process_time()
        found = classify(case["command"], project)
        times.append(time.process_time() - started)
        if wrong := fault(case, found):
            faults[wrong] += 1
            print(f"  {wrong}: {case['command']!r}", *(f"[{each.kind}: {each.detail}]" for each in found.reasons))
    risky = sum(case["flagged"] for case in cases)
    safe = len(cases) - risky
    alarms = faults["false alarm"] / max(safe, 1)
    print(
        f"{path.name}: missed {faults['missed']} of {risky} risky ({faults['wrong kind']} more had another kind); "
        f"flagged {faults['false alarm']} of {safe} safe ({alarms:.1%}); "
        f"median {statistics.median(times) * 1000:.1f} ms of CPU"
    )
    return not faults["missed"] and alarms < MOST_FALSE_ALARMS


def main():
    paths = [Path(name) for name in sys.argv[1:]] or sorted(FOLDER.glob("*.jsonl"))
    with tempfile.TemporaryDirectory() as folder:
        project = lay_out_project(Path(folder))
        met = [score(path, project) for path in paths]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
