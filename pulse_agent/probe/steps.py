"""The run's step, from the best count in sight."""

from __future__ import annotations

import math

from pulse_agent.probe.names import counting_role
from pulse_agent.probe.variables import Observation

# Lower is better. The last three are estimates of equal standing, of which the largest is the finest.
_STANDING = {"log": 0, "exact": 1, "trainer": 2, "optimizer": 3, "weights": 3, "counter": 4, "history": 4, "epoch": 4}
_SELF_EVIDENT = ("log", "exact", "trainer", "optimizer")


class LoopCounter:
    """An integer variable that counts either all steps, or those of one epoch."""

    def __init__(self, value: int) -> None:
        self.value = self.highest = self.stride = value
        self.rose = self.wraps = False

    def see(self, value: int) -> None:
        self.rose |= value > self.value
        self.wraps |= value < self.value
        self.value, self.highest, self.stride = value, max(self.highest, value), math.gcd(self.stride, value)

    def total(self, epoch: int | None) -> int:
        if not self.wraps:
            # Until it wraps, `for start in range(0, n, 32)` shows only in its common divisor.
            return self.value // self.stride if self.rose and self.stride else 0
        stride = self.stride or 1
        return 0 if epoch is None else epoch * (self.highest // stride + 1) + self.value // stride


class StepClock:
    def __init__(self) -> None:
        self.step: int | None = None
        self.source = ""
        self._offset = 0
        self._counts: dict[str, int] = {}
        self._counters: dict[tuple[str, str], LoopCounter] = {}
        self._epoch: int | None = None

    def estimates(self, observations: list[Observation]) -> dict[str, int]:
        """Counts from the loop variables among `observations`."""
        moved = []
        for name, value, _, scope, _ in observations:
            role = counting_role(name) if type(value) is int and value >= 0 else ""
            if role == "epoch":
                self._epoch = int(value)
            elif role:
                counter = self._counters.setdefault((scope, name), LoopCounter(int(value)))
                counter.see(int(value))
                moved.append(counter)
        counts = {"counter": max((counter.total(self._epoch) for counter in moved), default=0)}
        return {**counts, "epoch": self._epoch or 0}

    def advance(self, counts: dict[str, int]) -> bool:
        """Whether the step moved. It never goes back: a count that starts again, as for a new fold, is added on."""
        counts = {source: count for source, count in counts.items() if count > 0}
        moving = [
            source
            for source, count in counts.items()
            if count != self._counts.get(source, 0 if source in _SELF_EVIDENT else count)
        ]
        best = min(moving, key=lambda source: (_STANDING[source], -counts[source]), default=None)
        before = self.step
        if best and _STANDING[best] <= _STANDING.get(self.source, len(_STANDING)):
            if best == self.source and counts[best] * 2 < self._counts[best]:
                self._offset = before or 0
            elif _STANDING[best] < _STANDING.get(self.source, 0):
                self._offset = 0
            if before is None or self._offset + counts[best] > before:
                self.step, self.source = self._offset + counts[best], best
        elif before and best == "history" and self.source not in counts and abs(self._counts[best] - before) <= 2:
            # The function has returned, but a list that kept pace with its steps knows how far it got.
            self.step = max(before, counts[best])
        self._counts.update(counts)
        return self.step != before
