"""The pages of the manual, and the commands that they show."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(
    r"^(?:\$ )?((?:\w+=\S+ )*(?:pulse(?= |$)|export )(?:.*<<'(\w+)'\n(?s:.*?)\n\2$|(?:.*\\\n)*.*))", re.MULTILINE
)


def name_of(page):
    return page.name


def prose(page):
    return _BLOCK.sub("", page.read_text())


def shown_commands(page):
    """What a reader would paste from the page's blocks, with its here-documents and continued lines."""
    blocks = [text for kind, text in _BLOCK.findall(page.read_text()) if kind in ("sh", "console", "")]
    return [command for text in blocks for command, _ in _COMMAND.findall(text)]


def mentioned_commands(page):
    return [" ".join(text.split()) for text in re.findall(r"`(pulse [^`]+)`", prose(page))]
