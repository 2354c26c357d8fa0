"""Reading the locals of a function that runs on another thread, without leaving a trace in it.

Before Python 3.13, `frame.f_locals` leaves a copy on the frame, which keeps deleted tensors alive. Clearing the copy
mends that, but a tracer or profiler writes it back, and so would unbind every variable of the function.
"""

from __future__ import annotations

import functools
import itertools
import sys
from types import CodeType, FrameType
from typing import Any

# No call tells of another thread's profiler, so its PyThreadState is read. On 64-bit builds, these are the offsets of
# c_profilefunc (c_tracefunc follows it) and of `tracing`; those versions' layouts can no longer change.
_HOOKS_OFFSET = {(3, 9): 56, (3, 10): 56, (3, 11): 64, (3, 12): 64}
_TRACING_OFFSET = 44
_HELD_BY_US_ALONE = 3  # The frame, our variable, and getrefcount's argument.


class LocalsReader:
    def __init__(self) -> None:
        self._has_proxy = sys.version_info >= (3, 13)
        self._threads = None if self._has_proxy else _thread_states()

    def read(self, frame: FrameType) -> dict[str, Any] | None:
        """A copy of the locals, or None where they must be left alone."""
        if self._has_proxy:
            return dict(frame.f_locals.items()) if getattr(sys, "_is_gil_enabled", bool)() else None
        if self._threads is None or _uses_own_locals(frame.f_code) or self._threads.any_is_traced():
            return None
        shared = frame.f_locals
        copy = dict(shared)
        # A callee may be using it, as pandas' query() does.
        if sys.getrefcount(shared) == _HELD_BY_US_ALONE:
            shared.clear()
        return copy


class ThreadStates:
    def __init__(self, offset: int) -> None:
        import ctypes

        def function(name: str, *arguments: Any) -> Any:
            return ctypes.PYFUNCTYPE(ctypes.c_void_p, *arguments)((name, ctypes.pythonapi))

        self._interpreter = function("PyInterpreterState_Get")()
        self._first = function("PyInterpreterState_ThreadHead", ctypes.c_void_p)
        self._next = function("PyThreadState_Next", ctypes.c_void_p)
        self._block = ctypes.c_char * (offset + 16)
        self._offset = offset

    def any_is_traced(self) -> bool:
        """Call it with the collector paused. It is built from C functions alone, so no thread ends meanwhile."""
        states: list[int] = []
        walk = itertools.takewhile(
            bool, itertools.chain(map(self._first, [self._interpreter]), map(self._next, states))
        )
        walked = itertools.chain(filter(None, map(states.extend, [walk])), states)
        blocks = list(map(bytes, map(self._block.from_address, walked)))
        flags = (block[self._offset :] + block[_TRACING_OFFSET : _TRACING_OFFSET + 4] for block in blocks)
        # A thread that is just being added hides those behind it.
        return len(blocks) < 2 or any(map(any, flags))


def _thread_states() -> ThreadStates | None:
    offset = _HOOKS_OFFSET.get(sys.version_info[:2])
    if offset is None or sys.implementation.name != "cpython" or sys.maxsize < 2**32:
        return None
    try:
        return ThreadStates(offset)
    except (ImportError, AttributeError):
        return None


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
