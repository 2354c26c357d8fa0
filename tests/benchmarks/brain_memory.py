"""The brain's resident memory while a stream grows from 1 to 10 million points."""

import argparse
import base64
import json
import math
import random
import struct
import sys
import tempfile
import time
from pathlib import Path

import psutil

from pulse_agent.brain.watcher import RunWatcher
from pulse_agent.probe.layout import STREAM_SUFFIX
from pulse_agent.runs.run import Run

FRAME = 1000
ALLOWED_GROWTH = 1.05


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=10_000_000)
    points = parser.parse_args().points
    noise, sizes = random.Random(0), []
    with tempfile.TemporaryDirectory() as folder:
        run = Run.create(Path(folder), ["train"], Path(folder))
        watcher = RunWatcher(run)
        with (run.folder / f"rank0-benchmark{STREAM_SUFFIX}").open("w") as stream:
            for start in range(0, points, FRAME):
                values = [
                    round(0.2 + math.exp(-step / 1e5) + noise.gauss(0, 0.02), 5) for step in range(start, start + FRAME)
                ]
                packed = base64.b64encode(struct.pack(f"<{FRAME}d", *values)).decode()
                frame = {"kind": "series", "time": start / 1e3, "name": "loss", "source": "history"}
                print(json.dumps({**frame, "start": start, "values": packed}), file=stream, flush=True)
                watcher.poll()
                if (start + FRAME) % (points // 10) == 0:
                    sizes.append(psutil.Process().memory_info().rss / 2**20)
                    print(f"{start + FRAME:>12,} points  {sizes[-1]:.1f} MB", flush=True)
        report = watcher.report()
    taken = report.curves["loss"].count
    print(f"Growth: {sizes[-1] / sizes[0]:.3f}x; {taken / time.process_time():,.0f} points a CPU second")
    return int(taken != points or bool(report.findings) or sizes[-1] > ALLOWED_GROWTH * sizes[0])


if __name__ == "__main__":
    sys.exit(main())
