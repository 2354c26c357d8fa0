"""Settings for PULSE signals."""

from typing import Annotated

from pulse_agent.config.keys import Keys, NeedsTrust


class SignalKeys(Keys):
    signals: bool = False
    """Whether watched runs, proved fixes and loops record their phases and emit signals."""
    signals_to: tuple[str, ...] = ("pulse_agent.listener",)
    """The loops that receive those signals."""
    signals_db: Annotated[str | None, NeedsTrust()] = None
    """The registry's file. By default, each project has its own in PULSE_HOME."""
    signals_workspace: str = "default"
    """The part of the registry that this project sees."""
