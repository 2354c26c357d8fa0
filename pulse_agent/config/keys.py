"""What the groups of settings have in common. Keys are flat: `api_base` in a file is `PULSE_API_BASE`."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict


class Keys(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


@dataclass(frozen=True)
class NeedsTrust:
    """Marks a key that names an endpoint, a program or a root, or that loosens safety."""

    unless: Container[object] = ()
    """Values that only make things safer, which an untrusted project may set."""
