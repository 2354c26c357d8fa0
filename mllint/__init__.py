"""Finds the bugs in ML training code that raise no exception. Source in; findings and fixed source out.

The names in `__all__` are the public API, and docs/lint.md shows their use.
"""

from mllint.diagnostic import Diagnostic, Location, Severity
from mllint.edits import Fix, FixRefused, Safety
from mllint.engine import Report
from mllint.linting import lint
from mllint.repairing import FixResult, FixStep, fix, fix_all
from mllint.settings import ConfigError
from mllint.source import SourceError

__all__ = [
    "ConfigError",
    "Diagnostic",
    "Fix",
    "FixRefused",
    "FixResult",
    "FixStep",
    "Location",
    "Report",
    "Safety",
    "Severity",
    "SourceError",
    "fix",
    "fix_all",
    "lint",
]
