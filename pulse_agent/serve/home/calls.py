"""A request, as a route sees it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pulse_agent.errors import BadInput
from pulse_agent.serve.served import Served


@dataclass(frozen=True)
class Call:
    served: Served
    values: dict[str, Any]
    """From the query string, the JSON body and the path."""

    def text(self, name: str, default: str | None = None) -> str:
        if not isinstance(value := self.values.get(name, default), str):
            raise BadInput(f'"{name}" is needed, as text.')
        return value


Handler = Callable[[Call], object]
Routes = dict[str, Handler]
"""By method and path. A handler returns what is sent as JSON."""
