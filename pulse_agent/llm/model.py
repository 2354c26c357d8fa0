"""A model that answers: streaming, retries, tool calls in either form, and the charge to a budget."""

from __future__ import annotations

import dataclasses
import functools
import os
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pulse_agent.errors import ModelUnavailable, PulseError
from pulse_agent.events import Emit, Event, Notice, ignore
from pulse_agent.llm import keys, text_protocol
from pulse_agent.llm.budget import Budget
from pulse_agent.llm.failures import Cause, Failure
from pulse_agent.llm.library import litellm
from pulse_agent.llm.messages import Message, Reply, ToolSpec
from pulse_agent.llm.wire import exchange

if TYPE_CHECKING:
    from pulse_agent.config import Settings

ASSUMED_CONTEXT = 128_000
FIRST_WAIT = 0.5
LONGEST_WAIT = 600
NO_MODEL = (
    "No model is set.\n"
    'Name one with --model, PULSE_MODEL or "model" in pulse.json, such as anthropic/claude-sonnet-5,\n'
    "or openai/NAME with PULSE_API_BASE for a local server. Lint, fix and undo work without one."
)


@dataclass(frozen=True)
class Retrying(Event):
    """A request failed and will be made again. Text that it had streamed is void."""

    type = "retry"
    model: str
    problem: str
    seconds: float

    def describe(self) -> str:
        return f"{self.model}: {self.problem}. Trying again in {self.seconds:.1f} s."


class Model:
    """Making one is free: litellm is loaded by the first request."""

    def __init__(self, name: str, api_base: str | None, settings: Settings, emit: Emit = ignore) -> None:
        self.name = name
        self.api_base = api_base
        self._settings = settings
        self._emit = emit
        self._refused: set[Cause] = set()
        """Features that this server turned out not to have."""

    @classmethod
    def from_settings(cls, settings: Settings, emit: Emit = ignore) -> Model:
        """The configured model. A key in the environment is not a configuration."""
        if not settings.model:
            raise ModelUnavailable(NO_MODEL)
        return cls(settings.model, settings.api_base, settings, emit)

    @property
    def context_tokens(self) -> int:
        return self._settings.context_tokens or self._facts.get("max_input_tokens") or ASSUMED_CONTEXT

    def complete(
        self,
        messages: Sequence[Message],
        budget: Budget,
        tools: Sequence[ToolSpec] = (),
        on_text: Callable[[str], None] = lambda text: None,
    ) -> Reply:
        """Raises `BudgetSpent`, or `ModelUnavailable` (as `ContextOverflow` if a shorter request could work)."""
        retries = 0
        while True:
            budget.check()
            try:
                reply = self._attempt(messages, budget, tools, on_text)
            except (PulseError, BrokenPipeError):
                raise
            except Exception as error:
                budget.check_time()
                failure = Failure.of(error)
                if not self._do_without(failure.cause, bool(tools)):
                    self._wait_or_raise(failure, retries, budget)
                    retries += 1
            else:
                budget.charge(reply.usage)
                return reply

    def _attempt(
        self, messages: Sequence[Message], budget: Budget, tools: Sequence[ToolSpec], on_text: Callable[[str], None]
    ) -> Reply:
        as_text = bool(tools) and self._calls_as_text
        show = text_protocol.hiding_calls(on_text) if tools else on_text

        def receive(text: str) -> None:
            budget.check_time()
            if text:
                show(text)

        request = self._request(budget)
        request["messages"] = text_protocol.encode(messages, tools) if as_text else list(messages)
        if tools and not as_text:
            request["tools"] = [{"type": "function", "function": dataclasses.asdict(tool)} for tool in tools]
        reply = exchange(request, receive, priced="input_cost_per_token" in self._facts)
        if not tools or reply.calls:
            return reply
        # A local server that cannot parse its model's calls passes them on as text.
        if call := text_protocol.bare_call(reply.text, tools):
            return dataclasses.replace(reply, text="", calls=(call,))
        if as_text or reply.text.rstrip().endswith(text_protocol.CLOSE):
            text, calls = text_protocol.decode(reply.text)
            return dataclasses.replace(reply, text=text, calls=calls)
        return reply

    def _request(self, budget: Budget) -> dict[str, Any]:
        timeout = max(min(self._settings.model_timeout, budget.seconds_left), 0.1)
        request: dict[str, Any] = {"model": self.name, "timeout": timeout, "max_retries": 0}
        if self.api_base:
            request["api_base"] = self.api_base
        if key := self._key():
            request["api_key"] = key
        request["stream"] = Cause.NO_STREAM not in self._refused
        if request["stream"] and Cause.NO_STREAM_OPTIONS not in self._refused:
            request["stream_options"] = {"include_usage": True}
        # Other providers cache a repeated prefix unasked.
        if "claude" in self.name and not self.name.startswith("openai/"):
            request["cache_control_injection_points"] = [
                {"location": "message", "role": "system"},
                {"location": "message", "index": -1},
            ]
        return request

    def _key(self) -> str | None:
        """None leaves it to litellm, which reads the provider's variables."""
        provider = self.name.partition("/")[0] if "/" in self.name else self._facts.get("litellm_provider", "")
        # OpenAI's client insists on a key, which a local server does not have.
        keyless = provider == "openai" and self.api_base and not os.environ.get("OPENAI_API_KEY")
        return keys.pasted(provider) or ("none" if keyless else None)

    @functools.cached_property
    def _facts(self) -> dict[str, Any]:
        """The model's entry in litellm's bundled table. Its own look-up goes to the network for some providers."""
        table = litellm().model_cost
        return dict(table.get(self.name) or table.get(self.name.partition("/")[2]) or {})

    @property
    def _calls_as_text(self) -> bool:
        if self._settings.tool_calls != "auto":
            return self._settings.tool_calls == "text"
        return Cause.NO_TOOLS in self._refused or self._facts.get("supports_function_calling") is False

    def _do_without(self, cause: Cause, has_tools: bool) -> bool:
        """Whether the request can be made again without the feature that the server refused."""
        drops_tools = cause is Cause.NO_TOOLS and has_tools and self._settings.tool_calls == "auto"
        if cause in self._refused or not (drops_tools or cause in (Cause.NO_STREAM, Cause.NO_STREAM_OPTIONS)):
            return False
        self._refused.add(cause)
        if drops_tools:
            self._emit(Notice(f"{self.name} takes no native tool calls, so it will write them as text."))
        return True

    def _wait_or_raise(self, failure: Failure, retries: int, budget: Budget) -> None:
        backoff = min(FIRST_WAIT * 2**retries, 30) * random.uniform(1, 1.25)
        seconds = backoff if failure.retry_after is None else failure.retry_after
        hopeless = failure.cause is not Cause.PASSING or retries >= self._settings.model_retries
        if hopeless or seconds > min(LONGEST_WAIT, budget.seconds_left):
            raise failure.to_error(f"{self.name} at {self.api_base}" if self.api_base else self.name)
        self._emit(Retrying(self.name, failure.detail, seconds))
        time.sleep(seconds)
