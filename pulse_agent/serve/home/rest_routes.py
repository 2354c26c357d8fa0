"""The REST route for scripts and other agents. It proposes and searches, under a token that opens nothing else."""

from __future__ import annotations

import contextlib
import re
import secrets
from typing import Any

from pulse_agent.errors import BadInput
from pulse_agent.events import jsonable
from pulse_agent.memory.recall import for_agents
from pulse_agent.project import Project
from pulse_agent.serve.home.calls import Call, Routes
from pulse_agent.system.files import write_atomically


def rest_token(project: Project, renew: bool = False) -> str:
    """It is kept, so that scripts go on working when the page is opened again."""
    path = project.state_dir() / "rest-token"
    with contextlib.suppress(FileNotFoundError, UnicodeDecodeError):
        if not renew and re.fullmatch(r"[\w-]{32,}", token := path.read_text(encoding="ascii").strip()):
            return token
    token = secrets.token_urlsafe(32)
    write_atomically(path, token.encode(), mode=0o600)
    return token


def _propose(call: Call) -> dict[str, Any]:
    if not isinstance(items := call.values.get("items"), list):
        raise BadInput('Send {"items": [{"summary": "…"}]}.')
    return {"results": jsonable(call.served.memories().propose(items, origin="the REST route"))}


def _search(call: Call) -> dict[str, Any]:
    return {"memories": for_agents(call.served.memories().search(call.text("query")))}


ROUTES: Routes = {"POST /v1/propose": _propose, "GET /v1/search": _search, "POST /v1/search": _search}
