import pytest

from pulse_agent.llm import keys


@pytest.mark.parametrize(
    ("text", "provider"),
    [
        ("sk-ant-api03-" + "a1" * 20, "anthropic"),
        (" sk-proj-" + "a1" * 20 + "\n", "openai"),
        ("sk-or-v1-" + "a1" * 20, "openrouter"),
        ("AIza" + "a1" * 18, "gemini"),
        ("sk-learn-pipeline-with-a-long-name", None),
        ("why is sk-proj-" + "a1" * 20 + " refused?", None),
    ],
)
def test_a_pasted_key_names_its_provider(text, provider):
    assert getattr(keys.provider_of_key(text), "name", None) == provider


def test_held_keys_are_hidden_but_placeholders_are_not(monkeypatch):
    monkeypatch.setenv("MISTRAL_API_KEY", "0123456789abcdef")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    assert keys.redact("none but 0123456789abcdef") == "none but [key hidden]"


def test_shapes_are_hidden_only_when_asked():
    text = "use sk-ant-" + "a1" * 20 + " for task-0123456789012345678901234"
    assert keys.redact(text) == text
    assert keys.redact(text, by_shape=True) == "use [key hidden] for task-0123456789012345678901234"
