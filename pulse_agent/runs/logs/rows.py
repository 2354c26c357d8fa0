"""What every kind of log is read into."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

_COUNTERS = {
    "step": ("global_step", "step", "steps", "iteration", "iter", "it", "iter_num", "update", "batch", "batch_idx"),
    "epoch": ("epoch", "epochs", "ep", "episode", "round"),
    "time": ("wall_time", "walltime", "timestamp", "runtime", "elapsed"),
    "rank": ("rank",),
    "attempt": ("fold", "trial", "seed", "run"),
}
COUNTER_OF = {name: counter for counter, names in _COUNTERS.items() for name in names}


@dataclass
class Row:
    """The numbers that were logged together."""

    values: dict[str, float] = field(default_factory=dict)
    step: float | None = None
    epoch: float | None = None
    time: float | None = None
    rank: float | None = None
    attempt: float | None = None
    """Which fold, trial or seed of a sweep."""

    @classmethod
    def of(cls, numbers: Mapping[str, float]) -> Row:
        """Sets the counters apart from the metrics. Of two step counters, the run-wide one is taken."""
        row, counters = cls(), {}
        for name, value in numbers.items():
            if (counter := counter_name(name)) is None:
                row.values[name] = value
            elif abs(value) < 1e18:
                counters[counter] = value
        for name, attribute in reversed(COUNTER_OF.items()):
            if name in counters:
                setattr(row, attribute, counters[name])
        return row


def counter_name(name: str) -> str | None:
    """`Global Step`, `_step` and `trainer/global_step` are all counters."""
    plain = re.sub(r"[\s_-]+", "_", name.rpartition("/")[2].lower()).strip("_#")
    return plain if plain in COUNTER_OF else None
