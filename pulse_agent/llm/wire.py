"""One request through litellm, read to its end."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
from collections.abc import Callable
from typing import Any

from pulse_agent.llm.budget import Usage
from pulse_agent.llm.library import litellm
from pulse_agent.llm.messages import Reply, ToolCall, estimate_tokens

_SURROGATES = re.compile("[\ud800-\udfff]")


def exchange(request: dict[str, Any], on_text: Callable[[str], None], *, priced: bool) -> Reply:
    """`on_text` is called for every chunk, with "" for one that has no text. Raises whatever litellm does."""
    stream = litellm().completion(**{**request, "messages": _sendable(request["messages"])})
    try:
        if (response := _unstreamed(stream) if request["stream"] else stream) is not None:
            on_text(response.choices[0].message.content or "")
        else:
            response = _streamed(stream, request, on_text)
    finally:
        # Hanging up is what makes a server stop generating after Ctrl-C.
        with contextlib.suppress(Exception):
            stream.completion_stream.close()
    choice = response.choices[0]
    return Reply(
        choice.message.content or "",
        _calls(choice.message.tool_calls or ()),
        _usage(request, response, priced),
        choice.finish_reason or "stop",
        {key: kept for key in ("thinking_blocks", "reasoning_content") if (kept := getattr(choice.message, key, None))},
    )


def _sendable(messages: Any) -> Any:
    """A copy, since litellm edits messages, without the lone surrogates that stand for undecodable bytes."""
    return json.loads(_SURROGATES.sub("\ufffd", json.dumps(messages, ensure_ascii=False)))


def _unstreamed(stream: Any) -> Any:
    """The response of a server that ignored `stream`, which litellm would take for a stream with nothing in it."""
    http = getattr(getattr(stream, "completion_stream", None), "response", None)
    if http is None or "event-stream" in http.headers.get("content-type", ""):
        return None
    if not (content := http.read().lstrip()).startswith(b"{"):
        return None
    body = json.loads(content)
    if not body.get("choices"):
        raise ConnectionError(f"the server sent no reply, but {content[:200].decode(errors='replace')}")
    return litellm().ModelResponse(choices=body["choices"], usage=body.get("usage"), model=body.get("model"))


def _streamed(stream: Any, request: dict[str, Any], on_text: Callable[[str], None]) -> Any:
    chunks = []
    for chunk in stream:
        chunks.append(chunk)
        on_text((chunk.choices and chunk.choices[0].delta.content) or "")
    # For many providers litellm makes up a "stop" when the connection closes, and half a reply would pass for whole.
    reasons = [getattr(stream, f"{which}_finish_reason", "unknown") for which in ("received", "intermittent")]
    if not chunks or not (any(reasons) or getattr(stream, "received_any_finish_reason", False)):
        raise ConnectionError("the reply was cut off before its end")
    return litellm().stream_chunk_builder(chunks, messages=request["messages"])


def _calls(made: Any) -> tuple[ToolCall, ...]:
    """Providers reject a history in which a call has an odd name, or an id that is missing or repeated."""
    calls: dict[str, ToolCall] = {}
    for each in made:
        name = re.sub(r"[^\w-]", "_", each.function.name or "unnamed", flags=re.ASCII)[:64]
        call = ToolCall.parse(name, each.function.arguments or "")
        if each.id and each.id not in calls:
            call = dataclasses.replace(call, id=each.id)
        calls[call.id] = call
    return tuple(calls.values())


def _usage(request: dict[str, Any], response: Any, priced: bool) -> Usage:
    if not getattr(getattr(response, "usage", None), "prompt_tokens", 0):
        read = estimate_tokens([request["messages"], request.get("tools")])
        written = estimate_tokens(response.choices[0].message.model_dump(exclude_none=True))
        response.usage = litellm().Usage(prompt_tokens=read, completion_tokens=written, total_tokens=read + written)
    counted = response.usage
    cost = None
    if priced:
        # litellm raises a bare Exception for a price that it cannot work out.
        with contextlib.suppress(Exception):
            cost = sum(litellm().cost_per_token(model=request["model"], usage_object=counted))
    cached = getattr(counted.prompt_tokens_details, "cached_tokens", 0) or 0
    return Usage(1, counted.prompt_tokens, counted.completion_tokens or 0, cached, cost or 0.0, int(cost is None))
