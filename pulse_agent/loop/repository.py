"""The user's git repository. A loop reads it, and adds to it nothing but a branch and worktrees."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pulse_agent.changes.repositories import enclosing_repository
from pulse_agent.errors import BadInput, PulseError

_LARGEST_READ = 2_000_000
_REGULAR = ("100644", "100755")
# A hook would run the agent's code outside the sandbox.
_SWITCHES = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", "-c", "gc.auto=0")


@dataclass(frozen=True)
class Changed:
    """One file in two commits. Content is None where it is absent, and empty for a link or a large file."""

    name: str
    before: bytes | None
    after: bytes | None


@dataclass(frozen=True)
class Repository:
    top: Path

    @classmethod
    def around(cls, root: Path) -> Repository:
        """Raises `BadInput`, which says what is missing, unless there is a commit to start from."""
        advice = f"In {root}, list data and environments in .gitignore, then run:\n  "
        commit = 'git add -A && git commit -m "Start"'
        top = enclosing_repository(root)
        if top is None:
            raise BadInput(
                f"A loop works on a git branch, and this is no git repository.\n{advice}git init && {commit}"
            )
        repository = cls(Path(top))
        repository.git("rev-parse", "--git-dir")
        if not repository.resolve("HEAD:" + root.relative_to(top).as_posix() * (root != repository.top)):
            raise BadInput(f"A loop starts from a git commit, and this project is in none yet.\n{advice}{commit}")
        return repository

    def git(
        self, *words: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None, may_fail: bool = False
    ) -> str:
        code, output, problem = (
            _library()
            .Git(cwd or self.top)
            .execute(
                ["git", *_SWITCHES, "--no-optional-locks", *map(str, words)],
                env=env,
                with_extended_output=True,
                with_exceptions=False,
                stdout_as_string=False,
            )
        )
        if code and not may_fail:
            raise PulseError(f"git failed in {cwd or self.top}: {problem.strip()}")
        return os.fsdecode(output)

    def names(self, command: str, *words: str, cwd: Path | None = None) -> list[str]:
        return [name for name in self.git(command, "-z", *words, cwd=cwd).split("\0") if name]

    def resolve(self, revision: str) -> str:
        """Empty if there is no such thing."""
        return self.git("rev-parse", "--verify", "--quiet", revision, may_fail=True)

    def files(self, commit: str) -> list[str]:
        return self.names("ls-tree", "-r", "--name-only", commit)

    def text(self, commit: str, name: str) -> str:
        return self.git("cat-file", "blob", f"{commit}:{name}", may_fail=True)

    def uncommitted(self) -> list[str]:
        return [entry[3:].rstrip("/") for entry in self.names("status", "--porcelain", "--no-renames", "-unormal")]

    def changes(self, before: str, after: str) -> list[Changed]:
        reader = _library().Git(self.top)

        def content(mode: str, blob: str) -> bytes | None:
            if not int(mode):
                return None
            readable = mode in _REGULAR and reader.get_object_header(blob)[2] <= _LARGEST_READ
            return bytes(reader.get_object_data(blob)[3]) if readable else b""

        fields = self.names("diff-tree", "-r", "--no-renames", before, after)
        try:
            entries = ((entry.lstrip(":").split(), name) for entry, name in zip(fields[::2], fields[1::2], strict=True))
            return [Changed(name, content(each[0], each[2]), content(each[1], each[3])) for each, name in entries]
        finally:
            reader.clear_cache()

    def diff(self, before: str, after: str) -> bytes:
        return os.fsencode(self.git("diff-tree", "-p", "--binary", before, after)) + b"\n"

    def commit(self, tree: str, parent: str, message: str) -> str:
        """A commit that no branch points to yet."""
        stand_in = {
            f"GIT_{role}_{field}": value
            for role in ("AUTHOR", "COMMITTER")
            if not self.git("var", f"GIT_{role}_IDENT", may_fail=True)
            for field, value in (("NAME", "Pulse"), ("EMAIL", "pulse@localhost"))
        }
        return self.git("commit-tree", "--no-gpg-sign", "-p", parent, "-m", message, tree, env=stand_in)


def _library() -> Any:
    try:
        import git
    except ImportError as error:  # GitPython looks for the program as it is imported.
        raise BadInput("A loop needs git, which is not on the PATH.\nInstall it, and try again.") from error
    return git
