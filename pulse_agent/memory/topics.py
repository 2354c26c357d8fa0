"""The subjects of ML work that a text touches on, from the table in topics.txt."""

from __future__ import annotations

import functools
from pathlib import Path

from pulse_agent.memory import words

LONGEST_CUE = 3


def topics(text: str) -> list[str]:
    cues, found = _cues(), list[str]()
    for spelling in dict.fromkeys((text, words.without_camel_case(text))):
        roots = [words.root(word) for word in words.split(spelling)]
        for start in range(len(roots)):
            for length in range(1, LONGEST_CUE + 1):
                found += cues.get(tuple(roots[start : start + length]), ())
    return list(dict.fromkeys(found))


def topic_terms(text: str) -> list[str]:
    """Each topic as one made-up word, so that the word index finds topics too."""
    return [f"topic0{topic.replace(' ', '')}0" for topic in topics(text)]


def explained(text: str) -> str:
    """The text as it is embedded: with its topics, and the other names of what it mentions."""
    unnamed = ", ".join(topic for topic in topics(text) if topic not in text.lower())
    return words.spelled_out(text) + (f" ({unnamed})" if unnamed else "")


@functools.cache
def _cues() -> dict[tuple[str, ...], list[str]]:
    cues: dict[tuple[str, ...], list[str]] = {}
    for line in Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            topic, _, listed = line.partition(": ")
            for cue in listed.split(", "):
                cues.setdefault(tuple(map(words.root, cue.split())), []).append(topic)
    return cues
