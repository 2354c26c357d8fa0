"""Options that go on a command together."""

from __future__ import annotations

from collections.abc import Callable

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


def option_set(*options: Decorator) -> Decorator:
    """One decorator for all of them, which `--help` lists in this order."""

    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add
