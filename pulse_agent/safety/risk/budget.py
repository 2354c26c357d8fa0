"""Limits that keep the classifier quick on any input. A command that exceeds one is flagged."""

import time

MOST_SECONDS = 5.0
LONGEST_TEXT = 500_000


class TooInvolved(Exception):
    """Following the command further would take too long."""


class Budget:
    """CPU time, so that a busy machine gives the same answers."""

    def __init__(self) -> None:
        self._deadline = time.thread_time() + MOST_SECONDS

    def spend(self) -> None:
        if time.thread_time() > self._deadline:
            raise TooInvolved


def bounded(text: str) -> str:
    """`text`, unless it has grown beyond reason, as it does when a command doubles it again and again."""
    if len(text) > LONGEST_TEXT:
        raise TooInvolved
    return text
