"""Telling the user's code from libraries, and which of it has been loaded."""

from __future__ import annotations

import functools
import os
import sys

from pulse_agent.probe.attributes import dig

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# An exported probe lies among the user's files; any other has a folder to itself.
_OWN_CODE = (
    os.path.dirname(__file__) + os.sep if __name__ in ("pulse_agent.probe.origins", "_pulse_probe") else __file__
)
_NOT_THE_USERS = ("site-packages", "dist-packages", "torchinductor_", "__autograph_generated", "debugpy", "pydev")
_TYPED_CODE = ("<stdin>", "<ipython-input", "<python-input", *(["<string>"] if sys.argv[:1] == ["-c"] else []))


@functools.lru_cache(maxsize=8192)
def is_user_file(path: str) -> bool:
    if path.startswith("<"):
        return path.startswith(_TYPED_CODE)
    if path.startswith((_STANDARD_LIBRARY, _OWN_CODE)) or any(part in path for part in _NOT_THE_USERS):
        return False
    # Installed commands, such as torchrun, are scripts without a suffix.
    return path.endswith(".py") or os.path.basename(os.path.dirname(path)) not in ("bin", "Scripts", "")


def is_user_module(name: str) -> bool:
    path = dig(sys.modules.get(name), "__file__")
    return name in ("__main__", "__mp_main__") or (type(path) is str and is_user_file(path))


class LoadedFiles:
    def __init__(self) -> None:
        self._modules: set[str] = set()
        self._count = 0
        self._files: set[str] = set()

    def new(self, running: str | None) -> list[str]:
        """Those not yet reported. `running` is on the stack, which finds a script that a debugger runs."""
        main = sys.modules.get("__main__")
        # Python deletes the script's __file__ when it ends.
        paths = [running, dig(main, "__file__"), dig(main, "__loader__.path")]
        if len(sys.modules) != self._count:
            modules = sys.modules.copy()
            self._count = len(modules)
            paths += [dig(modules[name], "__file__") for name in modules.keys() - self._modules]
            self._modules = set(modules)
        found = {path for path in paths if type(path) is str and path not in self._files}
        found = {path for path in found if path.endswith(".py") and is_user_file.__wrapped__(path)}
        self._files |= found
        return sorted(os.path.realpath(path) for path in found if os.path.isfile(path))
