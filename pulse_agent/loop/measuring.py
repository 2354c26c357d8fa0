"""Reading a metric from trials, and telling a gain from noise."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from pulse_agent.brain.checks.base import Severity
from pulse_agent.brain.checks.catalogue import CHECKS
from pulse_agent.brain.report import Curve
from pulse_agent.brain.roles import words_of
from pulse_agent.brain.series import Source
from pulse_agent.changes.wording import listed
from pulse_agent.errors import BadInput
from pulse_agent.loop.state import Baseline, MetricGoal
from pulse_agent.trials.trial import Trial

DOOMING = ("non-finite", "divergence")
MUTED = tuple(check for check in CHECKS if check not in (*DOOMING, "crash"))
"""No other finding ends a trial early: a baseline that learns nothing still gets its whole budget."""
SPREADS = 2.5
LEAST_GAIN = 0.001
"""As a share of the value. Trials of a script that sets its own seed show no noise at all."""

Train = Callable[[str, int], Trial]
"""Runs the code that is being judged, with a label and a seed."""


@dataclass(frozen=True)
class Measurement:
    value: float | None
    problem: str = ""
    output: str = ""
    diverged: bool = False


@dataclass(frozen=True)
class Comparison:
    wins: bool
    values: list[float]
    reason: str
    error: str = ""


def measure_baseline(goal: MetricGoal, train: Train, repeats: int) -> Baseline:
    """Code that diverges has a baseline without values, which any finite result beats."""
    values: list[float] = []
    for seed in range(repeats):
        found = read_metric(train("the baseline", seed), goal.name)
        if found.value is not None:
            values.append(found.value)
        elif not found.diverged:
            raise BadInput(f"The unchanged code gives no baseline: {found.problem}.\nMend `{goal.command}` first.")
        if seed >= 2 and len(set(values)) <= 1:
            break
    spread = statistics.stdev(values) if len(values) > 1 else 0.0
    return Baseline(values=values, noise=SPREADS * spread)


def compare(goal: MetricGoal, train: Train, best: float | None, noise: float, first_seed: int) -> Comparison:
    """A win has to clear the noise twice, on seeds that were not used before."""
    floor = max(noise, LEAST_GAIN * abs(best or 0))
    values: list[float] = []
    for seed, label in enumerate(("the change", "it again, to confirm"), first_seed):
        found = read_metric(train(label, seed), goal.name)
        if found.value is None:
            return Comparison(False, values, found.problem, f"{found.problem}\n{found.output}".strip())
        values.append(found.value)
        if best is not None and (gain := goal.gain(found.value, best)) <= floor:
            how = "worse" if gain < -floor else f"within the noise of {floor:.2g}"
            start = f"a rerun did not confirm {values[0]:.4g}: " * (len(values) > 1)
            return Comparison(False, values, f"{start}{goal.name} {found.value:.4g} against {best:.4g} is {how}")
    before = "no finite value" if best is None else f"{best:.4g}"
    return Comparison(
        True, values, f"{goal.name} went from {before} to {statistics.fmean(values):.4g}, confirmed by a rerun"
    )


def read_metric(trial: Trial, name: str) -> Measurement:
    """The last value that the trial reported."""
    doomed = (each for each in trial.findings if each.check in DOOMING and each.severity is Severity.CRITICAL)
    if finding := next(doomed, None):
        return Measurement(
            None, f"the trial {'was ended early' if trial.cut_short else 'diverged'}: {finding.message}", diverged=True
        )
    if trial.crashed:
        why = f"the sandbox blocked a write to {trial.blocked}" if trial.blocked else trial.failure
        return Measurement(None, f"the trial crashed: {why}", trial.output[-3000:])
    curves = [curve for curve in trial.report.curves.values() if words_of(curve.variable) == words_of(name)]
    if not curves:
        seen = listed(list(dict.fromkeys(curve.variable for curve in trial.report.curves.values())), 12)
        when = " before its budget ran out" * trial.cut_short
        return Measurement(
            None,
            f"the trial reported no {name}{when} (it has: {seen or 'nothing'}); print one, as `{name}: 0.91`",
        )
    value = min(curves, key=_preference).last
    return Measurement(value) if math.isfinite(value) else Measurement(None, f"{name} is {value}", diverged=True)


def _preference(curve: Curve) -> tuple[int, bool, bool]:
    """Polling can miss the last value."""
    return curve.rank, curve.source is Source.POLLED, curve.name != curve.variable
