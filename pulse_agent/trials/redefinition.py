"""Which metrics a change leaves meaning what they meant. A loss whose formula changed proves nothing."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator

from pulse_agent.brain.report import Curve
from pulse_agent.brain.roles import Role, words_of
from pulse_agent.changes.edit import FileEdit
from pulse_agent.trials.metrics import Eligible

_IN_A_LOSS = frozenset(
    words_of("loss losses criterion cost objective entropy nll bce softmax sigmoid logits reduction")
)
_IN_A_SCORE = frozenset(words_of("acc accuracy correct f1 auc precision recall iou dice score metric metrics reward"))
_PLAIN_ERRORS = frozenset({"mae", "mse", "rmse", "err", "error"})
_HELD_OUT = frozenset({"val", "valid", "validation", "test"})
_ONLY_TRAINS = re.compile(r"\.(backward|step|zero_grad|update|unscale_|train|eval)\(.*\)\s*$")


def unchanged_metrics(edits: Iterable[FileEdit], changes_loss: bool = False) -> Eligible:
    """Judges by the words on the changed lines, and errs toward ruling a metric out."""
    words = {word for edit in edits for line in _changed_lines(edit) for word in words_of(line)}
    loss_changed = changes_loss or bool(words & _IN_A_LOSS)

    def eligible(curve: Curve) -> bool:
        name = set(words_of(curve.variable))
        if curve.held_out and words & _HELD_OUT:
            return False
        if curve.role is not Role.LOSS:
            return not words & _IN_A_SCORE
        if name & _PLAIN_ERRORS and not name & _IN_A_LOSS:
            return not words & name & _PLAIN_ERRORS and (curve.held_out or not loss_changed)
        return not loss_changed

    return eligible


def _changed_lines(edit: FileEdit) -> Iterator[str]:
    """A line that only moved or was indented has not changed."""
    before, after = (
        [line.partition("#")[0].strip() for line in (content or b"").decode(errors="replace").splitlines()]
        for content in (edit.before, edit.after)
    )
    for tag, start, stop, new_start, new_stop in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if tag != "equal":
            lines = {*before[start:stop], *after[new_start:new_stop]}
            yield from (
                line for line in lines if before.count(line) != after.count(line) and not _ONLY_TRAINS.search(line)
            )
