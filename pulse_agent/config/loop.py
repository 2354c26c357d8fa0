"""Settings for goal loops."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from pulse_agent.config.keys import Keys, NeedsTrust


class LoopKeys(Keys):
    loop_max_iterations: Annotated[PositiveInt, NeedsTrust(unless=range(11))] = 10
    """Iterations of one loop."""
    loop_max_seconds: Annotated[PositiveFloat, NeedsTrust()] = 8 * 3600
    """Seconds of work for one loop. If this is not set and `max_seconds` is, that holds instead."""
    loop_patience: Annotated[PositiveInt, NeedsTrust(unless=range(4))] = 3
    """Iterations in a row without progress, or with the same error, after which a loop stops."""
    loop_baselines: Annotated[int, Field(ge=2)] = 5
    """Trials of the unchanged code from which a metric's noise is estimated."""
    loop_check_timeout: PositiveFloat = 3600
    """Seconds after which a loop's check has failed."""
