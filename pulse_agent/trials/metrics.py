"""Choosing the metric that a verdict rests on, and reading it at equal steps."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

from pulse_agent.brain.report import Curve
from pulse_agent.brain.roles import Role
from pulse_agent.brain.series import Source
from pulse_agent.trials.trial import Trial

Points = list[tuple[float, float]]
Eligible = Callable[[Curve], bool]

_ROLES = (Role.SCORE, Role.REWARD, Role.LOSS)
_TAIL_SHARE = 0.15


@dataclass(frozen=True)
class Reading:
    """One arm's curve, up to where both arms got."""

    points: Points

    @property
    def tail(self) -> list[float]:
        return [value for _, value in self.points[-max(1, round(len(self.points) * _TAIL_SHARE)) :]]

    @property
    def value(self) -> float:
        return statistics.fmean(self.tail)

    @property
    def late(self) -> list[float]:
        return [value for _, value in self.points[len(self.points) // 2 :] if math.isfinite(value)]

    @property
    def error(self) -> float:
        """The standard error of `value`, from second differences, so that a trend does not count as noise."""
        late = self.late
        bends = [abs(a - 2 * b + c) for a, b, c in zip(late, late[1:], late[2:], strict=False)]
        # For white noise, the median second difference is 1.65 standard deviations.
        return statistics.median(bends) / 1.65 / math.sqrt(len(self.tail)) if bends else 0.0


@dataclass(frozen=True)
class Pair:
    curve: Curve
    """The later arm's, for its name and role."""
    before: Reading
    after: Reading

    @property
    def gain(self) -> float:
        """Positive if the later arm is better."""
        return (self.after.value - self.before.value) * (-1 if self.curve.role is Role.LOSS else 1)


def pairs(before: Trial, after: Trial, eligible: Eligible) -> Iterator[Pair]:
    """The metrics that both arms have, the most telling first: held out, then scores, then those seen in full."""
    earlier = {(curve.variable, curve.source): curve for curve in before.report.curves.values() if not curve.rank}
    candidates = [curve for curve in after.report.curves.values() if curve.role in _ROLES and not curve.rank]
    for curve in sorted(filter(eligible, candidates), key=_preference):
        if other := earlier.get((curve.variable, curve.source)):
            first, second = _points(other), _points(curve)
            if before.cut_short or after.cut_short:
                first, second = _at_equal_steps(first, second)
            if first and second and (curve.source is not Source.POLLED or curve.unit == other.unit):
                yield Pair(curve, Reading(first), Reading(second))


def _at_equal_steps(first: Points, second: Points) -> tuple[Points, Points]:
    """Both curves up to where the shorter ends, averaged over the same stretches: a longer one has wider buckets."""
    end = min(first[-1][0], second[-1][0])
    grid = min(([step for step, _ in points if step <= end] for points in (first, second)), key=len)
    stretches = [
        (high, [[value for step, value in points if low < step <= high] for points in (first, second)])
        for low, high in pairwise([-math.inf, *grid])
    ]
    means = [(step, *map(statistics.fmean, values)) for step, values in stretches if all(values)]
    return [(step, value) for step, value, _ in means], [(step, value) for step, _, value in means]


def _preference(curve: Curve) -> tuple[bool, int, bool, int]:
    return not curve.held_out, _ROLES.index(curve.role), curve.source is Source.POLLED, -curve.count


def _points(curve: Curve) -> Points:
    """A fix can change how steps are counted, so a curve that was seen in full is aligned by its own entries."""
    values = [bucket.mean if bucket.count else math.nan for bucket in curve.buckets]
    entries = accumulate(bucket.count + bucket.non_finite for bucket in curve.buckets)
    steps = [bucket.last_step for bucket in curve.buckets] if curve.source is Source.POLLED else map(float, entries)
    return list(zip(steps, values, strict=True))
