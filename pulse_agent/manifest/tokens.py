"""The six kinds of signal, and their payloads.

The reference server and the prose specification spell types and payloads differently. Pulse writes the reference's
spelling and reads both.
"""

from __future__ import annotations

import re
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pulse_agent.errors import BadInput
from pulse_agent.manifest.models import describe_error

TYPE_PREFIX = "org.opensentience.pulse."


class Payload(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow", allow_inf_nan=False)


class TopologyContext(Payload):
    scc_count: float
    max_kappa: float
    dag_nodes: list[str] = []
    routing: Literal["fast", "deliberate"] | None = None


class DeliberationResult(Payload):
    verdict: str
    evidence: list[Any]
    confidence: float
    dissent: list[Any] = []


class OutcomeSignal(Payload):
    action_id: str
    status: Literal["success", "partial_success", "failure", "timeout"]
    causal_parent_ids: list[str]


class ReputationUpdate(Payload):
    subject: str
    delta: float
    calibration: float | None = None
    reason: str | None = None


class ConsolidationEvent(Payload):
    merged_nodes: list[str]
    convergence_status: Literal["converged", "diverged", "partial"]
    stats: dict[str, float] = {}


class SurpriseSignal(Payload):
    trace_id: str
    edge_id: float
    body_subtype: Literal["browser", "os", "vision", "voice", "motor"]
    action_type: str
    predicted_state_hash: str
    actual_state_hash: str
    surprise_magnitude: float = Field(ge=0, le=1)
    surprise_kind: str = Field(
        pattern=r"^(unexpected_(navigation|unchanged|structure|error|permission|latency)|other)$"
    )


PAYLOADS = {payload.__name__: payload for payload in Payload.__subclasses__()}

_SPEC_KEYS = {
    "DeliberationResult": {"dissents": "dissent"},
    "ReputationUpdate": {"subject_id": "subject", "calibration_adjustment": "calibration"},
    "ConsolidationEvent": {"affected_node_ids": "merged_nodes", "metric_deltas": "stats"},
}
_SPEC_VALUES = {
    "OutcomeSignal": ("status", {"partial": "partial_success"}),
    "ConsolidationEvent": ("convergence_status", {"stable": "converged", "unstable": "partial"}),
}


def event_type(token: str) -> str:
    return TYPE_PREFIX + "_".join(re.findall("[A-Z][a-z]*", token)).lower() + ".v1"


def token_named(name: str) -> str:
    """Takes a token's name, or its event type in either spelling."""
    plain = name.removeprefix(TYPE_PREFIX).removesuffix(".v1").replace("_", "").lower()
    if token := next((token for token in PAYLOADS if token.lower() == plain), None):
        return token
    raise BadInput(f"{name!r} is not a PULSE token. Choose from {', '.join(PAYLOADS)}.")


def validated(token: str, data: dict[str, Any]) -> dict[str, Any]:
    """The payload with every key that it came with, and the reference's keys and values."""
    data = _in_reference_spelling(token, data)
    try:
        PAYLOADS[token].model_validate(data)
    except ValidationError as error:
        raise BadInput(f"Not a valid {token}: {'; '.join(map(describe_error, error.errors()))}.") from error
    return data


def _in_reference_spelling(token: str, given: dict[str, Any]) -> dict[str, Any]:
    data = {ours: given[theirs] for theirs, ours in _SPEC_KEYS.get(token, {}).items() if theirs in given}
    if token == "TopologyContext" and isinstance(given.get("sccs"), list):
        data["scc_count"] = len(given["sccs"])
    if token == "DeliberationResult" and (grounds := given.keys() & {"reasoning_path", "evidence_chain_merkle_root"}):
        data["evidence"] = [given[key] for key in sorted(grounds)]
    data.update(given)
    key, spellings = _SPEC_VALUES.get(token, ("", {}))
    if isinstance(data.get(key), str) and spellings:
        data[key] = spellings.get(data[key], data[key])
    return data
