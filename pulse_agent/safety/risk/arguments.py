"""Sorting a program's arguments into options and operands, the way getopt does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pulse_agent.safety.risk.table import Program


@dataclass
class Arguments:
    options: list[tuple[str, str | None]] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.options)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names and value is not None]


def sort_arguments(words: Sequence[str], program: Program, *, in_order: bool = False) -> Arguments:
    """With `in_order`, the first operand ends the options, as it does for a program that runs another."""
    found = Arguments()
    rest = iter(words)
    for word in rest:
        if word == "--":
            found.operands += rest
        elif word.startswith("-") and word != "-":
            found.options += _options(word, rest, program)
        else:
            found.operands += [word, *rest] if in_order else [word]
    return found


def _options(word: str, rest: Iterator[str], program: Program) -> Iterator[tuple[str, str | None]]:
    name, equals, value = word.partition("=")
    switches = [*program.unless, *(option for options, _ in program.when for option in options)]
    if word.startswith("--") or name in program.options or name in switches:
        name = name if name in switches else _spelled_out(name, program)
        yield name, value if equals else next(rest, None) if name in program.options else None
        return
    for index, letter in enumerate(word[1:], 2):
        if f"-{letter}" in program.options:
            yield f"-{letter}", word[index:] or next(rest, None)
            return
        if not letter.isalnum():
            yield "-", word[index - 1 :]
            return
        yield f"-{letter}", None


def _spelled_out(name: str, program: Program) -> str:
    """GNU programs and git take `--in-pl` for `--in-place`. That is assumed only where it adds to the risk."""
    if name in program.options or len(name) < 4:
        return name
    risky = [option for option, role in program.options.items() if role in ("write", "delete", "shell", "program")]
    risky += [option for options, then in program.when if _is_riskier(then, program) for option in options]
    return next((option for option in risky if option.startswith(name)), name)


def _is_riskier(then: Program, usual: Program) -> bool:
    changes = {"write", "edit", "reformat", "delete"}
    return bool(set(then.flag) - set(usual.flag) or changes.intersection(then.operands) - set(usual.operands))
