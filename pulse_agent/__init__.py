"""Pulse: a coding agent for ML training code. A training script needs only `auto_track` and `log`."""

TYPE_CHECKING = False  # Importing typing would cost more than all the rest.
if TYPE_CHECKING:
    from pulse_agent.probe.entry import auto_track, log

__all__ = ["auto_track", "log"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pulse_agent.probe import entry

    found = globals()[name] = getattr(entry, name)
    return found
