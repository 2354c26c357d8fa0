"""Settings for the agent's model and the approver."""

from typing import Annotated

from pulse_agent.config.keys import Keys, NeedsTrust


class ModelKeys(Keys):
    model: str | None = None
    approver: Annotated[str | None, NeedsTrust(unless=("human",))] = None
    api_base: Annotated[str | None, NeedsTrust()] = None
    approver_api_base: Annotated[str | None, NeedsTrust()] = None
