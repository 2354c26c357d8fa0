"""The run's step, from the best count in sight."""

from __future__ import annotations

import math

from pulse_agent.probe.names import counting_role
from pulse_agent.probe.variables import Observation

# Lower is better. The last three are estimates of equal standing, of which the largest is the finest.
_STANDING = {"log": 0, "exact": 1, "trainer": 2, "optimizer": 3, "weights": 3, "counter": 4, "history": 4, "epoch": 4}
_SELF_EVIDENT = ("log", "exact", "trainer", "optimizer", "history")
_MAY_STRIDE = ("i", "j", "k", "b", "idx", "start", "batch_start")


class LoopCounter:
    """An integer variable that counts either all steps, or those of one round of an outer loop."""

    def __init__(self, name: str, value: int) -> None:
        self.value = self.highest = value
        self.wraps = 0
        self._rose = False
        # `for start in range(0, n, 32)` shows its stride only as the common divisor of its values.
        self._divisor = value if name in _MAY_STRIDE else 1

    def see(self, value: int) -> None:
        self._rose |= value > self.value
        self.wraps += value < self.value
        self.value, self.highest, self._divisor = value, max(self.highest, value), math.gcd(self._divisor, value)

    def total(self, rounds: int | None = None) -> int:
        """`rounds` is the outer loop's count, if that is known. Otherwise only the rounds that were seen count."""
        stride = self._divisor or 1
        done = max(self.wraps, rounds or 0) if self.wraps else 0
        return done * (self.highest // stride + 1) + self.value // stride if self._rose else 0


class StepClock:
    def __init__(self) -> None:
        self.step: int | None = None
        self.source = ""
        self._offset = 0
        self._counts: dict[str, int] = {}
        self._counters: dict[tuple[str, str], LoopCounter] = {}
        self._epochs = 0

    def estimates(self, observations: list[Observation]) -> dict[str, int]:
        """Counts from the loop variables among `observations`."""
        moved = []
        for name, value, _, scope, _ in observations:
            role = counting_role(name) if type(value) is int and value >= 0 else ""
            if role:
                counter = self._counters.setdefault((scope, name), LoopCounter(name, int(value)))
                counter.see(int(value))
                if role == "epoch":
                    self._epochs = max(self._epochs, counter.total())
                else:
                    moved.append(counter)
        return {"counter": max((counter.total(self._epochs) for counter in moved), default=0), "epoch": self._epochs}

    def advance(self, counts: dict[str, int]) -> bool:
        """Whether the step moved. It never goes back: a count that starts again, as for a new fold, is added on."""
        moving = [
            source
            for source, count in counts.items()
            if count > 0 and count != self._counts.get(source, 0 if source in _SELF_EVIDENT else count)
        ]
        best = min(moving, key=lambda source: (_STANDING[source], -counts[source]), default=None)
        before = self.step
        if best and _STANDING[best] <= _STANDING.get(self.source, len(_STANDING)):
            if best == self.source and best != "counter" and counts[best] * 2 < self._counts[best]:
                self._offset = before or 0
            elif _STANDING[best] < _STANDING.get(self.source, 0):
                self._offset = 0
            if before is None or self._offset + counts[best] > before:
                self.step, self.source = self._offset + counts[best], best
        elif (
            before and best == "history" and self.source not in counts and abs(self._counts.get(best, 0) - before) <= 2
        ):
            # The function has returned, but a list that kept pace with its steps knows how far it got.
            self.step = max(before, counts[best])
        self._counts.update(
            {source: count for source, count in counts.items() if count > 0 or source not in self._counts}
        )
        return self.step != before
