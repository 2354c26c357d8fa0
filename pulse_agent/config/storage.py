"""Settings for the undo store."""

from typing import Annotated

from pydantic import ByteSize

from pulse_agent.config.keys import Keys, NeedsTrust


class StorageKeys(Keys):
    undo_cap: Annotated[ByteSize, NeedsTrust()] = ByteSize(10_000_000_000)
    """The most that the undo store keeps for one project, in bytes or as "500MB"."""
