"""Settings for a model's audits of a watched run."""

from typing import Annotated

from pydantic import Field, PositiveFloat

from pulse_agent.config.keys import Keys, NeedsTrust


class AuditKeys(Keys):
    audits: Annotated[bool, NeedsTrust(unless=(False,))] = True
    """Whether the model, if one is set, audits watched runs. All the audits of one run share `max_cost`."""
    audit_tokens: Annotated[int, Field(ge=1500)] = 6000
    """The most tokens that one audit sends, however long the run."""
    audit_min_seconds: PositiveFloat = 60
    """The soonest that the model may schedule its next look."""
    audit_max_seconds: PositiveFloat = 3600
    """The latest that the model may schedule its next look."""
