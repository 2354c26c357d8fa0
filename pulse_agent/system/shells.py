"""Finding the shell that runs commands."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_CMD_OPTIONS = ["/d", "/s", "/c"]


def find_bash() -> str | None:
    """The path of bash, if there is one that shares this system's files."""
    found = shutil.which("bash")
    if found and sys.platform == "win32" and Path(found).parent.name.lower() in ("system32", "windowsapps"):
        return None  # This one starts WSL, where paths mean something else.
    return found


def shell_argv(command: str) -> list[str]:
    """The arguments that run `command`: in bash, else in the system's own shell."""
    if bash := find_bash():
        return [bash, "--norc", "-c", "--", command]
    if sys.platform == "win32":
        return [os.environ.get("COMSPEC", "cmd.exe"), *_CMD_OPTIONS, command]
    return ["/bin/sh", "-c", "--", command]


def shell_name() -> str:
    return Path(shell_argv("")[0]).name


def popen(argv: Sequence[str], *, env: Mapping[str, str], **options: Any) -> subprocess.Popen[Any]:
    """cmd.exe does not understand how `Popen` escapes quotes, so its command is passed on as it was written."""
    if sys.platform == "win32" and list(argv[1:-1]) == _CMD_OPTIONS:
        return subprocess.Popen(f'{subprocess.list2cmdline(argv[:-1])} "{argv[-1]}"', env=env, **options)
    return subprocess.Popen(argv, env=env, **options)
