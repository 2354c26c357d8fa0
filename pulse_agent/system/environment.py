"""The environment that a delegated command gets: the user's, without provider keys or anything that waits."""

import os
import re
from collections.abc import Mapping

_KEY = re.compile(
    r".*_API_?(KEY|TOKEN|SECRET)(_\w+)?|.*_(AUTH|OAUTH|AD)_TOKEN|API_KEY|PULSE_\w*(KEY|TOKEN)"
    r"|(ANTHROPIC|OPENAI|AZURE|OPENROUTER|LITELLM|GEMINI|GROQ|MISTRAL|COHERE|DEEPSEEK|TOGETHER|TOGETHERAI|FIREWORKS"
    r"|REPLICATE|DATABRICKS|WATSONX|SNOWFLAKE|PALM|XAI|FAL|VERTEX|VERTEXAI)"
    r"_(\w+_)?(KEY|TOKEN|SECRET|JWT|PASSWORD|CREDENTIALS)"
    r"|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|BEARER_TOKEN_BEDROCK)|GOOGLE_APPLICATION_CREDENTIALS"
    r"|HF_TOKEN|HUGGING_?FACE_(HUB_)?TOKEN|GITHUB_TOKEN|GH_TOKEN",
    re.IGNORECASE,
)
# Training logs to these, and stops to ask for a login without its key.
_TRACKERS = ("WANDB_", "COMET_", "NEPTUNE_", "CLEARML_")

_UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
}
_users_values: dict[str, str | None] = {}


def keep_from_commands(*names: str) -> None:
    """Whatever this process sets these variables to from now on, commands get them as the user had them."""
    _users_values.update({name: os.environ.get(name) for name in names})


def users_environment() -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **_users_values}.items() if value is not None}


def is_provider_key(name: str) -> bool:
    """Whether the variable `name` holds a key that a model provider would accept."""
    return bool(_KEY.fullmatch(name)) and not name.startswith(_TRACKERS)


def command_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's environment made fit for a command, with `extra` laid over it."""
    # With CDPATH, `cd data` may lead somewhere other than where the classifier looked.
    users = users_environment().items()
    kept = {name: value for name, value in users if not is_provider_key(name) and name != "CDPATH"}
    return {**kept, **_UNATTENDED, **(extra or {})}
