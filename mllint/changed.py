"""Narrows a lint to what changed in git."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from mllint.diagnostic import Diagnostic
from mllint.settings import ConfigError
from mllint.source import SourceError
from mllint.workspace import Workspace


class Changes:
    """The files that differ from where the current branch left `base`, with the untracked ones."""

    def __init__(self, folder: str, base: str) -> None:
        root = _git(folder, "rev-parse", "--show-toplevel")
        if root is None:
            raise ConfigError(f"--changed needs a git repository, and {os.path.abspath(folder)} is not in one.")
        commit = _git(root, "merge-base", "--end-of-options", base, "HEAD")
        if commit is None and base != "HEAD":
            raise ConfigError(f"git finds no commit that {base!r} and HEAD share. In CI, fetch the whole history.")
        # Before the first commit, everything is new.
        tracked = ("diff", "--name-only", "-z", "--no-relative", commit, "--") if commit else ("ls-files", "-z")
        listings = (_git(root, *tracked), _git(root, "ls-files", "-z", "--others", "--exclude-standard"))
        if None in listings:
            raise ConfigError(f"git could not list the changed files in {root}; see what `git status` says there.")
        names = (name for listing in listings for name in str(listing).split("\0") if name)
        self._paths = {os.path.realpath(os.path.join(root, name)) for name in names}

    def _has(self, path: str) -> bool:
        return os.path.realpath(path) in self._paths

    def affected(self, files: Iterable[str], workspace: Workspace) -> list[str]:
        """The changed files and those that import one: a changed model's fault shows in the script that trains it."""
        scripts = [Path(path) for path in self._paths if path.endswith(".py")]
        modules = {re.escape(name) for path in scripts for name in (path.stem, path.parent.name)}
        importing = re.compile(os.fsencode(rf"\b(?:from|import) .*\b(?:{'|'.join(modules)})\b"))

        def imports_one(file: str) -> bool:
            try:
                return bool(modules and importing.search(workspace.read(file)))
            except SourceError:
                return False

        return [file for file in files if self._has(file) or imports_one(file)]

    def concern(self, found: Diagnostic) -> bool:
        return any(map(self._has, (found.path, found.entry, *(place.path for place in found.related))))

    def caused(self, problem: SourceError) -> bool:
        return self._has(problem.name.partition(":cell ")[0])


def _git(folder: str, *arguments: str) -> str | None:
    """What git prints, or `None` if it fails. A repository's own settings may not start a program here."""
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", folder, *arguments]
    try:
        result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    except OSError:
        raise ConfigError("--changed needs git, which is not installed or not on the PATH.") from None
    return os.fsdecode(result.stdout).removesuffix("\n") if result.returncode == 0 else None
