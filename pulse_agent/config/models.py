"""Settings for the agent's model, the approver and their budgets."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from pulse_agent.config.keys import Keys, NeedsTrust

MAX_TURNS = 100
MAX_COST = 5.0
MAX_SECONDS = 3600.0
_ADDRESS = Field(pattern="^https?://")


@dataclass(frozen=True)
class _UpTo:
    """An untrusted project may lower a budget, but not raise it."""

    limit: float

    def __contains__(self, value: object) -> bool:
        return isinstance(value, int | float) and value <= self.limit


class ModelKeys(Keys):
    model: str | None = None
    """The agent's model, by its litellm name."""
    approver: Annotated[str | None, NeedsTrust(unless=("human",))] = None
    """Who answers for flagged commands and edits: a model's name, or "human". By default, the agent's model."""
    api_base: Annotated[str | None, _ADDRESS, NeedsTrust()] = None
    """The address of the model's server, if it is not the provider's own."""
    approver_api_base: Annotated[str | None, _ADDRESS, NeedsTrust()] = None
    """The address of the approver's server. By default, `api_base`."""
    tool_calls: Literal["auto", "native", "text"] = "auto"
    """How the model calls tools. "auto" tries native calls, and turns to text if the server refuses them."""
    context_tokens: PositiveInt | None = None
    """The size of the model's context, for a model that litellm does not know."""
    max_turns: Annotated[PositiveInt, NeedsTrust(unless=_UpTo(MAX_TURNS))] = MAX_TURNS
    """Replies of the model to one task."""
    max_cost: Annotated[PositiveFloat, NeedsTrust(unless=_UpTo(MAX_COST))] = MAX_COST
    """US dollars for one task, the approver's included."""
    max_seconds: Annotated[PositiveFloat, NeedsTrust(unless=_UpTo(MAX_SECONDS))] = MAX_SECONDS
    """Seconds for one task."""
    model_retries: NonNegativeInt = 4
    """Further attempts after a rate limit, a server error or a broken connection."""
    model_timeout: PositiveFloat = 300
    """Seconds of silence after which a request has failed."""
