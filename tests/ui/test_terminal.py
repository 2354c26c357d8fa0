import pytest

from pulse_agent.ui.terminal import inert


@pytest.mark.parametrize("control", ["\x1b", "\x07", "\x08", "\r", "\x9b", "\u202e", "\udce9"])
def test_control_characters_are_spelled_out(control):
    assert inert(f"a{control}b").isprintable()


def test_ordinary_text_is_left_alone():
    assert inert("café\t→\r\n") == "café\t→\n"
