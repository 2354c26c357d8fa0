"""What a rule's fix does to the numbers that a script reports."""

from __future__ import annotations

from enum import Enum, auto

import mllint


class Effect(Enum):
    TRAINING = auto()
    """Every metric still means what it meant."""
    LOSS = auto()
    """The loss has another formula, so only other metrics can be compared."""
    EVALUATION = auto()
    """It changes how the model is measured, not what it learns. Both arms of a trial get it."""
    LEAK = auto()
    """The score was too good, and a lower one is right. Both arms get it."""


_RULES = {
    Effect.TRAINING: """
        missing-zero-grad missing-step missing-backward zero-grad-before-step zero-grad-defeats-accumulation
        clip-without-unscale clip-out-of-order scaler-not-updated graph-accumulation uncalled-method result-discarded
        stuck-in-eval unregistered-modules best-state-alias manual-optimization-misuse lr-extreme
        optimizer-wrong-params recreated-in-loop scheduler-never-stepped scheduler-wrong-cadence monitor-direction
        unscaled-input shuffle-misaligned missing-set-epoch prng-key-reuse update-discarded
    """,
    Effect.EVALUATION: "missing-eval eval-with-grad functional-dropout-mode metric-task-mismatch",
    Effect.LEAK: "preprocess-before-split resample-before-split refit-on-test evaluate-on-train",
}
EFFECTS = {rule: effect for effect, rules in _RULES.items() for rule in rules.split()}


def effect_of(step: mllint.FixStep) -> Effect:
    """A rule that is not listed is taken to change the loss, which is the cautious reading."""
    return EFFECTS.get(step.diagnostic.rule, Effect.LOSS)


def only_measures(step: mllint.FixStep) -> bool:
    return effect_of(step) in (Effect.EVALUATION, Effect.LEAK)
