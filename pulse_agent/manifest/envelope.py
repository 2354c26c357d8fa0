"""Signals as CloudEvents 1.0."""

from __future__ import annotations

import json
import re
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from cloudevents.core.exceptions import BaseCloudEventException
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent

from pulse_agent.errors import BadInput
from pulse_agent.manifest.tokens import event_type, token_named, validated

_SOURCE = re.compile(r"(?:pulse://loops/|loop:)?([\w.]+)(?:/phases?[:/](\w+))?")


@dataclass(frozen=True)
class Signal:
    """A valid CloudEvent in the reference's spelling."""

    envelope: dict[str, Any]

    @classmethod
    def new(
        cls,
        source: str,
        token: str,
        data: dict[str, Any],
        trace_id: str | None = None,
        correlation_id: str | None = None,
        event_id: str | None = None,
    ) -> Signal:
        given = {"id": event_id or str(uuid.uuid4()), "source": source, "type": token, "data": data}
        extensions = {"traceid": trace_id, "correlationid": correlation_id}
        return cls.read({"specversion": "1.0", **given, **{key: value for key, value in extensions.items() if value}})

    @classmethod
    def read(cls, envelope: dict[str, Any]) -> Signal:
        """Takes the JSON form of a CloudEvent, in either spelling."""
        if missing := [key for key in ("specversion", "id", "source", "type") if not envelope.get(key)]:
            raise BadInput(f"Not a CloudEvent: it has no {', '.join(missing)}.")
        try:
            event = JSONFormat().read(CloudEvent, json.dumps(envelope))
        except (BaseCloudEventException, ValueError, TypeError, AttributeError) as error:
            raise BadInput(f"Not a CloudEvent 1.0: {error}") from error
        token, data, subject = token_named(event.get_type()), event.get_data(), event.get_subject() or ""
        if not isinstance(data, dict):
            raise BadInput(f"Not a valid {token}: data should be an object.")
        written = json.loads(JSONFormat().write(event))
        if subject.startswith("trace_id:"):
            written.setdefault("traceid", subject.removeprefix("trace_id:"))
        if not all(isinstance(written.get(key, ""), str) for key in ("traceid", "correlationid")):
            raise BadInput("Not a PULSE signal: traceid and correlationid should be strings.")
        spelled = {"type": event_type(token), "time": timestamp(event.get_time()), "data": validated(token, data)}
        return cls({"specversion": "1.0", **written, "datacontenttype": "application/json", **spelled})

    @property
    def id(self) -> str:
        return str(self.envelope["id"])

    @property
    def token(self) -> str:
        return token_named(self.envelope["type"])

    @property
    def trace_id(self) -> str | None:
        return self.envelope.get("traceid")

    @property
    def data(self) -> dict[str, Any]:
        return dict(self.envelope["data"])

    @property
    def origin(self) -> tuple[str | None, str | None]:
        """The loop and the phase that its source names."""
        found = _SOURCE.fullmatch(self.envelope["source"])
        return (found[1], found[2]) if found else (None, None)

    def received(self) -> dict[str, Any]:
        """As the reference's receive_signal gives it."""
        return {
            "ce_id": self.id,
            **{key: self.envelope[key] for key in ("source", "type", "time")},
            "token": self.token,
            "trace_id": self.trace_id,
            "correlation_id": self.envelope.get("correlationid"),
            "data": self.data,
        }


def source_of(loop_id: str) -> str:
    return f"pulse://loops/{loop_id}"


def timestamp(moment: datetime | None = None) -> str:
    return (moment or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
