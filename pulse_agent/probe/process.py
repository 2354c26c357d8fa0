"""Facts about this process: its rank, its memory, and how it ended."""

from __future__ import annotations

import os
import sys
from typing import Any

from pulse_agent.probe.attributes import loaded_value
from pulse_agent.probe.variables import Observation

_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("LOCAL_RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def rank_and_world() -> tuple[int, int]:
    initialised = loaded_value("torch.distributed", "is_initialized")
    if initialised and initialised():
        distributed = sys.modules["torch.distributed"]
        return distributed.get_rank(), distributed.get_world_size()
    for rank, world in _RANK_VARIABLES:
        if os.environ.get(rank, "").isdecimal():
            size = os.environ.get(world, "")
            return int(os.environ[rank]), int(size) if size.isdecimal() else 1
    return 0, 1


def memory_in_use() -> list[Observation]:
    sizes = {"rss_bytes": _resident_bytes()}
    if loaded_value("torch.cuda", "_initialized"):
        cuda = sys.modules["torch.cuda"]
        # Naming each device avoids creating a context on the default one.
        sizes["device_bytes"] = sum(cuda.memory_allocated(index) for index in range(cuda.device_count()))
    return [(name, size, "memory", "", None) for name, size in sizes.items() if size]


def _resident_bytes() -> int:
    """The peak, where the system does not tell the present size."""
    if sys.platform == "win32":
        return 0
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            return int(file.read(128).split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def fatal_exception() -> BaseException | None:
    """What the script died of. Python records it before exit handlers run, so no hook is needed."""
    error = getattr(sys, "last_value", None)
    trace = getattr(error, "__traceback__", None)
    if hasattr(sys, "ps1") or not isinstance(error, BaseException) or (trace and trace.tb_frame.f_back):
        return None  # A prompt or a test runner showed it, and went on.
    return error


def describe_crash(error: BaseException) -> dict[str, Any]:
    import traceback

    lines = traceback.format_exception(type(error), error, error.__traceback__)
    try:
        message = str(error)
    except Exception:
        message = ""
    if "open file failed" in message and (path := _file_in_hand(error)):
        message += f": '{path}'"
    return {"exception": type(error).__name__, "message": message[:2000], "traceback": "".join(lines)[-20_000:]}


def _file_in_hand(error: BaseException) -> str | None:
    """The file that `torch.save` could not open. Its message omits that; the frame has ended, so is safe to read."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    name = trace.tb_frame.f_locals.get("name") if trace else None
    return name if type(name) is str else None
