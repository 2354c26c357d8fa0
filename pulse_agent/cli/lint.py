"""`pulse lint`, which is mllint's own command."""

from mllint.cli import command

__all__ = ["command"]
