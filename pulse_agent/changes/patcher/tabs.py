"""Formats in which tabs and spaces are not a matter of style, so that new lines need mending even in an exact edit."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pulse_agent.changes.patcher.likeness import indent_of

_YAML = re.compile(r".*\.ya?ml", re.IGNORECASE)
_MAKEFILE = re.compile(r"(.*[/\\])?(gnu)?makefile|.*\.mk", re.IGNORECASE)
_RULE_OR_RECIPE = re.compile(r"\t|[^\s#=][^#=]*:(?!:*=)[^=]*$")
_NO_RECIPE = re.compile(r"\s*(#|$|(ifn?eq|ifn?def|else|endif|endef|export|-?include)\b|[\w.]+\s+[:?+]?=)")


def with_required_indents(name: str, above: str, new: Sequence[str], found: Sequence[str], unit: str) -> list[str]:
    """`new` replaces `found`, below the line `above`. YAML forbids tabs; a Makefile's recipe needs one."""
    lines = []
    for line in new:
        mended, indent = line, indent_of(line)
        if _YAML.fullmatch(name) and indent.startswith("\t"):
            mended = indent.replace("\t", unit) + line.lstrip()
        elif _MAKEFILE.fullmatch(name) and indent.startswith(" ") and _is_recipe(line, above):
            mended = "\t" + line.lstrip()
        above = line if line in found else mended
        lines.append(above)
    return lines


def _is_recipe(line: str, above: str) -> bool:
    return bool(_RULE_OR_RECIPE.match(above)) and not above.endswith("\\") and not _NO_RECIPE.match(line)
