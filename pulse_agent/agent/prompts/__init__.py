"""The agent's prompts, which are the Markdown files beside this one."""

from importlib import resources
from string import Template


def render(name: str, /, **values: object) -> str:
    text = resources.files(__name__).joinpath(f"{name}.md").read_text(encoding="utf-8")
    return Template(text).substitute(values).strip()
