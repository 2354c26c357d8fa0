"""What a failed request means: whether to try again, after how long, and what to tell the user."""

from __future__ import annotations

import contextlib
import email.utils
import enum
import math
import re
import time
from dataclasses import dataclass

from pulse_agent.errors import ModelUnavailable
from pulse_agent.llm.keys import redact


class ContextOverflow(ModelUnavailable):
    """The conversation is longer than the model takes."""


class Cause(enum.Enum):
    """Each value is the advice for it."""

    PASSING = "Check the connection and api_base, or try again later."
    OVERFLOW = "Shorten the task, start afresh with /clear, or choose a model with a larger context."
    NO_TOOLS = 'Set "tool_calls": "text" in pulse.json for a model without native tool calls.'
    NO_STREAM_OPTIONS = "The server does not take stream_options."
    NO_STREAM = "The server does not stream."
    KEY = "Check the provider's key, in its usual variable (such as OPENAI_API_KEY or ANTHROPIC_API_KEY)."
    CREDIT = "Check the account's credit and quota."
    NAME = "Check the model's name, which is litellm's: provider/model, or openai/NAME for a server at api_base."
    REJECTED = "The provider turned the request down, so trying again will not help."


_UNSUPPORTED = r"(?:not support|n't support|unsupported|not enabled|not allowed|not permitted|unrecognized|unknown)"
_TOOLS = r"(?:\btools\b|tool.choice|(?:tool|function).(?:use|call(?:s|ing)))"
_STREAM = r"\bstream(?:ing)?\b"
# Servers disagree on the status for these, so their words come first.
_BY_WORDS = (
    (Cause.OVERFLOW, r"ContextWindowExceeded|context.(?:length|size|window)|prompt is too long"),
    (Cause.NO_STREAM_OPTIONS, r"stream_options"),
    (
        Cause.NO_STREAM,
        rf"(?:{_UNSUPPORTED}|cannot use|verified to).{{0,30}}{_STREAM}|{_STREAM}.{{0,30}}(?:{_UNSUPPORTED})",
    ),
    (
        Cause.NO_TOOLS,
        rf"{_UNSUPPORTED}.{{0,40}}{_TOOLS}|{_TOOLS}.{{0,40}}(?:{_UNSUPPORTED}|requires --)|support tool use",
    ),
    (Cause.CREDIT, r"insufficient_quota|exceeded your current quota, please check your plan|credit balance"),
    (Cause.KEY, r"AuthenticationError|Missing credentials|api_key client option"),
    (Cause.NAME, r"LLM Provider NOT provided"),
)
_BY_STATUS = {401: Cause.KEY, 402: Cause.CREDIT, 403: Cause.KEY, 404: Cause.NAME, 413: Cause.OVERFLOW}
_PASSING_STATUSES = (408, 409, 425, 429)
_WRAPPING = re.compile(r"^(?:(?:litellm\.)?\w*(?:Error|Exception|Timeout)(?::| -) *)+")


@dataclass(frozen=True)
class Failure:
    cause: Cause
    detail: str
    retry_after: float | None = None

    @classmethod
    def of(cls, error: Exception) -> Failure:
        retry_after = _retry_after(error)
        # A provider that says when to come back means it, whatever its words.
        cause = _cause(error) if retry_after is None or _status(error) not in (429, 503) else Cause.PASSING
        return cls(cause, _detail(error), retry_after)

    def to_error(self, model: str) -> ModelUnavailable:
        kind = ContextOverflow if self.cause is Cause.OVERFLOW else ModelUnavailable
        wait = f" It asks for a wait of {self.retry_after:.0f} s." if self.retry_after else ""
        return kind(f"{model} did not answer: {self.detail}.{wait}\n{self.cause.value}")


def _status(error: Exception) -> int:
    status = getattr(error, "status_code", None)
    return status if isinstance(status, int) else 500


def _cause(error: Exception) -> Cause:
    for cause, words in _BY_WORDS:
        if re.search(words, str(error), re.IGNORECASE):
            return cause
    status = _status(error)
    rejected = 400 <= status < 500 and status not in _PASSING_STATUSES
    return _BY_STATUS.get(status, Cause.REJECTED if rejected else Cause.PASSING)


def _detail(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0].partition(" Original exception:")[0]
    words = _WRAPPING.sub("", redact(first_line, by_shape=True))
    return words[:300].rstrip(". ") or type(error).__name__


def _retry_after(error: Exception) -> float | None:
    """Retry-After is a number of seconds or a date; OpenAI and Azure add a form in milliseconds."""
    response = getattr(error, "response", None)
    found = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", None) or {}
    headers = {name.lower(): value for name, value in found.items()}
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0)
    with contextlib.suppress(KeyError, ValueError):
        return max(email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return None
