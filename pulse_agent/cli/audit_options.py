"""The options of the commands that may audit a run. Each is a setting of the same name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

# There is no short form, because `pulse run -m` names a module.
_model_option = click.option("--model", metavar="NAME", help="A litellm model name. By default, the configured one.")
_audits_option = click.option("--audits/--no-audits", default=None, help="Let the model, if any, audit the run.")


def audit_options(command: F) -> F:
    return _audits_option(_model_option(command))
