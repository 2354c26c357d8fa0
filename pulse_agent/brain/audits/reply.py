"""Reading the model's reply. What is not in the asked form is kept as text."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import re
from dataclasses import dataclass
from typing import Any, get_args

from pulse_agent.brain.audits.records import Assessment

LONGEST_TEXT = 2000
MOST_CONCERNS = 6
_THINKING = re.compile(r"\A\s*<(think|thinking)>.*?</\1>", re.DOTALL)
_ASSESSMENTS: dict[str, Assessment] = {word: word for word in get_args(Assessment)}


@dataclass(frozen=True)
class Opinion:
    text: str
    assessment: Assessment | None = None
    concerns: tuple[str, ...] = ()
    next_seconds: float | None = None
    next_reason: str = ""


def read_opinion(reply: str) -> Opinion:
    text = _THINKING.sub("", reply).strip()
    found = _object_in(text)
    concerns = found.get("concerns") or []
    listed = [_words(concern) for concern in (concerns if isinstance(concerns, list) else [concerns])]
    return Opinion(
        _words(found.get("summary")) or text[:LONGEST_TEXT],
        _ASSESSMENTS.get(_words(found.get("assessment")).lower()),
        tuple(filter(None, listed))[:MOST_CONCERNS],
        _seconds(found.get("next_look_minutes")),
        _words(found.get("next_look_reason")),
    )


def _object_in(text: str) -> dict[str, Any]:
    """Models wrap it in a code fence, or say a few words first."""
    for brace in itertools.islice(re.finditer(r'\{\s*"', text), 20):
        with contextlib.suppress(ValueError, RecursionError):
            found: dict[str, Any] = json.JSONDecoder(strict=False).raw_decode(text, brace.start())[0]
            if not found.keys().isdisjoint(("summary", "assessment", "next_look_minutes")):
                return found
    return {}


def _words(value: object) -> str:
    text = ": ".join(map(str, value.values())) if isinstance(value, dict) else str(value or "")
    return " ".join(text.split())[:LONGEST_TEXT]


def _seconds(minutes: Any) -> float | None:
    try:
        seconds = 60 * float(minutes)
    except (TypeError, ValueError, OverflowError):
        return None
    return None if math.isnan(seconds) else seconds
