"""What a PULSE 0.1 manifest may say."""

from __future__ import annotations

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

PROTOCOL_VERSION = r"^0\.1(\.[0-9]+)?$"

Token = Literal[
    "TopologyContext", "DeliberationResult", "OutcomeSignal", "ReputationUpdate", "ConsolidationEvent", "SurpriseSignal"
]
# JSON does not tell 5.0 from 5.
Count = Annotated[int, BeforeValidator(lambda n: int(n) if isinstance(n, float) and n.is_integer() else n), Field(ge=0)]


class Part(BaseModel):
    """An optional key may be left out, but is null only where `nullable` lists it."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True)
    nullable: ClassVar[tuple[str, ...]] = ()

    @field_validator("*", mode="before")
    @classmethod
    def _not_null(cls, value: object, info: ValidationInfo) -> object:
        if value is None and info.field_name not in cls.nullable:
            raise PydanticCustomError("null_type", "Input should not be null")
        return value


class Port(Part):
    model_config = ConfigDict(extra="allow")
    shape: str | None = Field(None, alias="schema")


class Inputs(Port):
    origin: str | None = Field(None, alias="from")


class Outputs(Port):
    to: str | None = None


class Phase(Part):
    id: str = Field(pattern=r"^[a-z0-9_]+$")
    kind: Literal["retrieve", "route", "act", "learn", "consolidate", "custom"]
    custom_kind: str | None = None
    inputs: Inputs | None = None
    outputs: Outputs | None = None
    idempotent: bool = False
    parallel: bool = False
    timeout_ms: Count | None = None
    max_retries: Count | None = None
    on_failure: Literal["retry", "rollback", "escalate", "skip", "abort_loop"] | None = None
    description: str | None = None
    signature: str | None = None
    policy_check: str | None = None
    audit_event: str | None = None
    invariant: str | None = None

    @model_validator(mode="after")
    def _custom_has_a_name(self) -> Phase:
        if self.kind == "custom" and self.custom_kind is None:
            raise PydanticCustomError("missing_custom_kind", 'a custom phase needs the key "custom_kind"')
        return self


class Closure(Part):
    from_phase: str
    to_phase: str
    via: str | None = None
    guarantee: Literal["immediate", "next_tick", "eventual"] | None = None


class Cadence(Part):
    type: Literal["event", "periodic", "streaming", "idle", "cross_loop_signal", "manual"]
    params: dict[str, Any] | None = None
    fallback: Cadence | None = None


class Substrates(Part):
    nullable = ("memory", "policy", "audit", "auth", "transport", "time")
    memory: str | None
    policy: str | None
    audit: str | None
    auth: str | None
    transport: str | None = None
    time: str | None = None


class Invariants(Part):
    phase_atomicity: bool = False
    feedback_immutability: bool = False
    append_only_audit: bool = False
    kappa_routing: bool = False
    quorum_before_commit: bool = False
    outcome_grounding: bool = False
    trace_id_propagation: bool = False


class InnerLoop(Part):
    loop_id: str
    trigger: str
    wait: Literal["until_stable", "until_done", "fire_forget", "bounded"] | None = None
    timeout_ms: Count | None = None


class Nesting(Part):
    nullable = ("parent_loop",)
    parent_loop: str | None = None
    inner_loops: list[InnerLoop] = []


class Connection(Part):
    id: str
    emit_phase: str
    to_loop: str
    token: Token
    to_phase: str | None = None
    emit_condition: str | None = None
    envelope: Literal["cloudevents.v1"] | None = None
    cadence: Literal["sync", "async"] | None = None
    delivery: Literal["at_least_once", "at_most_once", "exactly_once"] | None = None
    max_inflight: Annotated[Count, Field(ge=1)] | None = None
    overflow_policy: Literal["block", "drop_oldest", "drop_newest", "escalate"] | None = None


class Telemetry(Part):
    namespace: str | None = None
    phase_metrics: list[str] = []
    loop_metrics: list[str] = []


class Manifest(Part):
    schema_uri: str | None = Field(None, alias="$schema", pattern=r"^[A-Za-z][A-Za-z0-9+.-]*:[!#-;=?-\[\]_a-z~]+$")
    pulse_protocol_version: str = Field(pattern=PROTOCOL_VERSION)
    loop_id: str = Field(pattern=r"^[a-z0-9_]+(\.[a-z0-9_]+)+$")
    version: str = Field(pattern=r"^[0-9]+\.[0-9]+\.[0-9]+$")
    phases: list[Phase] = Field(min_length=2)
    closure: Closure
    cadence: Cadence
    substrates: Substrates
    invariants: Invariants
    loop_name: str | None = None
    owner: str | None = None
    description: str | None = None
    workspace_scope: Literal["required", "optional", "global"] = "required"
    nesting: Nesting = Nesting()
    telemetry: Telemetry | None = None
    connections: list[Connection] = []


def schema_errors(document: object) -> list[ErrorDetails]:
    try:
        Manifest.model_validate(document)
    except ValidationError as error:
        return error.errors()
    return []


def describe_error(error: ErrorDetails) -> str:
    """Names the key, as in `phases[1].kind: …`."""
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"]).lstrip(".")
    wording = {"missing": "this key is required", "extra_forbidden": "unknown key", "model_type": "should be an object"}
    message = wording.get(error["type"], re.sub(r"^(Input|String|List) ", "", error["msg"]))
    if error["type"] == "string_type" and isinstance(error["input"], int | float):
        message += " (put it in quotes)"
    return f"{key or 'manifest'}: {message}"
