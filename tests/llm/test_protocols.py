"""Streams in other providers' protocols, whole and cut short, and bodies in no protocol at all."""

import json

import pytest

from pulse_agent.config import Settings
from pulse_agent.errors import ModelUnavailable
from pulse_agent.llm.budget import Budget
from pulse_agent.llm.messages import ToolSpec, system, tool_result, user
from pulse_agent.llm.model import Model
from tests.support.model_server import MODEL, Reply, call

READ = ToolSpec("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
ASKED = [system("Be brief."), user("Why?")]


def events(*values):
    return [f"data: {json.dumps(value)}\n\n" for value in values]


def block(index, start, delta):
    return (
        {"type": "content_block_start", "index": index, "content_block": start},
        {"type": "content_block_delta", "index": index, "delta": delta},
        {"type": "content_block_stop", "index": index},
    )


def candidate(part, **more):
    return {"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}, **more}]}


def ollama(done=False, message=(), **more):
    return (
        json.dumps(
            {"model": "m", "message": {"role": "assistant", "content": "", **dict(message)}, "done": done, **more}
        )
        + "\n"
    )


STREAMS = {
    "anthropic/claude-sonnet-4-6": events(
        {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 100, "output_tokens": 1}}},
        *block(0, {"type": "text", "text": ""}, {"type": "text_delta", "text": "Looking."}),
        *block(
            1,
            {"type": "tool_use", "id": "toolu_1", "name": "read", "input": {}},
            {"type": "input_json_delta", "partial_json": '{"path": "a.py"}'},
        ),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 20}},
        {"type": "message_stop"},
    ),
    "gemini/gemini-pro-latest": events(
        candidate({"text": "Look"}),
        candidate({"text": "ing."}),
        candidate({"functionCall": {"name": "read", "args": {"path": "a.py"}}}, finishReason="STOP")
        | {"usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 20, "totalTokenCount": 120}},
    ),
    "ollama_chat/qwen3": [
        ollama(message={"content": "Looking."}),
        ollama(message={"tool_calls": [{"function": {"name": "read", "arguments": {"path": "a.py"}}}]}),
        ollama(done=True, done_reason="stop", prompt_eval_count=100, eval_count=20),
    ],
}


@pytest.fixture
def model(model_server, monkeypatch):
    for provider in ("ANTHROPIC", "GEMINI"):
        monkeypatch.setenv(f"{provider}_API_KEY", "none")
    monkeypatch.setenv("OLLAMA_API_BASE", model_server.url)
    return lambda name: Model(name, model_server.url, Settings(model_retries=0))


def streaming(pieces):
    """Ollama is also asked about its model, so every other request is turned away."""
    return lambda request: (
        Reply(raw="".join(pieces)) if {"messages", "contents"} & request.body.keys() else Reply(status=404)
    )


@pytest.mark.parametrize("name", STREAMS)
def test_a_tool_call_arrives_and_can_be_answered(model_server, model, name):
    model_server.otherwise = streaming(STREAMS[name])
    reply = model(name).complete(ASKED, Budget(5, 600), [READ])
    assert (reply.text, reply.calls[0].arguments, reply.usage.tokens) == ("Looking.", {"path": "a.py"}, 120)
    assert (reply.usage.cost > 0) != name.startswith("ollama")
    model(name).complete([*ASKED, reply.to_message(), tool_result(reply.calls[0].id, "RESULT")], Budget(5, 600), [READ])
    assert any("RESULT" in json.dumps(request.body) for request in model_server.requests)


@pytest.mark.parametrize("name", STREAMS)
def test_half_a_stream_is_no_reply(model_server, model, name):
    model_server.otherwise = streaming(STREAMS[name][: len(STREAMS[name]) // 2])
    with pytest.raises(ModelUnavailable):
        model(name).complete(ASKED, Budget(5, 600), [READ])


@pytest.mark.parametrize(
    "body",
    ["", "<html>Sign in</html>", "{}", '{"choices": [', "data: [DONE]\n\n", 'data: {"error": {"message": "no"}}\n\n'],
)
def test_a_200_that_holds_no_reply_is_a_failure(model_server, model, body):
    model_server.script(Reply(raw=body))
    with pytest.raises(ModelUnavailable):
        model(MODEL).complete(ASKED, Budget(5, 600))


@pytest.mark.parametrize("name", ["openai/gpt-5.5", "openai/o3", "openai/org/model:tag", "gpt-4o"])
def test_any_name_at_a_compatible_server_is_asked_in_its_protocol(model_server, model, name):
    model_server.script(call("read", path="a.py"))
    assert model(name).complete(ASKED, Budget(5, 600), [READ]).calls[0].name == "read"
