"""Findings as a JSON list."""

import json
from collections.abc import Iterable

from mllint.diagnostic import Diagnostic


def render(diagnostics: Iterable[Diagnostic]) -> str:
    return json.dumps([found.to_json() for found in diagnostics], indent=2)
