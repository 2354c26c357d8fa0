"""Whether a change helped. Where the noise could explain the difference, the answer is `inconclusive`."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pulse_agent.brain.roles import Role
from pulse_agent.trials.metrics import Eligible, Pair, pairs
from pulse_agent.trials.trial import Trial

SEEDS = 3
SCORE_FLOOR = 0.015
RELATIVE_FLOOR = 0.05
"""Differences under these floors are not worth a verdict, however steady they are."""
OBVIOUS = 10
"""A difference of this many floors, and well clear of the curves' jitter, needs no second seed."""

Arm = Callable[[int], Trial]
"""Trains one version of the code with a seed."""


class Verdict(StrEnum):
    BETTER = "better"
    SAME = "same"
    WORSE = "worse"
    CRASHED = "crashed"
    INCONCLUSIVE = "inconclusive"

    @property
    def is_harmful(self) -> bool:
        return self in (Verdict.WORSE, Verdict.CRASHED)


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    reason: str
    seeds: tuple[Pair, ...] = ()

    @property
    def metric(self) -> str | None:
        return self.seeds[0].curve.variable if self.seeds else None

    @property
    def before(self) -> float | None:
        return _finite_mean([pair.before.value for pair in self.seeds])

    @property
    def after(self) -> float | None:
        return _finite_mean([pair.after.value for pair in self.seeds])

    @property
    def movement(self) -> str | None:
        if self.before is None or self.after is None:
            return None
        if self.before == self.after:
            return f"{self.metric} is {self.after:.4g}"
        return f"{self.metric} went from {self.before:.4g} to {self.after:.4g}"

    @property
    def summary(self) -> str:
        return f"{self.movement} ({self.reason})" if self.movement else self.reason

    def to_json(self) -> dict[str, object]:
        keys = ("verdict", "metric", "before", "after", "reason")
        return {**{key: getattr(self, key) for key in keys}, "seeds": len(self.seeds)}


def compare(before: Arm, after: Arm, changed: Sequence[Path], eligible: Eligible) -> Comparison:
    """`eligible` rules out the metrics that the change redefined."""
    first, second = before(0), after(0)
    if settled := without_a_metric(first, second, changed):
        return settled
    pair = next(pairs(first, second, eligible), None)
    broke, mended = (_has_nan(one) and not _has_nan(other) for one, other in ((second, first), (first, second)))
    if broke or mended:
        verdict, when = (Verdict.WORSE, "with") if broke else (Verdict.BETTER, "without")
        return Comparison(verdict, f"training gives NaN or infinity only {when} the change", (pair,) if pair else ())
    if pair is None or not math.isfinite(pair.gain):
        reason = "both runs need a finite metric that the change did not redefine; print one, as in `val_acc: 0.91`"
        return Comparison(Verdict.INCONCLUSIVE, reason)
    return _weigh(_with_more_seeds(pair, before, after))


def without_a_metric(before: Trial, after: Trial, changed: Sequence[Path]) -> Comparison | None:
    """The verdict, if how the runs ended already settles it."""
    if blocked := if_blocked(before) or if_blocked(after):
        return blocked
    if before.crashed and after.crashed:
        return Comparison(Verdict.INCONCLUSIVE, f"it crashes with and without the change: {after.failure}")
    if after.crashed:
        return Comparison(Verdict.CRASHED, after.failure)
    code = [path for path in changed if path.suffix == ".py"]
    if unused := [path for path in code if path in after.bypassed] or [*code] * after.loaded.isdisjoint(code):
        return Comparison(Verdict.INCONCLUSIVE, f"the trial did not load the changed {unused[0].name}")
    if before.crashed:
        return Comparison(Verdict.BETTER, f"it no longer crashes with {before.failure}")
    return None


def if_blocked(trial: Trial) -> Comparison | None:
    reason = f"the trial was blocked from writing to {trial.blocked}; give the script a relative path with --command"
    return Comparison(Verdict.INCONCLUSIVE, reason) if trial.blocked else None


def _with_more_seeds(first: Pair, before: Arm, after: Arm) -> list[Pair]:
    seeds = [first]
    if abs(first.gain) > max(OBVIOUS * _floor(first), 3 * _jitter(first)):
        return seeds
    for seed in range(1, SEEDS):
        if all(_repeats(arm(0), arm(seed), first) for arm in (before, after)):
            break  # The script sets its own seed.
        again = pairs(before(seed), after(seed), lambda curve: curve.name == first.curve.name)
        seeds += [pair for pair in again if math.isfinite(pair.gain)]
    return seeds


def _repeats(one: Trial, other: Trial, like: Pair) -> bool:
    same = pairs(one, other, lambda curve: curve.name == like.curve.name)
    return any(pair.before.points[-1][1] == pair.after.points[-1][1] and not pair.gain for pair in same)


def _weigh(seeds: list[Pair]) -> Comparison:
    gains, floor = [pair.gain for pair in seeds], _floor(seeds[0])
    # Three seeds say little about their own spread, so it counts three times over.
    spread = 3 * statistics.stdev(gains) if len(gains) > 1 else 0.0
    jitter = 0.0 if all(map(_lie_apart, seeds)) else statistics.fmean(map(_jitter, seeds))
    noise = max(spread, jitter) / math.sqrt(len(seeds))
    gain = statistics.fmean(gains)
    basis = f"{len(seeds)} seeds" if len(seeds) > 1 else "one seed"
    if abs(gain) > max(floor, noise):
        verdict = Verdict.BETTER if gain > 0 else Verdict.WORSE
        reason = f"a difference of {abs(gain):.3g}, against noise of {max(floor, noise):.2g}, on {basis}"
    elif abs(gain) <= floor and noise <= 2 * floor:
        verdict, reason = Verdict.SAME, f"a difference of {abs(gain):.2g} on {basis} is too small to matter"
    else:
        verdict = Verdict.INCONCLUSIVE
        reason = f"noise of {noise:.2g} on {basis} could explain the difference of {abs(gain):.2g}"
    return Comparison(verdict, reason, tuple(seeds))


def _floor(pair: Pair) -> float:
    level = max(abs(pair.before.value), abs(pair.after.value))
    if pair.curve.role is Role.SCORE:
        return SCORE_FLOOR * (100 if level > 1 else 1)
    # Two losses that have both all but vanished differ by a large ratio and by nothing that matters.
    start = min(abs(pair.before.points[0][1]), abs(pair.after.points[0][1]))
    return RELATIVE_FLOOR * max(level, start / 10 if math.isfinite(start) else 0)


def _jitter(pair: Pair) -> float:
    return 2 * math.hypot(pair.before.error, pair.after.error)


def _lie_apart(pair: Pair) -> bool:
    """A bug often makes a curve erratic, but swings that never come near the other curve do not explain the gap.

    With three points of white noise on each side this holds by chance 3% of the time, and with four 0.3%.
    """
    low, high = sorted((pair.before.late, pair.after.late))
    if min(len(low), len(high)) < 3:
        return False
    return min(high) - max(low) > max(_floor(pair), min(max(low) - min(low), max(high) - min(high)))


def _has_nan(trial: Trial) -> bool:
    return any(finding.check == "non-finite" for finding in trial.findings)


def _finite_mean(values: list[float]) -> float | None:
    return statistics.fmean(values) if values and all(map(math.isfinite, values)) else None
