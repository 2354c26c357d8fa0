"""Settings for what commands may reach."""

from typing import Annotated

from pydantic import PositiveFloat

from pulse_agent.config.keys import Keys, NeedsTrust


class CommandKeys(Keys):
    data: Annotated[tuple[str, ...], NeedsTrust()] = ()
    """Folders outside the project that may be read."""
    writable: Annotated[tuple[str, ...], NeedsTrust()] = ()
    """Folders outside the project that may be written."""
    sandbox: Annotated[bool, NeedsTrust(unless=(True,))] = True
    """Whether the writes of commands are confined, where the system can do that."""
    command_timeout: PositiveFloat = 600
    """Seconds after which a command is ended."""
