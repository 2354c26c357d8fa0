"""The twelve static tests. They read the raw document, because all of them run even when it fails the schema."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pulse_agent.manifest.models import PROTOCOL_VERSION, describe_error, schema_errors

Status = Literal["pass", "fail", "pending"]


class Verdict(NamedTuple):
    status: Status
    rationale: str


@dataclass(frozen=True)
class Result:
    id: str
    title: str
    status: Status
    rationale: str


@dataclass(frozen=True)
class Report:
    loop_id: object
    version: object
    overall: Status
    results: tuple[Result, ...]

    @classmethod
    def of(cls, document: dict[str, Any], results: list[Result]) -> Report:
        statuses = {result.status for result in results}
        overall: Status = "fail" if "fail" in statuses else "pending" if "pending" in statuses else "pass"
        return cls(document.get("loop_id"), document.get("version"), overall, tuple(results))

    @property
    def schema_valid(self) -> bool:
        return self.results[0].status == "pass"


class _Claims:
    """A document's parts, with whatever has the wrong shape left out."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        self.phases = _objects(document.get("phases"))
        self.connections = _objects(document.get("connections"))
        self.substrates = _object(document.get("substrates"))
        self.inner_loops = _objects(_object(document.get("nesting")).get("inner_loops"))
        self.invariants = {name for name, value in _object(document.get("invariants")).items() if value is True}

    def of_kind(self, kind: str) -> list[dict[str, Any]]:
        return [phase for phase in self.phases if phase.get("kind") == kind]


def check(document: dict[str, Any]) -> Report:
    claims = _Claims(document)
    results = []
    for test_id, (title, invariant, test) in TESTS.items():
        unclaimed = invariant and invariant not in claims.invariants
        verdict = Verdict("pass", f"{invariant} is not claimed") if unclaimed else test(claims)
        results.append(Result(test_id, title, *verdict))
    return Report.of(document, results)


def _schema(claims: _Claims) -> Verdict:
    errors = [describe_error(error) for error in schema_errors(claims.document)]
    return Verdict("fail", "; ".join(errors)) if errors else Verdict("pass", "the manifest fits the schema")


def _atomicity(claims: _Claims) -> Verdict:
    bare = [phase for phase in claims.phases if phase.get("kind") != "consolidate" and not phase.get("on_failure")]
    return _unless(bare, "pending", "no on_failure in", "each phase says what happens when it fails")


def _idempotency(claims: _Claims) -> Verdict:
    if any(phase.get("idempotent") is True for phase in claims.phases):
        return Verdict("pass", "a phase is declared idempotent")
    return Verdict("pending", "no phase is declared idempotent")


def _nesting(claims: _Claims) -> Verdict:
    unawaited = [inner for inner in claims.inner_loops if not inner.get("wait")]
    return _unless(unawaited, "fail", "no wait for", "no inner loop lacks a wait")


def _routing(claims: _Claims) -> Verdict:
    if claims.of_kind("route"):
        return Verdict("pass", "there is a route phase")
    return Verdict("fail", "kappa_routing is claimed, but no phase is of kind route")


def _quorum(claims: _Claims) -> Verdict:
    if not claims.of_kind("act"):
        return Verdict("fail", "quorum_before_commit is claimed, but no phase is of kind act")
    unguarded = [phase for phase in claims.of_kind("act") if not (phase.get("policy_check") or phase.get("invariant"))]
    return _unless(unguarded, "pending", "neither policy_check nor invariant in", "each act phase is guarded")


def _audit(claims: _Claims) -> Verdict:
    if claims.substrates.get("audit"):
        return Verdict("pass", "there is an audit substrate")
    return Verdict("fail", "append_only_audit is claimed, but substrates.audit names nothing")


def _deduplication(claims: _Claims) -> Verdict:
    return Verdict("pending", "only a running registry can show this")


def _degradation(claims: _Claims) -> Verdict:
    absent = [{"id": f"substrates.{slot}"} for slot, value in claims.substrates.items() if value is None]
    return _unless(absent, "pending", "only a run can show what happens without", "no listed substrate is null")


def _isolation(claims: _Claims) -> Verdict:
    if claims.document.get("workspace_scope") == "required":
        return Verdict("pending", "workspace_scope is required, and only a running registry can show isolation")
    return Verdict("pass", "workspace_scope does not ask for isolation")


def _propagation(claims: _Claims) -> Verdict:
    if "trace_id_propagation" in claims.invariants:
        return Verdict("pass", "trace_id_propagation is claimed")
    synchronous = [connection for connection in claims.connections if connection.get("cadence") == "sync"]
    return _unless(synchronous, "fail", "trace_id_propagation is needed by the sync", "no connection is sync")


def _protocol(claims: _Claims) -> Verdict:
    version = claims.document.get("pulse_protocol_version")
    if isinstance(version, str) and re.fullmatch(PROTOCOL_VERSION, version):
        return Verdict("pass", f"protocol {version} is supported")
    return Verdict("fail", f'pulse_protocol_version is {version!r:.40}, and only "0.1" and "0.1.N" are supported')


TESTS: dict[str, tuple[str, str | None, Callable[[_Claims], Verdict]]] = {
    "T01": ("Schema validation", None, _schema),
    "T02": ("Phase atomicity", "phase_atomicity", _atomicity),
    "T03": ("Phase idempotency", None, _idempotency),
    "T04": ("Nesting waits", None, _nesting),
    "T05": ("κ-routing", "kappa_routing", _routing),
    "T06": ("Quorum before commit", "quorum_before_commit", _quorum),
    "T07": ("Append-only audit", "append_only_audit", _audit),
    "T08": ("Signal deduplication", None, _deduplication),
    "T09": ("Substrate degradation", None, _degradation),
    "T10": ("Multi-tenant isolation", None, _isolation),
    "T11": ("trace_id propagation", None, _propagation),
    "T12": ("Protocol version monotonicity", None, _protocol),
}
"""Each test's title, the invariant without which it passes, and the test."""


def _unless(culprits: list[dict[str, Any]], status: Status, fault: str, otherwise: str) -> Verdict:
    names = ", ".join(str(part.get("id") or part.get("loop_id")) for part in culprits)
    return Verdict(status, f"{fault} {names}") if culprits else Verdict("pass", otherwise)


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _objects(value: object) -> list[dict[str, Any]]:
    return [_object(item) for item in value] if isinstance(value, list) else []
