"""The table in docs/settings.md, made from the settings classes. `make docs` runs this to rewrite it."""

import ast
import inspect
import json
from itertools import pairwise
from pathlib import Path

from pulse_agent.config import Settings
from pulse_agent.config.keys import NeedsTrust

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
HEADING = "| Key | Default | Needs trust | Meaning |\n| --- | --- | --- | --- |\n"


def rows():
    defaults = Settings().model_dump(mode="json")
    for group in Settings.__bases__:
        for field, below in pairwise([*ast.parse(inspect.getsource(group)).body[0].body, None]):
            if isinstance(field, ast.AnnAssign):
                key = field.target.id
                assert isinstance(below, ast.Expr), f"{key} has no docstring"
                marks = [mark for mark in Settings.model_fields[key].metadata if isinstance(mark, NeedsTrust)]
                trust = "" if not marks else "to loosen" if marks[0].unless else "yes"
                default = "" if defaults[key] in (None, []) else f"`{json.dumps(defaults[key])}`"
                yield f"| `{key}` | {default} | {trust} | {' '.join(below.value.value.split())} |\n"


def page():
    return PAGE.read_text().partition(HEADING)[0] + HEADING + "".join(rows())


if __name__ == "__main__":
    PAGE.write_text(page())
