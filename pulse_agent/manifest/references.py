"""Mistakes that the schema lets through. They are warnings, because published manifests have some of them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from pulse_agent.manifest.conditions import is_understood
from pulse_agent.manifest.models import Manifest


def warnings(manifest: Manifest) -> list[str]:
    ids = Counter(phase.id for phase in manifest.phases)
    kinds = {phase.kind for phase in manifest.phases}
    return [
        *(f'phases: duplicate phase id "{name}"' for name, count in ids.items() if count > 1),
        *(f'{key}: there is no phase "{name}"' for key, name in _phase_references(manifest) if name not in ids),
        *(f"phases: none is of kind {kind}" for kind in ("retrieve", "act") if kind not in kinds),
        *(
            f"connections[{index}].emit_condition: not understood, so the signal is always sent"
            for index, connection in enumerate(manifest.connections)
            if connection.emit_condition and not is_understood(connection.emit_condition)
        ),
    ]


def _phase_references(manifest: Manifest) -> Iterator[tuple[str, str]]:
    yield "closure.from_phase", manifest.closure.from_phase
    yield "closure.to_phase", manifest.closure.to_phase
    for index, connection in enumerate(manifest.connections):
        yield f"connections[{index}].emit_phase", connection.emit_phase
        if connection.to_loop == manifest.loop_id and connection.to_phase:
            yield f"connections[{index}].to_phase", connection.to_phase
    addresses = {"closure.via": manifest.closure.via}
    for index, phase in enumerate(manifest.phases):
        addresses[f"phases[{index}].inputs.from"] = phase.inputs.origin if phase.inputs else None
        addresses[f"phases[{index}].outputs.to"] = phase.outputs.to if phase.outputs else None
    for index, inner in enumerate(manifest.nesting.inner_loops):
        addresses[f"nesting.inner_loops[{index}].trigger"] = inner.trigger
    for key, address in addresses.items():
        yield from ((key, name) for name in re.findall(r"(?:^|[|\s])phase:(\w+)", address or ""))
