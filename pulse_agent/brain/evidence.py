"""What a check may consult besides the series in front of it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from pulse_agent.brain.roles import Role, meaning_of, words_of
from pulse_agent.brain.script import ScriptFacts
from pulse_agent.brain.series import Series, Source

LEARNING = 0.03
"""The share of its starting value that a loss must lose to count as learning."""
_USUAL_CLASSES = (*range(2, 21), 26, 100, 200, 1000)


@dataclass
class Vitals:
    """Signs of life of one process. Times are the run's own."""

    now: float = 0.0
    first_progress: float | None = None
    last_progress: float = 0.0
    advances: int = 0
    last_activity: float = 0.0
    """When any variable changed or any line was printed, as happens during validation."""
    longest_pause: float = 0.0
    cpu: float | None = None
    cpu_at_activity: float | None = None
    place: str = ""
    """The file and line where the training thread is."""
    idle: bool = False
    """A notebook that is waiting for its next cell."""
    ended: bool = False
    failure: str = ""
    failure_place: str = ""
    weight_writes: int | None = None
    weights_still_for: int = 0
    """Readings of a new loss, which mean that the weights are still if `weights_moved` is not set."""
    weights_moved: bool = False

    def note_weights(self, writes: int, trained: bool) -> None:
        if self.weight_writes is not None and self.weights_still_for and writes != self.weight_writes:
            self.weights_moved = True
        self.weights_still_for += trained
        self.weight_writes = writes

    def note_activity(self, time: float) -> None:
        if self.first_progress is not None and not self.idle:
            self.longest_pause = max(self.longest_pause, time - self.last_activity)
        self.last_activity, self.cpu_at_activity = max(time, self.last_activity), self.cpu

    def note_progress(self, time: float) -> None:
        self.note_activity(time)
        self.first_progress = time if self.first_progress is None else self.first_progress
        self.last_progress = time
        self.advances += 1


@dataclass
class Evidence:
    script: ScriptFacts = field(default_factory=ScriptFacts)
    stall_seconds: float = 20.0
    series: dict[tuple[int, Source, str], Series] = field(default_factory=dict)
    vitals: dict[int, Vitals] = field(default_factory=dict)

    def beside(self, series: Series, role: Role, held_out: bool | None = None) -> list[Series]:
        """The series of the same rank that have this role and some finite values."""
        return [
            other
            for other in self.series.values()
            if other.rank == series.rank
            and other.named_role is role
            and other.role is role
            and other.stretch.count
            and held_out in (None, other.held_out)
        ]

    def need_not_fall(self, series: Series) -> bool:
        """Whether this is a loss of a GAN or of reinforcement learning, or one term of a total that is falling."""
        if self.script.contest or self.beside(series, Role.CONTEST) or self.beside(series, Role.REWARD):
            return True
        if series.stretch.was_negative and "objective" in words_of(series.name):
            return True  # It may be maximised.
        others = (loss for loss in self.beside(series, Role.LOSS, held_out=False) if loss.name != series.name)
        return series.role is Role.LOSS and meaning_of(series.name).may_be_term and any(map(_has_fallen, others))

    def has_learned(self, series: Series) -> bool:
        """Whether anything in the run has improved. A sampled curve may have missed a descent that another saw."""
        losses = [series, *self.beside(series, Role.LOSS)]
        if any(_has_fallen(loss) for loss in losses if loss.role is Role.LOSS):
            return True
        return any(_is_good(score) for score in self.beside(series, Role.SCORE))

    def training_level(self, series: Series) -> float | None:
        """Where the best recorded training loss is now."""
        losses = self.beside(series, Role.LOSS, held_out=False)
        return max(losses, key=lambda loss: loss.stretch.count).shape.level if losses else None

    def classes_guessed_at(self, loss: float, tolerance: float) -> int | None:
        """The number of classes for which guessing gives this cross-entropy."""
        if self.script.regression:
            return None
        candidates = (*self.script.classes, *_USUAL_CLASSES)
        nearest = min(candidates, key=lambda classes: abs(math.log(classes) - loss) / (1 + 3 * self._named(classes)))
        return nearest if abs(math.log(nearest) - loss) <= tolerance else None

    def _named(self, classes: int) -> bool:
        return classes in self.script.classes or (not self.script.classes and classes in (2, 10, 100, 1000))

    def is_warming_up(self, series: Series) -> bool:
        rates = (rate.stretch.recent[-4:] for rate in self.beside(series, Role.RATE))
        return any(values[-1] > values[0] for values in rates)


def has_lasted(series: Series) -> bool:
    """Whether a run is past the slow start and the early swings that healthy runs have too."""
    seconds = series.seconds
    return series.stretch.count >= 1000 if seconds is None else series.stretch.count >= 30 and seconds >= 30


def as_fraction(score: Series, value: float) -> float:
    return value / 100 if max(score.shape.levels) > 1 else value


def _has_fallen(loss: Series) -> bool:
    return loss.stretch.count >= 2 and loss.shape.fall > LEARNING * abs(loss.shape.start)


def _is_good(score: Series) -> bool:
    rose = score.stretch.count >= 4 and as_fraction(score, score.shape.rise) > 0.1
    return rose or 0.8 < as_fraction(score, score.shape.level) <= 1
