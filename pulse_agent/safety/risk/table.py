"""Loads the tables in programs/, which say what each program does. docs/commands.md describes their keys."""

from __future__ import annotations

import functools
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

CHANGING_ROLES = ("create", "folder", "append", "write", "prefix", "edit", "reformat", "delete")
ROLES = ("text", "mention", "entry", "stat", "look", "read", "follow", *CHANGING_ROLES, "chdir", "shell", "program")
"""What an operand or an option's value can be to a program."""


@dataclass(frozen=True)
class Program:
    operands: tuple[str, ...] = ("mention",)
    """A role for each operand; the last repeats. `command` takes all the rest as another command."""
    options: Mapping[str, str] = field(default_factory=dict)
    """The role of each option that takes a value."""
    default: str = ""
    """The operand that is meant when there is no path."""
    flag: tuple[str, ...] = ()
    """Each is "kind: what the program does"."""
    unless: tuple[str, ...] = ()
    """Options that make it a dry run."""
    irreversible: bool = False
    confined: bool = False
    """It reaches outside without needing to write there."""
    person_only: bool = False
    project_code: bool = False
    prints: str = ""
    handler: str = ""
    """The code that judges what no table can say."""
    when: tuple[tuple[tuple[str, ...], Program], ...] = ()
    """What holds instead when one of these options is given; the first match wins."""
    bare: Program | None = None
    """What holds instead when there is no operand."""
    sub: Mapping[str, Program] = field(default_factory=dict)
    """Subcommands; `*` stands for the others."""


@functools.cache
def programs() -> dict[str, Program]:
    found: dict[str, Program] = {}
    for file in resources.files(__package__).joinpath("programs").iterdir():
        if file.name.endswith(".toml"):
            named = _named(tomllib.loads(file.read_text(encoding="utf-8")))
            if repeated := found.keys() & named.keys():
                raise ValueError(f"{file.name} repeats {sorted(repeated)}")
            found |= named
    return found


def _named(entries: Mapping[str, Any]) -> dict[str, Program]:
    return {name: program for names, entry in entries.items() for program in [_build(entry)] for name in names.split()}


def _build(entry: Mapping[str, Any]) -> Program:
    own = {key: value for key, value in entry.items() if key not in (*ROLES, "when", "bare", "sub")}
    inherited = {key: value for key, value in entry.items() if key not in ("when", "bare")}
    for key in ("operands", "unless"):
        if key in own:
            own[key] = tuple(own[key].split())
    if "flag" in own:
        own["flag"] = tuple(filter(None, own["flag"].split("; ")))
    return Program(
        **own,
        options={option: role for role in ROLES for option in entry.get(role, "").split()},
        when=tuple((tuple(key.split()), _build(inherited | each)) for key, each in entry.get("when", {}).items()),
        bare=_build(inherited | {"sub": {}} | entry["bare"]) if "bare" in entry else None,
        sub=_named(entry.get("sub", {})),
    )
