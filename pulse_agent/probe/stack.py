"""A snapshot of a stack: the variables of the frames that matter. No frame outlives the call that takes it."""

from __future__ import annotations

import gc
import sys
from types import CodeType, FrameType, TracebackType
from typing import Any

from pulse_agent.probe.frame_locals import LocalsReader
from pulse_agent.probe.names import is_metric
from pulse_agent.probe.origins import is_user_file

_CO_OPTIMIZED = 1
_MOST_FRAMES = 12
_FRAMEWORK_FUNCTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("keras", "tf_keras"), ("fit",)),
    **dict.fromkeys(("lightning", "pytorch_lightning"), ("fit", "closure")),
    "transformers": ("_inner_training_loop", "_run_epoch"),
}
_roles: dict[int, tuple[CodeType, str]] = {}


class Snapshot:
    def __init__(self) -> None:
        self.thread = 0
        self.scopes: list[tuple[str, dict[str, Any]]] = []  # The user's variables, outermost first.
        self.framework_locals: list[dict[str, Any]] = []
        self.place: tuple[str, int, str] | None = None
        self.importing = False
        self.loading_data = False  # This is a DataLoader's worker.


class CollectorPaused:
    """Before 3.12, any allocation may start a collection, whose finalizers let other threads run.

    Within `_current_frames()` or `f_back` on 3.11, that can deadlock or crash the interpreter.
    """

    def __enter__(self) -> None:
        self._paused = sys.version_info < (3, 12) and gc.isenabled()
        if self._paused:
            gc.disable()

    def __exit__(self, *error: object) -> None:
        if self._paused:
            gc.enable()


def innermost_frames() -> dict[int, FrameType]:
    # 3.11.0 leaves a frame on the stack while it frees it.
    return {} if sys.version_info[:3] == (3, 11, 0) else sys._current_frames()


def innermost_frame(thread: int) -> FrameType | None:
    return innermost_frames().get(thread)


def snapshot_thread(thread: int, reader: LocalsReader) -> Snapshot:
    frames = []
    with CollectorPaused():
        frame = innermost_frame(thread)
        while frame is not None:
            frames.append((frame, 0))
            frame = frame.f_back
        found = _snapshot(frames, reader)
    found.thread = thread
    return found


def snapshot_traceback(trace: TracebackType | None, reader: LocalsReader) -> Snapshot:
    frames = []
    while trace is not None:
        frames.append((trace.tb_frame, trace.tb_lineno))
        trace = trace.tb_next
    with CollectorPaused():
        return _snapshot(frames[::-1], reader)


def _snapshot(frames: list[tuple[FrameType, int]], reader: LocalsReader) -> Snapshot:
    """`frames` are innermost first, each with its line if that is not the current one."""
    found = Snapshot()
    wanted = []
    for frame, line in frames:
        code = frame.f_code
        role = (_roles.get(id(code)) or _learn_role(code))[1]
        if not role:
            continue
        if role in ("user", "passing") and found.place is None:
            found.place = (code.co_filename, line or frame.f_lineno or 0, code.co_name)
        found.importing |= role == "import" and found.place is None
        found.loading_data |= role == "worker"
        if role in ("user", "installed", "framework"):
            wanted.append((frame, role))
    if not found.importing:
        _copy_variables(wanted[::-1][:_MOST_FRAMES], reader, found)
    return found


def _copy_variables(frames: list[tuple[FrameType, str]], reader: LocalsReader, found: Snapshot) -> None:
    spaces = [frame.f_globals for frame, role in frames if role == "user"]
    if not frames or frames[0][1] != "user":
        spaces.insert(0, vars(sys.modules["__main__"]))
    for index, space in enumerate({id(space): space for space in spaces}.values()):
        found.scopes.append((str(space.get("__name__", "")) if index else "", space.copy()))
    for frame, role in frames:
        variables = reader.read(frame) if frame.f_code.co_flags & _CO_OPTIMIZED else None
        if variables and role == "framework":
            found.framework_locals.append(variables)
        elif variables:
            found.scopes.append((frame.f_code.co_name, variables))


def _learn_role(code: CodeType) -> tuple[CodeType, str]:
    if len(_roles) > 20_000:
        _roles.clear()
    entry = _roles[id(code)] = (code, _user_role(code) if is_user_file(code.co_filename) else _library_role(code))
    return entry


def _user_role(code: CodeType) -> str:
    """Calls such as `forward` pass too quickly for their variables to make a curve."""
    name = code.co_name
    brief = name in ("forward", "__call__", "__getitem__", "__init__") or (name[0] == "<" and name != "<module>")
    return "passing" if brief and not any(map(is_metric, code.co_varnames)) else "user"


def _library_role(code: CodeType) -> str:
    path, name = code.co_filename.replace("\\", "/"), code.co_name
    if path.startswith("<frozen importlib"):
        return "import"
    package = path.rpartition("-packages/")[2].partition("/")[0]
    if package == "torch":
        return "worker" if name == "_worker_loop" else ""
    if package in _FRAMEWORK_FUNCTIONS:
        return "framework" if name in _FRAMEWORK_FUNCTIONS[package] else ""
    # A training program that was installed, and so lies among the libraries.
    return "installed" if "loss" in code.co_varnames and ("train" in name or name in ("fit", "main")) else ""
