"""Bytes in, syntax tree out: the one parse function behind lint, patching and verification."""

from mllint.source.reading import Source, SourceError, parse

__all__ = ["Source", "SourceError", "parse"]
