"""Finding the shell that runs commands."""

import os
import shutil
import sys
from pathlib import Path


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
        return [os.environ.get("COMSPEC", "cmd.exe"), "/d", "/c", command]
    return ["/bin/sh", "-c", "--", command]
