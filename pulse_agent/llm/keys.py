"""Provider keys: finding one in the environment, recognising a pasted one, and keeping both out of every record."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

HIDDEN = "[key hidden]"
_SHORTEST_SECRET = 12
"""Shorter values are placeholders such as "none", and hiding them would garble ordinary text."""


@dataclass(frozen=True)
class Provider:
    name: str
    """The first part of a litellm model name."""
    variable: str
    model: str
    """What chat uses when it has only a key to go by."""
    key_shape: str = ""


PROVIDERS = (
    Provider("anthropic", "ANTHROPIC_API_KEY", "anthropic/claude-sonnet-5", r"sk-ant-[\w-]{16,}"),
    Provider("openai", "OPENAI_API_KEY", "openai/gpt-5.5", r"sk-(?!ant-|or-)(?=[\w-]*[A-Z\d])[\w-]{20,}"),
    Provider("gemini", "GEMINI_API_KEY", "gemini/gemini-pro-latest", r"AIza[\w-]{30,}"),
    Provider("openrouter", "OPENROUTER_API_KEY", "openrouter/openai/gpt-6.2-sol", r"sk-or-[\w-]{16,}"),
    Provider("deepseek", "DEEPSEEK_API_KEY", "deepseek/deepseek-v4-pro"),
    Provider("mistral", "MISTRAL_API_KEY", "mistral/mistral-large-latest"),
    Provider("xai", "XAI_API_KEY", "xai/grok-4.7", r"xai-[A-Za-z\d]{20,}"),
    Provider("groq", "GROQ_API_KEY", "groq/openai/gpt-oss-120b", r"gsk_\w{20,}"),
)
_SHAPES = re.compile("|".join(rf"(?<![\w-]){provider.key_shape}" for provider in PROVIDERS if provider.key_shape))
_pasted: dict[str, str] = {}
"""By provider. Not put in the environment, which every command would inherit."""


def discover() -> Provider | None:
    """The first provider with a key in the environment. Only chat may act on this."""
    return next((provider for provider in PROVIDERS if os.environ.get(provider.variable, "").strip()), None)


def provider_of_key(text: str) -> Provider | None:
    """Whose key `text` is, if it is a key and nothing more."""
    return next((each for each in PROVIDERS if each.key_shape and re.fullmatch(each.key_shape, text.strip())), None)


def remember(provider: str, key: str) -> None:
    _pasted[provider] = key.strip()


def pasted(provider: str) -> str | None:
    return _pasted.get(provider)


def redact(text: str, *, by_shape: bool = False) -> str:
    """Hide the keys that this process holds and, if asked, whatever has the shape of one."""
    held = [value.strip() for name, value in os.environ.items() if name.endswith("_API_KEY")]
    for key in sorted({*held, *_pasted.values()}, key=len, reverse=True):
        if len(key) >= _SHORTEST_SECRET:
            text = text.replace(key, HIDDEN)
    return _SHAPES.sub(HIDDEN, text) if by_shape else text
