"""What a sentence is about, and what it says of that, as far as words alone can tell."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pulse_agent.memory.words import root, terms

_FIGURE = re.compile(r"\w*\d[\w.-]*\w|\w*\d")
_AGAINST = re.compile(
    r"\b(?:not?|never|without|off|cannot|avoid\w*|disabl\w+|hurts?|harm\w*|worse\w*|fail\w*|br(?:eaks?|oken?)|bad"
    r"|unstable|slower)\b|n['\u2019]t"
)
_FOR = re.compile(r"\b(?:us(?:e[ds]?|ing)|enabl\w+|help\w*|improv\w+|better|work\w*|good|fine|stable|faster)\b")


@dataclass(frozen=True)
class Claim:
    subject: frozenset[str]
    figures: frozenset[str]
    against: bool

    @classmethod
    def of(cls, text: str) -> Claim:
        text = text.lower()
        neutral = _FOR.sub(" ", _AGAINST.sub(" ", _FIGURE.sub(" ", re.sub(r"\w+n['\u2019]t", "not", text))))
        subject = frozenset(map(root, terms(neutral)))
        return cls(subject, frozenset(_FIGURE.findall(text)), len(_AGAINST.findall(text)) % 2 == 1)

    def repeats(self, other: Claim) -> bool:
        """Nearly the same words, with the same figures and on the same side."""
        alike = len(self.subject & other.subject) >= 0.8 * len(self.subject | other.subject)
        return alike and (self.figures, self.against) == (other.figures, other.against)

    def extends(self, other: Claim) -> bool:
        return self.subject >= other.subject and self.figures >= other.figures and self.against == other.against
