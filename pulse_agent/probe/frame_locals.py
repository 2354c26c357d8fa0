"""Reading the locals of a function that runs on another thread, without leaving a trace in it.

Before Python 3.13, `frame.f_locals` leaves a copy on the frame, which keeps deleted tensors alive. Clearing the copy
mends that, but a tracer or profiler writes it back, and so would unbind every variable of the function.
"""

from __future__ import annotations

import functools
import sys
from types import CodeType, FrameType
from typing import Any

# No call tells of another thread's profiler, so its PyThreadState is read. On 64-bit builds, these are the offsets of
# c_profilefunc (c_tracefunc follows it) and of `tracing`; those versions' layouts can no longer change.
_HOOKS_OFFSET = {(3, 9): 56, (3, 10): 56, (3, 11): 64, (3, 12): 64}
_TRACING_OFFSET = 44
_HELD_BY_US_ALONE = 3  # The frame, our variable, and getrefcount's argument.


class LocalsReader:
    """Create it on the thread that it is to read."""

    def __init__(self) -> None:
        self._has_proxy = sys.version_info >= (3, 13)
        self._state = None if self._has_proxy else _map_thread_state()

    def read(self, frame: FrameType) -> dict[str, Any] | None:
        """A copy of the locals, or None where they must be left alone."""
        if self._has_proxy:
            return dict(frame.f_locals.items()) if getattr(sys, "_is_gil_enabled", bool)() else None
        if self._state is None or _uses_own_locals(frame.f_code):
            return None
        hooks, tracing = self._state
        if hooks[0] or hooks[1] or tracing.value:
            return None
        shared = frame.f_locals
        copy = dict(shared)
        # A callee may be using it, as pandas' query() does.
        if sys.getrefcount(shared) == _HELD_BY_US_ALONE:
            shared.clear()
        return copy


def _map_thread_state() -> tuple[Any, Any] | None:
    offset = _HOOKS_OFFSET.get(sys.version_info[:2])
    if offset is None or sys.implementation.name != "cpython" or sys.maxsize < 2**32:
        return None
    try:
        import ctypes

        # Indexing gives a function object of our own, whose result type nobody else sees.
        current = ctypes.pythonapi["PyThreadState_Get"]
    except (ImportError, AttributeError):
        return None
    current.restype = ctypes.c_void_p
    address = current()
    return (ctypes.c_size_t * 2).from_address(address + offset), ctypes.c_int.from_address(address + _TRACING_OFFSET)


def _uses_own_locals(code: CodeType) -> bool:
    """Merely reading would change such a function's `cfg = locals()`."""
    names = code.co_names
    return "locals" in names or "exec" in names or ("vars" in names and _calls_bare_vars(code))


@functools.lru_cache(maxsize=256)
def _calls_bare_vars(code: CodeType) -> bool:
    """`vars(args)`, which is in many a main(), is harmless."""
    import dis

    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    return any(
        step.opname == "LOAD_GLOBAL" and step.argval == "vars" and not following.opname.startswith("LOAD_")
        for step, following in zip(steps, steps[1:])
    )
