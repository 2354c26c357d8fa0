"""Settings for memory."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, PositiveFloat

from pulse_agent.config.keys import Keys, NeedsTrust


def _off_if_false(value: object) -> object:
    return "off" if value is False else value


Audience = Annotated[Literal["off", "admins", "everyone"], BeforeValidator(_off_if_false)]


class MemoryKeys(Keys):
    memory_recall: bool = True
    """Whether each prompt is given the memories that bear on it."""
    memory_timeout: PositiveFloat = 3
    """Seconds that a prompt waits for recall before it goes on without."""
    memory_embeddings: Annotated[str, BeforeValidator(_off_if_false), NeedsTrust(unless=("off", False))] = (
        "Xenova/all-MiniLM-L6-v2"
    )
    """An ONNX sentence encoder: a name on the Hugging Face hub, a folder, or `off`. Needs the `memory` extra."""
    work_memory: Audience = "off"
    """Who reads and shares the memories in the repository: `off`, `admins` or `everyone`."""
    agent_capture: Audience = "off"
    """Whose agents may suggest a memory for the team. Never wider than `work_memory`."""
    memory_admins: tuple[str, ...] = ()
    """The git e-mail addresses that `admins` means."""
    emotional_marks: Annotated[bool, NeedsTrust(unless=(False,))] = False
    """Whether a memory may carry how you felt about the event, for up to seven days."""
